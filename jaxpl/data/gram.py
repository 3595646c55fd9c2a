"""Sums of products over the samples, a chunk (features, samples) at a time: by BLAS, or on an accelerator."""

from collections.abc import Iterable, Iterator
from threading import Lock

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpl.parallel import ceil_div, count_cores, get_thread_pool
from jaxpl.runtime.devices import DeviceContext
from jaxpl.runtime.products import multiply

TILE = 1024  # features; only the tiles on and above the diagonal are computed
DEVICE_PANELS = 8
FLOAT64_CELLS = 2**24  # a matrix up to this size is summed in float64
_device_lock = Lock()  # resamples are prepared in parallel, but the device has memory for one matrix


def sum_products_on_host(chunks: Iterable[np.ndarray], predictors: np.ndarray | None, out: np.ndarray) -> None:
    """Fill the zeros `out` (p, predictors or p) with the sum of `chunk @ chunk[predictors].T`."""
    # Each chunk's product is formed on its own, so a float32 total is rounded once a chunk and not once a sample.
    total = np.zeros(out.shape) if out.size <= FLOAT64_CELLS else out
    for chunk in chunks:
        if predictors is not None:
            total += chunk @ chunk.T.take(predictors, axis=1)
            continue
        for rows, columns in _iterate_upper_tiles(len(out)):
            total[rows, columns] += chunk[rows] @ chunk[columns].T
    if total is not out:
        out[:] = total
    if predictors is None:
        _mirror_upper_triangle(out)


def estimate_device_bytes(out: np.ndarray, predictors: np.ndarray | None) -> float:
    """Return the peak of `sum_products_on_device`: the old and the new sums, each with its compensation."""
    is_triangular = predictors is None and len(out) > DEVICE_PANELS * TILE
    return 4 * out.nbytes * (0.65 if is_triangular else 1)


def sum_products_on_device(
    device_context: DeviceContext, chunks: Iterable[Array | np.ndarray], predictors: np.ndarray | None, out: np.ndarray
) -> None:
    """`sum_products_on_host` for chunks of one shape, in the precision of `device_context`."""
    p = len(out)
    height = p if predictors is not None else ceil_div(p, DEVICE_PANELS * TILE) * TILE
    panels = [out[first : first + height, first:] for first in range(0, p, height)]
    with _device_lock:
        totals = device_context.launch(_create_totals, tuple(panel.shape for panel in panels), (), np.zeros(1))
        for chunk in chunks:
            totals = device_context.launch(_add_chunk, height, jax.block_until_ready(totals), (chunk, predictors))
        sums = [total for total, _ in totals]
        list(get_thread_pool("gram", count_cores()).map(np.copyto, panels, sums))
    if predictors is None:
        _mirror_upper_triangle(out)


def _create_totals(shapes: tuple[tuple[int, int], ...], _: tuple[()], example: Array) -> list[tuple[Array, Array]]:
    return [(jnp.zeros(shape, example.dtype), jnp.zeros(shape, example.dtype)) for shape in shapes]


def _add_chunk(
    panel_height: int, totals: list[tuple[Array, Array]], operands: tuple[Array, Array | None]
) -> list[tuple[Array, Array]]:
    """Each total is a panel of rows from the diagonal on, with the compensation term of Kahan's summation."""
    chunk, predictors = operands
    chunk = chunk.astype(totals[0][0].dtype)
    results = []
    for first, (total, compensation) in zip(range(0, len(chunk), panel_height), totals, strict=True):
        columns = chunk[first:] if predictors is None else chunk[predictors]
        term = multiply(chunk[first : first + panel_height], columns.T) + compensation
        updated = total + term
        results.append((updated, term - (updated - total)))
    return results


def _iterate_upper_tiles(p: int) -> Iterator[tuple[slice, slice]]:
    blocks = [slice(first, first + TILE) for first in range(0, p, TILE)]
    return ((rows, columns) for index, rows in enumerate(blocks) for columns in blocks[index:])


def _mirror_upper_triangle(matrix: np.ndarray) -> None:
    def mirror_tile(tile_index: tuple[slice, slice]) -> None:
        rows, columns = tile_index
        tile = matrix[rows, columns]
        matrix[columns, rows] = tile.T if rows != columns else np.triu(tile) + np.triu(tile, 1).T

    list(get_thread_pool("gram", count_cores()).map(mirror_tile, _iterate_upper_tiles(len(matrix))))
