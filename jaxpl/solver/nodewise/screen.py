"""The scan in low precision: 8-bit integers on a CPU with VNNI, and float16 on a GPU's tensor cores.

Round a residual r to r' and a column z to z'. Then r z = r' z' + r' (z - z') + (r - r') z, so
|r z| <= |r' z'| + |r'| |z - z'| + |r - r'| |z|. In integers r' z' is exact; in float16 its own rounding is added to the
error terms. The columns with the highest of these ceilings are computed in full precision. Where the ceilings of the
others still leave a doubt, so is the node's whole scan.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, Num

from jaxpl.parallel import ceil_div, map_row_chunks, map_rows
from jaxpl.runtime.arrays import AnyArray
from jaxpl.runtime.executable_cache import describe_processor
from jaxpl.runtime.products import multiply
from jaxpl.solver.batch import Batch
from jaxpl.solver.scan import ScanPredictors, compute_excess, select_top_k

LARGEST_INT8 = 127
BOUND_MARGIN = 1.001  # covers the rounding of the bound's own arithmetic
MASKED_SUM = np.iinfo(np.int32).min  # the one integer whose absolute value is negative
CHECKED_PER_BUCKET = 2  # columns of each leading bucket
RESCAN_BATCH_SIZE = 16  # doubtful nodes at a time, or a 32nd of a large panel
INT8_ROWS = range(64, 641)  # a shorter product is cheap anyway; in a longer one the bound hides the gradients
MAX_INT8_ERROR = 0.25  # a typical bucket's share of the bound, in standard deviations of a gradient
MIN_CELLS, MIN_TOTAL_CELLS = 5e5, 1e11  # of one scan, and of all: the screen is compiled for each shape
MIN_RESAMPLE_BATCHES = 8  # batches that resampling has at the least
FLOAT16_NORM = 64  # products stay below 4,096, and subnormal rounding is far within BOUND_MARGIN
FLOAT16_ROWS = range(32, 4097)
FLOAT16_COLUMNS = 30_000  # with fewer, checking the candidates costs what the screen saves


class RoundedRows(NamedTuple):
    """Sets of rows as `step * scaled`, with one step per set."""

    scaled: Num[AnyArray, "... rows N"]
    step: AnyArray
    error: AnyArray  # the largest norm of what rounding changed in a row
    norm: AnyArray  # no less than that of any row, or of its rounded form


class ScreenOperands(NamedTuple):
    """One design's scanned rows. A bucket has rows of like range, so a heavy tail coarsens few others."""

    buckets: RoundedRows
    columns: Int[AnyArray, "buckets depth"]
    position: AnyArray  # as in `ScanPredictors`


def round_to_int8(rows: AnyArray) -> RoundedRows:
    """Return NumPy or JAX `rows` (..., rows, N) as 8-bit integers, with the measured `error`."""
    step = abs(rows).max(axis=(-2, -1), keepdims=True) / LARGEST_INT8
    scaled = (rows / (step + (step == 0))).round()
    error, norm = (
        BOUND_MARGIN * (part * part).sum(axis=-1).max(axis=-1) ** 0.5 for part in (rows - step * scaled, rows)
    )
    return RoundedRows(scaled.astype(np.int8), step[..., 0, 0], error, norm + error)


def round_to_float16(rows: Array) -> RoundedRows:
    """Return `rows` (..., rows, N) scaled to a largest norm of FLOAT16_NORM, with a worst-case `error`.

    With u = 2^-11, rounding an operand changes it by at most u of its norm. The product is accumulated in float32,
    where a tensor core truncates (N 2^-22 of |r| |z|), and at most twice rounded to float16 (2 u). Each operand's
    `error` carries half of those terms. It is not measured, because XLA may remove a conversion that is undone.
    """
    norm = BOUND_MARGIN * jnp.sqrt(jnp.sum(rows * rows, axis=-1).max(axis=-1))
    step = norm / FLOAT16_NORM
    scaled = (rows / (step + (step == 0))[..., None, None]).astype(jnp.float16)
    error = (2.0**-10 + rows.shape[-1] * 2.0**-23) * norm
    return RoundedRows(scaled, step, error, norm + error)


def build_screen_if_faster(batch: Batch, targets: ScanPredictors, scans: int) -> ScreenOperands | None:
    """Return the screen's operands on the device, or None unless it speeds up `scans` scans of this shape."""
    device_context, cells = batch.device_context, targets.columns.size * batch.rows
    if not device_context.is_cpu:
        suits = batch.holds_samples and device_context.devices[0].platform != "tpu" and batch.rows in FLOAT16_ROWS
        if not suits or targets.columns.size < FLOAT16_COLUMNS:
            return None
        return device_context.apply(build_float16_screen, batch.data.z, targets.columns)
    suits = device_context.is_one_cpu and has_int8_instructions() and batch.rows in INT8_ROWS
    if (
        not suits
        or cells < MIN_CELLS
        or scans * cells * (MIN_RESAMPLE_BATCHES if device_context.repeats else 1) < MIN_TOTAL_CELLS
    ):
        return None
    screen_operands = jax.tree.map(
        lambda *leaves: np.stack(leaves), *(build_int8_screen(z, targets) for z in np.asarray(batch.data.z))
    )
    return device_context.place(screen_operands) if np.median(screen_operands.buckets.error) <= MAX_INT8_ERROR else None


def build_float16_screen(z: Array, columns: Array) -> ScreenOperands:
    """Return the rows of `z` (designs, P, N) that `columns` (depth, buckets) lists, for each design."""
    by_bucket = columns.T
    position = (
        jnp.full(z.shape[1], columns.size, jnp.int32)
        .at[by_bucket.ravel()]
        .set(jnp.arange(columns.size, dtype=jnp.int32))
    )
    return jax.vmap(lambda rows: ScreenOperands(round_to_float16(rows[by_bucket]), by_bucket, position))(z)


@cache
def has_int8_instructions() -> bool:
    return any("avx512_vnni" in line for line in describe_processor())


def build_int8_screen(z: np.ndarray, targets: ScanPredictors) -> ScreenOperands:
    """Return one design's operands, on the host. Each bucket keeps its penalty weight."""
    by_bucket, depth = np.asarray(targets.columns).T.ravel(), len(targets.columns)
    # Ranges are told apart only roughly, so that near copies of a column do not crowd into one bucket.
    magnitude = np.round(8 * np.log(map_rows(lambda rows: abs(rows).max(axis=1), z).clip(min=1e-30)))
    columns = by_bucket[np.lexsort((magnitude[by_bucket], np.repeat(targets.bucket_weight, depth)))]
    position = np.full(len(z), len(columns))
    position[columns] = np.arange(len(columns))
    columns = columns.reshape(-1, depth)
    parts = map_row_chunks(lambda buckets: round_to_int8(z[columns[buckets]]), (len(columns), depth * z.shape[1]))
    return ScreenOperands(RoundedRows(*map(np.concatenate, zip(*parts, strict=True))), columns, position)


def compute_upper_bound(size: Array, residual: RoundedRows, buckets: RoundedRows) -> Array:
    """Return a bound on a bucket's absolute gradients, if no absolute product of the `scaled` rows exceeds `size`."""
    return size * buckets.step * residual.step + residual.norm * buckets.error + residual.error * buckets.norm


def screen_columns(
    z: Array,
    screen_operands: ScreenOperands,
    weight: Array,
    count: int,
    residual: Array,
    alpha: Array,
    known: Array,
    excess: Array,
) -> tuple[Array, Array, Array]:
    """Return one node's top violators among the recomputed columns, and a bound on the excess of all others.

    The `known` columns have the given `excess`, and are not recomputed.
    """
    buckets, depth = screen_operands.columns.shape
    is_integer = screen_operands.buckets.scaled.dtype == jnp.int8
    rounded_residual = round_to_int8(residual[None]) if is_integer else round_to_float16(residual[None])
    sum_type, masked = (jnp.int32, MASKED_SUM) if is_integer else (jnp.float16, -jnp.inf)
    sums = jnp.matmul(
        screen_operands.buckets.scaled.reshape(buckets * depth, -1),
        rounded_residual.scaled[0],
        preferred_element_type=sum_type,
    )
    sums = sums.at[screen_operands.position[known]].set(masked, mode="drop").reshape(buckets, depth)

    def get_sizes(values: Array) -> Array:
        """Return absolute values, but `masked` where a column is known."""
        return jnp.abs(values) if is_integer else jnp.where(values == masked, masked, jnp.abs(values))

    def bound_excess(size: Array) -> Array:
        return compute_excess(compute_upper_bound(size, rounded_residual, screen_operands.buckets), alpha, weight)

    peaks = get_sizes(sums).max(axis=1)
    bucket = select_top_k(bound_excess(peaks), count)[1]
    left, depths, picked = get_sizes(sums[bucket]), jnp.arange(depth), []
    for _ in range(CHECKED_PER_BUCKET):
        peak = left.max(axis=1, keepdims=True)
        best = jnp.where(left == peak, depths, 0).max(axis=1)
        picked.append(jnp.where(peak[:, 0] >= 0, screen_operands.columns[bucket, best], len(z) - 1))
        left = jnp.where(depths == best[:, None], masked, left)
    unchecked_bound, checked = bound_excess(peaks.at[bucket].set(left.max(axis=1))).max(), jnp.concatenate(picked)
    exact = compute_excess(jnp.abs(multiply(z[checked], residual)), alpha, jnp.tile(weight[bucket], CHECKED_PER_BUCKET))
    top, best = select_top_k(jnp.append(exact, excess), count)
    return top, jnp.append(checked, known)[best], unchecked_bound


def rescan_uncertain(
    found: tuple[Array, Array, Array], rescan: Callable[[Array], tuple[Array, Array]], tol: Array
) -> tuple[Array, Array, Array]:
    """Return a panel's result of `screen_columns`, with a full scan of the nodes that the bound does not decide."""
    top, candidates, unchecked_bound = found
    # A node with a sure violator goes on anyway. The others' certificates are what the full scan would give.
    is_uncertain = (top[:, 0] <= tol) & (unchecked_bound > jnp.maximum(top[:, 0], 0))
    order, rescan_count = jnp.cumsum(is_uncertain), max(RESCAN_BATCH_SIZE, len(top) // 32)

    def replace(batch_index: Array, results: tuple[Array, Array]) -> tuple[Array, Array]:
        nodes = jnp.sum(order <= (batch_index * rescan_count + jnp.arange(rescan_count))[:, None], axis=1)
        return jax.tree.map(lambda scaled, part: scaled.at[nodes].set(part, mode="drop"), results, rescan(nodes))

    top, candidates = lax.fori_loop(0, ceil_div(order[-1], rescan_count), replace, (top, candidates))
    return top, candidates, jnp.where(is_uncertain, top[:, 0], jnp.maximum(top[:, 0], unchecked_bound))
