"""Passes over a large table in cache-sized chunks of rows on all cores, and index arithmetic."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain
from threading import current_thread
from typing import Any, NamedTuple

import numpy as np

from jaxpl.memory import read_cpu_quota

BLOCK_CELLS = 2**17
MAX_THREADS = 8
ALIGNMENT = 64  # bytes


class Extent(NamedTuple):
    """The minimum, the maximum and the number of observed values of each row."""

    low: np.ndarray
    high: np.ndarray
    observed: np.ndarray


def ceil_div(dividend: Any, divisor: Any) -> Any:
    return -(-dividend // divisor)


def round_up(size: Any, step: Any) -> Any:
    return ceil_div(size, step) * step


def allocate_aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return a 64-byte-aligned zero array. Pages are allocated lazily, and JAX's CPU backend uses it without a copy."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def count_cores() -> int:
    """Return the number of cores that the CPU affinity and the cgroup CPU quota allow."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(core_count, read_cpu_quota()))


@cache
def get_thread_pool(name: str, workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix=f"jaxpl-{name}")


if hasattr(os, "register_at_fork"):  # a forked child has the pools, but not their threads
    os.register_at_fork(after_in_child=get_thread_pool.cache_clear)


def map_row_chunks[Result](function: Callable[[slice], Result], shape: tuple[int, ...]) -> list[Result]:
    """Return `function(rows)` for each chunk of rows of a table of `shape`, in order."""
    step = max(BLOCK_CELLS // max(shape[1], 1), 4)
    chunks = [slice(first, min(first + step, shape[0])) for first in range(0, max(shape[0], 1), step)]
    # A pool that waits for itself would hang, and the chunks of a stream already occupy all cores.
    if len(chunks) < 3 or current_thread().name.startswith(("jaxpl-rows", "jaxpl-samples")):
        return list(map(function, chunks))
    workers = min(count_cores(), MAX_THREADS)
    length = ceil_div(len(chunks), 2 * workers)
    runs = [chunks[first : first + length] for first in range(0, len(chunks), length)]
    return list(chain.from_iterable(get_thread_pool("rows", workers).map(lambda run: list(map(function, run)), runs)))


def map_rows(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    """Return `function(values)`, computed by chunks of rows. The result's last axis must run over the rows."""
    return np.concatenate(map_row_chunks(lambda rows: function(values[rows]), values.shape), axis=-1)


def copy_rows(target: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Copy `values` into the top left corner of `target`, and return `target`."""
    map_row_chunks(lambda rows: np.copyto(target[rows, : values.shape[1]], values[rows], "unsafe"), values.shape)
    return target


def compute_extent(values: np.ndarray) -> Extent:
    def measure(rows: np.ndarray) -> np.ndarray:
        low = rows.min(axis=1, initial=np.inf)
        if not np.isnan(low).any():
            return np.array([low, rows.max(axis=1, initial=-np.inf), np.full(len(rows), rows.shape[1])])
        return np.array([np.fmin.reduce(rows, axis=1), np.fmax.reduce(rows, axis=1), (rows == rows).sum(axis=1)])

    low, high, observed = map_rows(measure, values)
    return Extent(low, high, observed.astype(int))


def has_missing_values(values: np.ndarray) -> bool:
    return any(map_row_chunks(lambda rows: bool(np.isnan(values[rows].min(initial=0.0))), values.shape))


def concatenate_ranges(sizes: np.ndarray) -> np.ndarray:
    """Return the concatenation of `arange(size)` over `sizes`."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def merge_keys(*keys: np.ndarray) -> np.ndarray:
    """Return the sorted union of non-negative integer `keys`. `np.unique` hashes them, which is many times slower."""
    ordered = np.concatenate(keys)
    ordered.sort()
    return ordered[np.diff(ordered, prepend=-1) != 0]


def group_by_value(values: np.ndarray, among: np.ndarray | None = None) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct value, a small non-negative integer, with its indices within the mask `among`."""
    for value in np.flatnonzero(np.bincount(values if among is None else values[among])).tolist():
        yield value, np.flatnonzero(values == value if among is None else among & (values == value))
