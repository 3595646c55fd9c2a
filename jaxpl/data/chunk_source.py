"""One interface to a table (features, samples), whether it is an array in memory or a `Stream`.

A pass over a table is a chain of kernels, which a source evaluates on chunks of samples.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Protocol, Self

import numpy as np

from jaxpl.data.array_types import FeatureFloats, Indices, SampleFloats, Values
from jaxpl.data.kernels import Kernel, apply_kernels
from jaxpl.data.stream import Stream, map_sample_chunks
from jaxpl.parallel import map_rows
from jaxpl.runtime.arrays import AnyArray

MAX_SINGLE_CHUNK_CELLS = 2**19


class ChunkSource(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    def __getitem__(self, selection: np.ndarray | tuple[slice, np.ndarray], /) -> Self:
        """Select `[features]`, by a mask or increasing indices, or `[:, samples]`."""

    def evaluate(self, *kernels: Kernel) -> Iterator[Any]:
        """Yield the result of `kernels` for each chunk, in order. A kernel may overwrite its chunk."""

    def map[Result](self, work: Callable[[Values, slice], Result], /) -> Iterator[Result]:
        """Yield the NumPy function `work(values, samples)` for each chunk. It may overwrite `values`."""

    def read_all(self) -> Values:
        """Return all values as an array, which the caller must not change."""

    def read_pilot(self) -> Values:
        """Return evenly spaced samples for heuristics: all of them if they are in memory."""

    def compute_variance(self) -> FeatureFloats: ...


@dataclass(frozen=True)
class ChunkedArray:
    """An array in memory, with NaN for missing values. It is one chunk unless it exceeds the CPU cache."""

    values: Values

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    def __getitem__(self, selection: np.ndarray | tuple[slice, np.ndarray], /) -> Self:
        is_everything = isinstance(selection, np.ndarray) and selection.dtype == bool and selection.all()
        return self if is_everything else type(self)(self.values[selection])

    def evaluate(self, *kernels: Kernel) -> Iterator[Any]:
        return self.map(partial(apply_kernels, kernels))

    def map[Result](self, work: Callable[[Values, slice], Result], /) -> Iterator[Result]:
        def process_chunk(samples: slice) -> Result:
            chunk = self.values[:, samples]
            # NumPy's inner loop should run along the longer axis.
            return work(chunk.copy("F" if len(chunk) > chunk.shape[1] else "C"), samples)

        if self.values.size <= MAX_SINGLE_CHUNK_CELLS:
            return iter([work(self.values.copy(), slice(0, self.shape[1]))])
        return map_sample_chunks(process_chunk, range(self.shape[1]), self.shape[0])

    def read_all(self) -> Values:
        return self.values

    def read_pilot(self) -> Values:
        return self.values

    def compute_variance(self) -> FeatureFloats:
        return map_rows(lambda rows: np.nanvar(rows, axis=1), self.values)


def wrap_source(values: Values | ChunkSource) -> ChunkSource:
    return ChunkedArray(values) if isinstance(values, np.ndarray) else values


def sum_chunks(source: ChunkSource, *kernels: Kernel) -> np.ndarray:
    """Return the sum in float64 of the result of `kernels` over the chunks."""
    return reduce(np.add, (part.astype(np.float64, copy=False) for part in source.evaluate(*kernels)))


def concatenate_chunks(source: ChunkSource, *kernels: Kernel) -> np.ndarray:
    """Return the result of `kernels` in float64, where its last axis runs over the samples."""
    return np.concatenate(list(source.evaluate(*kernels)), axis=-1, dtype=np.float64)


def sum_features(source: ChunkSource, weights: np.ndarray, *kernels: Kernel) -> SampleFloats:
    """Return `weights @ values`, where `values` is the result of `kernels` and `weights` is (..., features)."""
    if isinstance(source, ChunkedArray) and not kernels:  # no chunk is overwritten, so none is copied
        return weights @ source.values
    if isinstance(source, Stream) and not kernels and source.plan_device_pass() is None:
        layer, *other_layers = source.layers
        if not (other_layers or layer.kernels or source.group_scaling):  # the host can multiply the stored sparse rows
            feature_count, sample_count = source.shape
            parts = map_sample_chunks(
                lambda rows: layer.matrix.read(rows) @ weights.T, range(sample_count), feature_count
            )
            return np.concatenate(list(parts), dtype=np.float64).T
    return concatenate_chunks(source, *kernels, Kernel(_multiply_from_left, (weights,)))


def read_feature(source: ChunkSource, feature: int) -> SampleFloats:
    return source[np.array([feature])].read_all()[0]


def read_probe(source: ChunkSource, features: Indices, samples: Indices) -> Values:
    """Return a copy of some `features` and `samples`, both given as increasing indices."""
    if len(features) / source.shape[0] < len(samples) / source.shape[1]:  # an array copies its first selection
        return source[features][:, samples].read_all()
    return source[:, samples][features].read_all()


def build_zero_fill(has_missing: bool) -> list[Kernel]:
    """Return the kernels that replace missing values by 0: none for a complete table."""
    return [Kernel(_replace_missing_by_zero)] if has_missing else []


def flag_observed(values: AnyArray) -> AnyArray:
    """Return 1 for each observed value and 0 for each missing one."""
    return (values == values).astype(values.dtype)


def _replace_missing_by_zero(values: AnyArray) -> AnyArray:
    return values.__array_namespace__().where(values == values, values, 0)


def _multiply_from_left(values: AnyArray, weights: AnyArray) -> AnyArray:
    return weights.astype(values.dtype) @ values
