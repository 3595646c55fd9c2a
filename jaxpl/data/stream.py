"""A table that is too large for memory. Each pass reads and transforms it again, a chunk of samples at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from threading import Lock
from typing import Any, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from jaxpl import memory
from jaxpl.data.depth import Depths
from jaxpl.data.device_chunks import DevicePass, LayerSource
from jaxpl.data.features import Layer
from jaxpl.data.kernels import Kernel, apply_kernels, multiply_like, subtract_centres, sum_moments
from jaxpl.data.matrix import Matrix
from jaxpl.parallel import count_cores, get_thread_pool
from jaxpl.runtime.arrays import AnyArray

HOST_CHUNK_CELLS = 2**19  # what one thread works on at a time
MIN_CHUNK_SAMPLES = 16
MAX_FETCHED_FEATURES = 1024
PILOT_CELLS, MIN_PILOT_SAMPLES = 2**21, 300


@dataclass(frozen=True)
class StreamedLayer:
    matrix: Matrix
    layer: Layer
    checksum: np.ndarray  # identifies the content when a run is resumed
    counted: np.ndarray | None = None  # each feature's index in the layer's depth model
    depths: Depths | None = None

    def select_features(self, selection: np.ndarray) -> Self:
        counted = None if self.counted is None else self.counted[selection]
        return replace(self, matrix=self.matrix.select_features(selection), counted=counted)

    def select_samples(self, selection: np.ndarray) -> Self:
        return replace(
            self, matrix=self.matrix.select_samples(selection), depths=self.depths and self.depths.take(selection)
        )

    @cached_property
    def kernels(self) -> list[Kernel]:
        """The layer's transform."""
        return self.layer.build_kernels(self.depths, self.counted)


@dataclass(frozen=True)
class GroupScaling:
    """The transform from values to standardised residuals within each sample's group."""

    label: np.ndarray  # (n,)
    basis: np.ndarray  # (c, n)
    loadings: np.ndarray  # (labels, p, c)
    scale: np.ndarray  # (labels, p)

    def select_features(self, selection: np.ndarray) -> Self:
        return replace(self, loadings=self.loadings[:, selection], scale=self.scale[:, selection])

    def select_samples(self, selection: np.ndarray | slice) -> Self:
        return replace(self, label=self.label[selection], basis=self.basis[:, selection])

    @cached_property
    def kernel(self) -> Kernel:
        indicators = (np.arange(len(self.scale))[:, None] == self.label) * 1.0
        basis = (indicators[:, None] * self.basis).reshape(-1, len(self.label))
        return Kernel(_standardise_by_label, (np.hstack(list(self.loadings)), self.scale.T), (basis, indicators))


def _standardise_by_label(
    values: AnyArray, loadings: AnyArray, scale: AnyArray, basis: AnyArray, indicators: AnyArray
) -> AnyArray:
    values -= multiply_like(values, loadings, basis)
    values /= multiply_like(values, scale, indicators)
    return values


@dataclass(frozen=True)
class Stream:
    """A lazy array (features, samples) without missing values. Indexing it reads nothing."""

    layers: list[StreamedLayer]
    dtype: np.dtype  # of the values, which may have a large mean
    precision: np.dtype  # of their products
    group_scaling: GroupScaling | None = None
    memory: float | None = field(default=None, compare=False)  # the limit on a device's bytes

    @classmethod
    def concatenate(cls, streams: list[Self]) -> Self:
        dtype = np.result_type(*(stream.dtype for stream in streams))
        layers = [layer_part for stream in streams for layer_part in stream.layers]
        return cls(layers, dtype, streams[0].precision, memory=streams[0].memory)

    @property
    def shape(self) -> tuple[int, int]:
        return sum(layer_part.matrix.shape[1] for layer_part in self.layers), len(self.layers[0].matrix)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, selection: np.ndarray | tuple[slice, np.ndarray]) -> Self:
        """Select `[features]`, by a mask or increasing indices, or `[:, samples]`."""
        if isinstance(selection, tuple):
            layers = [layer_part.select_samples(selection[1]) for layer_part in self.layers]
            return replace(
                self,
                layers=layers,
                group_scaling=self.group_scaling and self.group_scaling.select_samples(selection[1]),
            )
        mask = np.zeros(len(self), bool)
        mask[selection] = True
        masks = np.split(mask, np.cumsum([layer_part.matrix.shape[1] for layer_part in self.layers])[:-1])
        kept = [
            layer_part.select_features(layer_mask)
            for layer_part, layer_mask in zip(self.layers, masks, strict=True)
            if layer_mask.any()
        ]
        layers = kept or [self.layers[0].select_features(masks[0])]
        return replace(
            self, layers=layers, group_scaling=self.group_scaling and self.group_scaling.select_features(mask)
        )

    def read(self, samples: slice) -> np.ndarray:
        """Return a new array (features, samples) in column-major order."""
        parts = [
            apply_kernels(layer_part.kernels, layer_part.matrix.read_dense(samples, self.dtype), samples)
            for layer_part in self.layers
        ]
        values = parts[0] if len(parts) == 1 else np.hstack([layer_part.T for layer_part in parts]).T
        return apply_kernels(self._joint_kernels, values, samples)

    @property
    def _joint_kernels(self) -> list[Kernel]:
        return [self.group_scaling.kernel] if self.group_scaling else []

    def plan_device_pass(self) -> DevicePass | None:
        """Return the chunks for an accelerator, or None where the host does the work."""
        return DevicePass.plan(
            [LayerSource(layer_part.matrix, layer_part.kernels) for layer_part in self.layers], self.dtype, self.memory
        )

    def map_on_host[Result](
        self, function: Callable[[Any, slice], Result], kernels: Sequence[Kernel], among: slice
    ) -> Iterator[Result]:
        """Yield `function(result of kernels, samples)` for each chunk of the samples `among`, on all cores."""

        def run_chunk(samples: slice) -> Result:
            return function(apply_kernels(kernels, self.read(samples), samples), samples)

        width = sum(layer_part.matrix.stored_column_count for layer_part in self.layers)
        return map_sample_chunks(run_chunk, range(self.shape[1])[among], width)

    def map_on_device[Result](
        self, device_pass: DevicePass, function: Callable[[Any, slice], Result], kernels: Sequence[Kernel]
    ) -> Iterator[Result]:
        """`map_on_host` for all samples. `function` gets device arrays, except after the last whole chunk."""
        yield from device_pass.map([*self._joint_kernels, *kernels], function)
        if (rest := slice(device_pass.chunks[-1].stop, self.shape[1])).start < rest.stop:
            yield function(apply_kernels(kernels, self.read(rest), rest), rest)

    def evaluate(self, *kernels: Kernel) -> Iterator[Any]:
        """Yield the result of `kernels` for each chunk, as NumPy arrays. An accelerator computes them."""
        if (device_pass := self.plan_device_pass()) is None:
            return self.map_on_host(lambda result, _: result, kernels, slice(None))
        return self.map_on_device(device_pass, lambda result, _: device_pass.device_context.fetch(result), kernels)

    def map[Result](self, function: Callable[[np.ndarray, slice], Result], *kernels: Kernel) -> Iterator[Result]:
        """Yield the host call `function(values, samples)` for each chunk, after `kernels`. It may change `values`.

        An accelerator that already holds the chunks selects a few features faster than the host can read them again.
        """
        device_pass = self.plan_device_pass() if len(self) <= MAX_FETCHED_FEATURES else None
        if device_pass is None or not device_pass.is_cached:
            return self.map_on_host(function, kernels, slice(None))
        return self.map_on_device(device_pass, lambda values, samples: function(np.array(values), samples), kernels)

    def sum(self, *kernels: Kernel) -> np.ndarray:
        """Return the sum in float64 of the result of `kernels` over the chunks."""
        return reduce(np.add, (layer_part.astype(np.float64, copy=False) for layer_part in self.evaluate(*kernels)))

    def estimate_means(self) -> np.ndarray:
        """Return approximate means (features, 1). Sums are centred on them, which preserves their digits."""
        return (
            self[:, choose_spaced_indices(self.shape[1], MIN_CHUNK_SAMPLES)]
            .read(slice(None))
            .mean(axis=1, keepdims=True)
        )

    def compute_variance(self) -> np.ndarray:
        sample_count = self.shape[1]
        centring = Kernel(subtract_centres, (self.estimate_means(),))
        moments = Kernel(sum_moments, (), (np.full((1, sample_count), 1 / sample_count),))
        mean, square_sum = self.sum(centring, moments).T
        return square_sum / sample_count - mean**2

    def read_all(self) -> np.ndarray:
        """Return the whole table in memory. This is for a selection of few features or few samples."""
        p, n = self.shape
        if 8 * p * n > memory.MIN_CHECKED_BYTES:
            memory.require_memory(8 * p * n, f"holding {n:,} x {p:,} values", "pass fewer samples or features")
        values = np.empty((p, n))
        if p:
            list(self.map(lambda chunk, samples: np.copyto(values[:, samples], chunk)))
        return values

    def read_pilot(self) -> np.ndarray:
        """Return the values of some evenly spaced samples."""
        p, n = self.shape
        return self[:, choose_spaced_indices(n, max(PILOT_CELLS // p, MIN_PILOT_SAMPLES))].read_all()


def choose_spaced_indices(total: int, count: int) -> np.ndarray:
    """Return at most `count` evenly spaced indices below `total`."""
    count = min(count, total)
    return np.arange(count) * total // count


def map_sample_chunks[Result](function: Callable[[slice], Result], samples: range, width: int) -> Iterator[Result]:
    """Yield `function` of each chunk of `samples` in a table of `width` columns. Few are in flight, to bound memory."""
    step, workers = max(HOST_CHUNK_CELLS // max(width, 1), MIN_CHUNK_SAMPLES), count_cores()
    chunks = [slice(first, min(first + step, samples.stop)) for first in samples[::step]]
    # Once it has freed a block this large, glibc reuses the chunks' memory instead of mapping it again each time.
    np.empty(32 * HOST_CHUNK_CELLS, np.uint8)
    for first in range(0, len(chunks), 16 * workers):
        with _SERIAL_BLAS:
            results = list(get_thread_pool("samples", workers).map(function, chunks[first : first + 16 * workers]))
        yield from results


class _SerialBlas:
    """Limits BLAS to one thread while any pass runs: its threads would compete with the pool's, and busy-wait."""

    def __init__(self) -> None:
        self.lock, self.pass_count = Lock(), 0

    @cached_property
    def libraries(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self.lock:
            if not self.pass_count:
                self.limit = self.libraries.limit(limits=1, user_api="blas")
            self.pass_count += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.pass_count -= 1
            if not self.pass_count:
                self.limit.restore_original_limits()


_SERIAL_BLAS = _SerialBlas()
