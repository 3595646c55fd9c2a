"""A layer's numbers before coding and transformation. `streamed_layers` has the form that is not held in memory."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxpl.data.array_types import FeatureFloats, FeatureIntegers, FeatureMask, Names, Values
from jaxpl.data.chunk_source import ChunkedArray, ChunkSource
from jaxpl.data.containers import Columns
from jaxpl.data.depth import Depths
from jaxpl.data.features import Layer
from jaxpl.data.kernels import apply_kernels
from jaxpl.data.level_codes import LevelLabels, encode_discrete_features
from jaxpl.data.stream import Stream
from jaxpl.parallel import Extent, compute_extent, map_row_chunks, map_rows


@dataclass(frozen=True)
class RawLayer(ABC):
    """Checks and estimates read `source`. Only the two steps that change the values depend on their storage."""

    name: str
    columns: Columns
    source: ChunkSource
    extents: Extent

    @cached_property
    def pilot(self) -> Values:
        return self.source.read_pilot()

    @property
    @abstractmethod
    def totals(self) -> FeatureFloats:
        """Each feature's sum."""

    @property
    @abstractmethod
    def positive_counts(self) -> FeatureIntegers:
        """Each feature's number of positive values."""

    @abstractmethod
    def encode_discrete(self, families: Names, is_single_case: FeatureMask) -> tuple[FeatureIntegers, LevelLabels]:
        """Replace the discrete features' values by codes. Return each feature's level count, and the labels."""

    @abstractmethod
    def apply_transform(
        self, layer: Layer, depths: Depths | None, is_discrete: FeatureMask
    ) -> tuple[Values | Stream, Extent]:
        """Return the final values, and the extents to screen them by. `source` must not be read afterwards."""


@dataclass(frozen=True)
class InMemoryLayer(RawLayer):
    """Holds a copy of the user's table, which it codes and transforms in place."""

    source: ChunkedArray

    @cached_property
    def totals(self) -> FeatureFloats:
        is_complete = (self.extents.observed == self.source.shape[1]).all()
        return map_rows(lambda rows: rows.sum(axis=1) if is_complete else np.nansum(rows, axis=1), self.source.values)

    @cached_property
    def positive_counts(self) -> FeatureIntegers:
        return map_rows(lambda rows: (rows > 0).sum(axis=1), self.source.values)

    def encode_discrete(self, families: Names, is_single_case: FeatureMask) -> tuple[FeatureIntegers, LevelLabels]:
        return encode_discrete_features(self.source.values, self.columns, families)

    def apply_transform(self, layer: Layer, depths: Depths | None, is_discrete: FeatureMask) -> tuple[Values, Extent]:
        values = self.source.values
        if layer.transform not in ("none", "rank"):
            transform_in_place(values, layer.flag_transformed(is_discrete), layer, depths)
        elif not is_discrete.any():
            return values, self.extents
        return values, compute_extent(values)


def transform_in_place(values: Values, is_transformed: FeatureMask, layer: Layer, depths: Depths | None) -> None:
    features = np.flatnonzero(is_transformed)

    def transform_rows(rows: slice) -> None:
        values[features[rows]] = apply_kernels(layer.build_kernels(depths, rows), values[features[rows]])

    map_row_chunks(transform_rows, (len(features), values.shape[1]))


def select_extents(extents: Extent, features: np.ndarray | slice) -> Extent:
    return Extent(*(part[features] for part in extents))
