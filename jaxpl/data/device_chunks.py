"""Passes over a streamed table on an accelerator. Sparse chunks are sent as they are stored, and expanded there."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpl.data.kernels import Kernel, apply_kernels
from jaxpl.data.matrix import Matrix
from jaxpl.parallel import ceil_div, get_thread_pool
from jaxpl.runtime.arrays import AnyArray
from jaxpl.runtime.devices import DeviceContext, get_free_memory, uses_accelerator_profile

MIN_DEVICE_CELLS = 2**25  # in a smaller table, NumPy takes less time than a compilation would repay
MAX_CHUNK_SAMPLES = 4096  # bounds the rounding error of a float32 sum over a chunk
CHUNKS_IN_FLIGHT = 8
CHUNK_MEMORY_FRACTION = 1 / 128  # of the device's free memory, for one dense chunk
CACHE_MEMORY_FRACTION = 0.4


class _SparseChunk(NamedTuple):
    """Rows in CSR format, with the entries padded to a standard count."""

    values: AnyArray
    columns: AnyArray
    row_starts: AnyArray


@dataclass
class _ChunkCache:
    """The stored chunks that are on the device. It keeps their matrices alive, since their ids are in the keys."""

    budget: float
    chunks: dict[tuple[Any, ...], tuple[Matrix, Any]] = field(default_factory=dict)
    byte_count: int = 0
    lock: Lock = field(default_factory=Lock)


_active_cache: ContextVar[_ChunkCache | None] = ContextVar("chunk_cache", default=None)


@contextmanager
def retain_chunks(device_context: DeviceContext) -> Iterator[None]:
    """Keep the chunks that passes within this context upload, as far as the memory of `device_context` allows."""
    token = _active_cache.set(_ChunkCache(device_context.budget))
    try:
        yield
    finally:
        _active_cache.reset(token)


class LayerSource(NamedTuple):
    matrix: Matrix
    kernels: Sequence[Kernel]  # its transform


class _PassPlan(NamedTuple):
    functions: tuple[tuple[Callable[..., Any], ...], ...]  # of each layer, and then of their concatenation


@dataclass(frozen=True)
class DevicePass:
    """Equal chunks of a table's samples. Less than one chunk is left over, for the host."""

    device_context: DeviceContext
    layers: Sequence[LayerSource]
    cache: _ChunkCache | None
    chunks: list[slice]

    @classmethod
    def plan(cls, layers: Sequence[LayerSource], dtype: np.dtype, memory: float | None) -> Self | None:
        """Return a pass in `dtype` on the first local device, or None where the host should do the work."""
        sample_count = len(layers[0].matrix)
        width = sum(layer.matrix.stored_column_count for layer in layers)
        if sample_count * width < MIN_DEVICE_CELLS or not uses_accelerator_profile(jax.default_backend()):
            return None
        cache = _active_cache.get()
        budget = cache.budget if cache else min(get_free_memory(), memory or np.inf)
        device_context = DeviceContext((jax.local_devices()[0],), budget, dtype)
        if dtype == np.float64 and not device_context.has_float64:
            return None
        max_size = int(np.clip(CHUNK_MEMORY_FRACTION * budget / (width * dtype.itemsize), 1, MAX_CHUNK_SAMPLES))
        size = sample_count // ceil_div(sample_count, 2 ** (max_size.bit_length() - 1))
        chunks = [slice(first, first + size) for first in range(0, sample_count - size + 1, size)]
        return cls(device_context, layers, cache, chunks)

    @property
    def available_bytes(self) -> float:
        """The budget, less the cached chunks and the dense ones in flight with their temporaries."""
        in_flight = 4 * CHUNKS_IN_FLIGHT * CHUNK_MEMORY_FRACTION * self.device_context.budget
        return self.device_context.budget - in_flight - (self.cache.byte_count if self.cache else 0)

    @property
    def is_cached(self) -> bool:
        keys = [self._get_key(layer.matrix, self.chunks[-1]) for layer in self.layers]
        return self.cache is not None and all(key in self.cache.chunks for key in keys)

    def _get_key(self, matrix: Matrix, samples: slice) -> tuple[Any, ...]:
        return id(matrix.stored), id(matrix.row_positions), samples.start, samples.stop, self.device_context.dtype

    def map[Result](self, kernels: Sequence[Kernel], finish: Callable[[Any, slice], Result]) -> Iterator[Result]:
        """Yield `finish(result, samples)` for each chunk, with the result of `kernels` still on the device."""
        chains = [*(layer.kernels for layer in self.layers), kernels]
        plan = _PassPlan(tuple(tuple(kernel.function for kernel in chain) for chain in chains))
        constants = [[kernel.constants for kernel in chain] for chain in chains]
        shared = self.device_context.place(([layer.matrix.column_positions for layer in self.layers], constants))

        def run_chunk(samples: slice) -> Result:
            stored = [self._load(layer.matrix, samples) for layer in self.layers]
            by_sample = [[kernel.slice_samples(samples) for kernel in chain] for chain in chains]
            result = self.device_context.launch(_run_kernels, plan, shared, (stored, by_sample))
            return finish(jax.block_until_ready(result), samples)

        running: deque[Future[Result]] = deque()
        for samples in self.chunks:
            running.append(get_thread_pool("chunks", CHUNKS_IN_FLIGHT).submit(run_chunk, samples))
            if len(running) == CHUNKS_IN_FLIGHT:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def _load(self, matrix: Matrix, samples: slice) -> Array:
        """Return all stored columns of `samples`, dense and on the device."""
        cache, device_context = self.cache, self.device_context
        key = self._get_key(matrix, samples)
        if cache and key in cache.chunks:
            chunk = cache.chunks[key][1]
        else:
            block = replace(matrix, column_positions=None).read(samples)
            chunk = device_context.place(
                block.astype(device_context.dtype) if isinstance(block, np.ndarray) else self._pad(block)
            )
            if cache:
                with cache.lock:
                    byte_count = cache.byte_count + sum(leaf.nbytes for leaf in jax.tree.leaves(chunk))
                    if byte_count <= CACHE_MEMORY_FRACTION * cache.budget:
                        cache.byte_count = byte_count
                        cache.chunks[key] = matrix, chunk
        if isinstance(chunk, _SparseChunk):
            return device_context.launch(_expand_chunk, matrix.stored_column_count, (), chunk)
        return chunk

    def _pad(self, block: Any) -> _SparseChunk:
        capacity = 2 ** max(block.nnz - 1, 1).bit_length()
        values, columns = np.zeros(capacity, self.device_context.dtype), np.zeros(capacity, np.int32)
        values[: block.nnz], columns[: block.nnz] = block.data[: block.nnz], block.indices[: block.nnz]
        return _SparseChunk(values, columns, block.indptr)


def _expand_chunk(column_count: int, _: tuple[()], chunk: _SparseChunk) -> Array:
    """Return the dense rows. The padding entries lie beyond the last row, and are dropped."""
    row_count = len(chunk.row_starts) - 1
    rows = jnp.cumsum(jnp.zeros_like(chunk.columns).at[chunk.row_starts[1:]].add(1, mode="drop"), dtype=jnp.int32)
    dense = jnp.zeros((row_count, column_count), chunk.values.dtype)
    return dense.at[rows, chunk.columns].add(chunk.values, mode="drop")


def _run_kernels(plan: _PassPlan, shared: tuple[Any, Any], chunk: tuple[list[Array], Any]) -> Any:
    (column_positions, constants), (stored, by_sample) = shared, chunk
    *transforms, kernels = (map(Kernel, *chain) for chain in zip(plan.functions, constants, by_sample, strict=True))
    with jax.default_matmul_precision("highest"):
        layers = [
            apply_kernels(transform, rows.T if positions is None else rows[:, positions].T)
            for transform, rows, positions in zip(transforms, stored, column_positions, strict=True)
        ]
        return apply_kernels(kernels, jnp.concatenate(layers))
