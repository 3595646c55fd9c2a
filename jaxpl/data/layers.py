"""The steps that take each layer from a user's table to its fitted coding and transform."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from jaxpl.data.alignment import SampleAlignment
from jaxpl.data.array_types import FeatureMask, Names, Terms, Values
from jaxpl.data.chunk_source import ChunkedArray
from jaxpl.data.containers import convert_column, convert_to_table, list_column_names
from jaxpl.data.dataset import require_enough_samples
from jaxpl.data.depth import LOG_NORMALISED, Depths, compute_depth_terms
from jaxpl.data.family_notes import describe_levels, describe_small_integers
from jaxpl.data.family_selection import AUTO, list_declared_families, select_families
from jaxpl.data.features import OK, Layer
from jaxpl.data.footprint import require_memory_for_tables
from jaxpl.data.log_normalised import flag_log_normalised
from jaxpl.data.matrix import Matrix
from jaxpl.data.messages import describe_layer
from jaxpl.data.raw_layer import InMemoryLayer, RawLayer
from jaxpl.data.screening import SEEN_ONCE, SINGLE_CASE, reject_symmetric_table, screen_features
from jaxpl.data.stream import Stream
from jaxpl.data.streamed_layers import CannotStream, StreamedRawLayer, align_matrices, should_stream
from jaxpl.data.transforms import fit_transform
from jaxpl.errors import InputError, format_names
from jaxpl.families import Categorical, Gaussian, Ising
from jaxpl.families.nodes import Nodes
from jaxpl.options import Options, get_named_option
from jaxpl.parallel import Extent

type Tables = Mapping[str, pd.DataFrame | Matrix]


@dataclass(frozen=True)
class FittedLayer:
    """A layer whose discrete features are coded, and whose transform is fitted but not yet applied."""

    raw: RawLayer
    layer: Layer
    nodes: Nodes  # one per feature
    depths: Depths | None
    is_single_case: FeatureMask  # binary features with one sample in one of their states
    notes: list[str]

    @property
    def is_seen_once(self) -> FeatureMask:
        """The counts that are positive in one sample only. Those of the same sample would be duplicates."""
        if self.layer.counted is None:
            return np.zeros(self.nodes.p, bool)
        return self.layer.counted & (self.raw.positive_counts == 1)

    @property
    def depth_terms(self) -> Terms:
        if self.layer.depth is None or self.depths is None:
            return np.empty((0, self.raw.source.shape[1]))
        return compute_depth_terms(self.depths, self.layer.depth)


def preprocess_layers(
    tables: Tables, alignment: SampleAlignment, options: Options, is_layered: bool
) -> list[FittedLayer]:
    """Read, check and fit each of `tables`. Large input is streamed if it can be."""
    _require_known_keys(tables, options)
    descriptions = {name: describe_layer(name, is_layered) for name in tables}
    if should_stream(tables, options):
        try:
            return [
                fit_layer(StreamedRawLayer.from_matrix(name, matrix, descriptions[name], options), options)
                for name, matrix in align_matrices(tables, alignment, options).items()
            ]
        except CannotStream as obstacle:
            require_memory_for_tables(tables, options.top_variance, str(obstacle))
    raw_layers = [_load_layer(name, table, descriptions[name], options) for name, table in tables.items()]
    return [fit_layer(raw, options) for raw in raw_layers]


def fit_layer(raw: RawLayer, options: Options) -> FittedLayer:
    transform = get_named_option(options.transform, raw.name)
    declared = list_declared_families(raw.name, raw.columns.names, options)
    if transform is None:
        is_numeric = np.isin(declared, (AUTO, Gaussian.name))
        is_numeric[[*raw.columns.levels, *raw.columns.unordered]] = False
        is_log_count = flag_log_normalised(raw.name, raw.pilot, raw.columns.names, raw.extents, is_numeric)
        declared[is_log_count] = Gaussian.name
        # The layer's other features are checked as untransformed ones.
        families, is_single_case = select_families(raw, declared, "none" if is_log_count.any() else None)
        transform = LOG_NORMALISED if is_log_count.any() else None
    else:
        families, is_single_case = select_families(raw, declared, transform)
    level_counts, labels = raw.encode_discrete(families, is_single_case)
    nodes = Nodes(families, level_counts)
    layer, depths = fit_transform(Layer(raw.name, transform or "none", levels=labels), raw, nodes.discrete)
    notes = describe_levels(raw.columns.names, declared == AUTO, nodes, labels)
    if transform is None:
        notes += describe_small_integers(raw, (declared == AUTO) & ~nodes.discrete)
    return FittedLayer(raw, layer, nodes, depths, is_single_case, notes)


def join_layers(layers: list[FittedLayer], alignment: SampleAlignment) -> tuple[Values | Stream, Terms, Extent, Names]:
    """Apply the transforms. Return the joined values, the constant and depth terms, the extents and the statuses."""
    is_seen_once = np.concatenate([layer.is_seen_once for layer in layers])  # reads the untransformed values
    parts = [layer.raw.apply_transform(layer.layer, layer.depths, layer.nodes.discrete) for layer in layers]
    extents = Extent(*map(np.concatenate, zip(*(layer_extents for _, layer_extents in parts), strict=True)))
    terms = {layer.layer.name: layer.depth_terms for layer in layers}
    arrays = {name: part for name, (part, _) in zip(terms, parts, strict=True) if isinstance(part, np.ndarray)}
    values: Values | Stream
    if arrays:
        values = alignment.join_layers(arrays)
        joined_terms = alignment.join_depth_terms(terms)
    else:  # the streams already list the samples in one order
        values = Stream.concatenate([part for part, _ in parts if isinstance(part, Stream)])
        joined_terms = np.vstack([np.ones(len(alignment.ids)), *terms.values()])
    is_single_case = np.concatenate([layer.is_single_case for layer in layers])
    is_multilevel = np.concatenate([layer.nodes.discrete & (layer.nodes.family != Ising.name) for layer in layers])
    status = screen_features(values, is_multilevel, extents)
    status[is_single_case & (status == OK)] = SINGLE_CASE
    status[is_seen_once] = SEEN_ONCE
    return values, joined_terms, extents, status


def _load_layer(name: str, table: pd.DataFrame | Matrix, description: str, options: Options) -> InMemoryLayer:
    names = list_column_names(table.columns, description)
    categorical_names = set(names[list_declared_families(name, names, options) == Categorical.name])
    loaded = convert_to_table(table, description, partial(convert_column, categorical_names=categorical_names))
    require_enough_samples(len(table), description)
    reject_symmetric_table(loaded.values)
    return InMemoryLayer(name, loaded.columns, ChunkedArray(loaded.values), loaded.extents)


def _require_known_keys(tables: Tables, options: Options) -> None:
    """Raise InputError if an option that is given by layer or column names an absent one."""
    for argument in ("transform", "top_variance", "family"):
        option = getattr(options, argument)
        if not isinstance(option, Mapping):
            continue
        column_names = [map(str, table.columns) for table in tables.values() if argument == "family"]
        if unknown := set(map(str, option)).difference(tables, *column_names):
            expected = "layer or column" if column_names else "layer"
            raise InputError(
                f"{argument} names {format_names(sorted(unknown))}, which is no {expected}; "
                f"the layers are {format_names(tables)}"
            )
