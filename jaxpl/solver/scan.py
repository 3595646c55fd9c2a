"""The scan: one node's gradient in every predictor, reduced to a certificate and a few candidates.

`top_k` on a whole row costs more than the product that made it. So the predictors are divided into
buckets, each of one penalty weight, and `top_k` sees only the buckets' maxima.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxpl.parallel import ceil_div
from jaxpl.runtime.arrays import AnyArray
from jaxpl.runtime.products import multiply
from jaxpl.solver.shapes import TILE

MIN_BUCKETS = 190  # with fewer, too many good candidates would share a bucket and wait for another round


class ScanPredictors(NamedTuple):
    """The predictors that one layer's nodes may link to. Forbidden classes are omitted, so they cost nothing."""

    weight: Float[AnyArray, " P"]  # the class weight of every row of the data
    columns: Int[AnyArray, "depth buckets"]  # the rows that are scanned
    position: Int[AnyArray, " P"]  # each row's index in the flattened `columns`; past the end for the others
    bucket_weight: Float[AnyArray, " buckets"]
    tiles: AnyArray | None = None  # if the rows are in order and only some are in use, the depth that those fill


def build_bucketed_targets(weight: np.ndarray, p: int) -> tuple[ScanPredictors, bool]:
    """Return targets on the host for rows of the class weights `weight`, and whether they are all rows in order."""
    size, features = len(weight), weight[:p]
    allowed = np.isfinite(features)
    depth = 1
    while size % (2 * depth) == 0 and allowed.sum() // (2 * depth) >= max(MIN_BUCKETS, 2 * allowed.sum() ** 0.5):
        depth *= 2
    in_order = bool(allowed.all() and (features == features[0]).all())
    if in_order:
        columns, bucket_weight = np.arange(size).reshape(depth, -1), np.full(size // depth, features[0])
    else:
        members = [np.flatnonzero(features == value) for value in np.unique(features[allowed])]
        filled = [np.pad(rows, (0, -len(rows) % (8 * depth)), constant_values=size - 1) for rows in members]
        columns = np.hstack([np.empty((depth, 0), int), *(rows.reshape(depth, -1) for rows in filled)])
        bucket_weight = np.repeat(np.unique(features[allowed]), [len(rows) // depth for rows in filled])
    position = np.full(size, columns.size)
    position[columns.ravel()] = np.arange(columns.size)
    return ScanPredictors(weight, columns, position, bucket_weight), in_order


def build_tiled_targets(weight: np.ndarray, size: int) -> ScanPredictors:
    """Return targets for all rows in order, which have one weight, in data that is padded to `size` rows."""
    rows, tiles = np.arange(size), np.int32(ceil_div(len(weight), TILE))
    return ScanPredictors(np.resize(weight, size), rows.reshape(-1, TILE), rows, np.full(TILE, weight[0]), tiles)


def find_top_violators(gradient: Array, alpha: Array, targets: ScanPredictors, count: int) -> tuple[Array, Array]:
    """Return the excesses and the rows of the `count` predictors whose gradient most exceeds its threshold.

    The first excess is exact. Only the largest of a bucket is returned. A gradient of exactly zero marks a masked
    predictor, whose excess is minus infinity.
    """
    by_bucket = gradient.reshape(targets.columns.shape)
    top, bucket = select_top_k(compute_excess(jnp.abs(by_bucket).max(axis=0), alpha, targets.bucket_weight), count)
    return top, targets.columns[jnp.argmax(jnp.abs(by_bucket[:, bucket]), axis=0), bucket]


def find_top_violators_in_tiles(
    rows: Array, residual: Array, is_masked: Array, alpha: Array, targets: ScanPredictors, count: int
) -> tuple[Array, Array]:
    """`find_top_violators` of `rows @ residual` by tiles, so that one executable serves any number of rows in use."""
    rows, is_masked = rows.reshape(*targets.columns.shape, -1), is_masked.reshape(-1, TILE)

    def visit(tile: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        size = jnp.where(is_masked[tile], 0.0, jnp.abs(multiply(rows[tile], residual)))
        return jnp.maximum(size, best[0]), jnp.where(size > best[0], tile, best[1])

    none = jnp.zeros(TILE, alpha.dtype), jnp.zeros(TILE, jnp.int32)
    peak, tile = lax.fori_loop(jnp.int32(0), targets.tiles, visit, none)
    top, bucket = select_top_k(compute_excess(peak, alpha, targets.bucket_weight), count)
    return top, tile[bucket] * TILE + bucket


def compute_excess(size: Array, alpha: Array, weight: Array) -> Array:
    return jnp.where(size <= 0, -jnp.inf, size - alpha * weight)


def select_top_k(values: Array, count: int) -> tuple[Array, Array]:
    """Return the `count` largest values in descending order, and their indices."""
    indices = lax.platform_dependent(
        values,
        cpu=partial(_select_top_k_by_passes, count=count),
        # Without a barrier, XLA folds later slices into top_k and sorts whole rows.
        default=lambda values: lax.optimization_barrier(lax.top_k(values, count)[1]),
    )
    return jnp.where(jnp.arange(count) == 0, values.max(), values[indices]), indices


def _select_top_k_by_passes(values: Array, count: int) -> Array:
    """Return the indices of the largest values. On a CPU, `count` passes are three times faster than `top_k`.

    Each value carries its index in its lowest bits, so values that agree in all other bits may swap.
    """
    mask = 2 ** (len(values) - 1).bit_length() - 1
    # Infinities and zeros have no bits to spare.
    normal = jnp.where(jnp.abs(values) > 1e-30, values.clip(-1e30, 1e30), 1e-30).astype(jnp.float32)
    keys = ((normal.view(jnp.int32) & ~mask) | jnp.arange(len(values), dtype=jnp.int32)).view(jnp.float32)

    def below(last: Array, _: None) -> tuple[Array, Array]:
        key = jnp.where(keys < last, keys, -jnp.inf).max()
        return key, key

    return lax.scan(below, jnp.float32(jnp.inf), length=count)[1].view(jnp.int32) & mask
