"""The conditions under which input is streamed, and the `RawLayer` of a table that is not held in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxpl import memory
from jaxpl.data.alignment import SINGLE_LAYER, SampleAlignment
from jaxpl.data.array_types import FeatureFloats, FeatureIntegers, FeatureMask, Names
from jaxpl.data.containers import Columns, list_column_names, require_finite
from jaxpl.data.depth import Depths
from jaxpl.data.family_selection import AUTO, list_declared_families
from jaxpl.data.features import Layer
from jaxpl.data.footprint import FIT_BYTES, VALUE_BYTES, require_memory_for_correlations, require_memory_for_tables
from jaxpl.data.kernels import Kernel
from jaxpl.data.level_codes import LevelLabels, format_level
from jaxpl.data.matrix import Matrix, wrap_numeric_table
from jaxpl.data.raw_layer import RawLayer
from jaxpl.data.stream import Stream, StreamedLayer
from jaxpl.errors import format_names
from jaxpl.families import Gaussian
from jaxpl.options import Options, get_named_option
from jaxpl.parallel import Extent
from jaxpl.runtime.arrays import AnyArray

MIN_STREAMED_CELLS = 25_000_000  # a smaller table is fitted in memory, in about 600 MB
MIN_STREAMED_SAMPLES = 2000
MAX_FEATURES_PER_SAMPLE = 6  # with more, the correlations take more memory than the table
BYTES_PER_STREAMED_SAMPLE = 200  # its id, depth, weight and depth terms
_RANK_OBSTACLE = "ranks need all samples at once: choose another transform"


class CannotStream(Exception):
    """The input must be held in memory. The message gives the reason, and the change that would allow streaming."""


def should_stream(tables: Mapping[str, Any], options: Options) -> bool:
    """Return whether to stream `tables`. Only their shapes count, so that every container gives the same result."""
    sample_count = max(table.shape[0] for table in tables.values())
    cell_count = sample_count * sum(table.shape[1] for table in tables.values())
    is_narrow = _count_kept_features(tables, options) <= MAX_FEATURES_PER_SAMPLE * sample_count
    is_tall = sample_count >= MIN_STREAMED_SAMPLES and (is_narrow or options.regulators is not None)
    exceeds_memory = cell_count * (VALUE_BYTES + FIT_BYTES) > (options.memory_bytes or np.inf)
    return bool(is_tall and (cell_count >= MIN_STREAMED_CELLS or exceeds_memory))


def require_memory_to_start(data: Any, options: Options) -> None:
    """Raise InputError, before anything is read, if the shape of `data` allows neither holding nor streaming it."""
    layers = data if isinstance(data, Mapping) else {SINGLE_LAYER: data}
    tables = {str(name): table for name, table in layers.items() if len(getattr(table, "shape", ())) == 2}
    if not tables or not should_stream(tables, options):
        require_memory_for_tables(data, options.top_variance)
    elif any(get_named_option(options.transform, name) == "rank" for name in tables):
        require_memory_for_tables(data, options.top_variance, _RANK_OBSTACLE)
    else:
        sample_count = max(table.shape[0] for table in tables.values())
        purpose = f"a table of {sample_count:,} samples"
        memory.require_memory(sample_count * BYTES_PER_STREAMED_SAMPLE, purpose, "pass fewer")
        if options.regulators is None:
            feature_count = _count_kept_features(tables, options)
            require_memory_for_correlations(feature_count, None, np.dtype(options.dtype), options.memory_bytes)


def align_matrices(
    tables: Mapping[str, pd.DataFrame | Matrix], alignment: SampleAlignment, options: Options
) -> dict[str, Matrix]:
    """Return `tables` with their samples in one order. Raise CannotStream for obstacles that need no pass to find."""
    matrices = {}
    for name, table in tables.items():
        ids = alignment.rows[name].ids
        if (matrix := wrap_numeric_table(table)) is None:
            raise CannotStream(
                f"layer {name!r} has columns that are not plain numbers: convert them, or leave them out"
            )
        if len(ids) < len(alignment.ids):
            raise CannotStream(f"layer {name!r} lacks some of the samples: keep those that all layers have")
        if get_named_option(options.transform, name) == "rank":
            raise CannotStream(_RANK_OBSTACLE)
        matrix = matrix.to_row_major().with_change_detection(name)
        matrices[name] = matrix if ids.equals(alignment.ids) else matrix.select_samples(ids.get_indexer(alignment.ids))
    return matrices


class _Summary(NamedTuple):
    """The statistics of each feature that the first pass computes."""

    low: FeatureFloats
    high: FeatureFloats
    total: FeatureFloats
    positive_count: FeatureIntegers
    checksum: FeatureFloats

    def merge(self, other: "_Summary") -> "_Summary":
        sums = map(np.add, self[2:], other[2:])
        return _Summary(np.minimum(self.low, other.low), np.maximum(self.high, other.high), *sums)


@dataclass(frozen=True)
class StreamedRawLayer(RawLayer):
    """Continuous features without missing values. The transform is applied again in each pass."""

    source: Stream
    summary: _Summary

    @classmethod
    def from_matrix(cls, name: str, matrix: Matrix, description: str, options: Options) -> Self:
        """Summarise `matrix` in one pass. `description` names it in messages."""
        names = list_column_names(matrix.columns, description)
        _require_continuous(names[~np.isin(list_declared_families(name, names, options), (AUTO, Gaussian.name))])
        precision = np.dtype(options.dtype)
        # Small counts are exact in float32, and Pearson residuals have no large mean to cancel.
        is_pearson = get_named_option(options.transform, name) == "pearson"
        dtype = precision if is_pearson else np.result_type(matrix.dtype, precision)
        stream = Stream(
            [StreamedLayer(matrix, Layer(name), np.empty(0))], dtype, precision, memory=options.memory_bytes
        )
        summary = _summarise_stream(stream, names)
        extents = Extent(summary.low.astype(float), summary.high.astype(float), np.full(len(names), len(matrix)))
        require_finite(stream, extents, names, matrix.index)
        return cls(name, Columns(names), stream, extents, summary)

    @property
    def totals(self) -> FeatureFloats:
        return self.summary.total

    @property
    def positive_counts(self) -> FeatureIntegers:
        return self.summary.positive_count

    def encode_discrete(self, families: Names, is_single_case: FeatureMask) -> tuple[FeatureIntegers, LevelLabels]:
        # A binary feature with a single case is not a node, so its codes are never read.
        _require_continuous(self.columns.names[(families != Gaussian.name) & ~is_single_case])
        labels = {
            self.columns.names[feature]: [
                format_level(self.extents.low[feature]),
                format_level(self.extents.high[feature]),
            ]
            for feature in np.flatnonzero(is_single_case)
        }
        return 2 * is_single_case, labels

    def apply_transform(self, layer: Layer, depths: Depths | None, is_discrete: FeatureMask) -> tuple[Stream, Extent]:
        model_indices = None if layer.counted is None else layer.counted.cumsum() - 1
        transformed = StreamedLayer(self.source.layers[0].matrix, layer, self.summary.checksum, model_indices, depths)
        return replace(self.source, layers=[transformed]), self.extents


def _count_kept_features(tables: Mapping[str, Any], options: Options) -> int:
    widths = {name: table.shape[1] for name, table in tables.items()}
    return sum(min(get_named_option(options.top_variance, name) or width, width) for name, width in widths.items())


def _require_continuous(discrete_names: Names) -> None:
    if len(discrete_names):
        raise CannotStream(
            f"discrete nodes need all samples at once, and {format_names(discrete_names)} are discrete: to take them "
            "as continuous, pass family='gaussian' (--family gaussian)"
        )


def _summarise_stream(stream: Stream, names: Names) -> _Summary:
    def validate_chunk(summary: _Summary) -> _Summary:
        if (has_missing := np.isnan(summary.low)).any():
            raise CannotStream(
                f"there are missing values in {format_names(names[has_missing])}: fill them, or leave out their samples"
            )
        return summary._replace(total=summary.total.astype(float), checksum=summary.checksum.astype(float))

    sample_count = stream.shape[1]
    sample_weights = np.array([np.ones(sample_count), np.sin(np.arange(sample_count))], stream.dtype)
    chunks = stream.evaluate(Kernel(_summarise_chunk, (), (sample_weights,)))
    with np.errstate(invalid="ignore"):  # the caller reports an infinite value
        return reduce(_Summary.merge, map(validate_chunk, chunks))


def _summarise_chunk(values: AnyArray, sample_weights: AnyArray) -> _Summary:
    with np.errstate(invalid="ignore"):
        total, checksum = sample_weights @ values.T
    return _Summary(values.min(axis=1), values.max(axis=1), total, (values > 0).sum(axis=1, dtype=np.int32), checksum)
