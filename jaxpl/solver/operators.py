"""The gradient of one node's loss, computed from the samples, a Gram matrix or the correlation matrix.

A coefficient is theta_jk * s_j * s_k. On that scale the penalty is alpha * w_jk for every family, and the gradient is
the one that the certificate is stated in.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxpl.families import Discrete, Family
from jaxpl.families.discrete import Levels, compute_level_range
from jaxpl.runtime.arrays import AnyArray
from jaxpl.runtime.products import multiply
from jaxpl.solver.loop import SmoothLoss

MIN_CURVATURE = 1e-3
DAMPING = 0.01  # keeps a model of the Hessian positive definite
MAX_UNROLLED_ROWS = 16  # up to this many gathered rows fuse into one pass, with no copy


class Blocks(NamedTuple):
    """For each row of the data, the block that it belongs to in the group penalty."""

    owner: AnyArray  # its node, or the row itself
    group: AnyArray  # its node's index among those with several columns; past the last for other rows
    rank: AnyArray  # how many of its node's columns are in use


class Data(NamedTuple):
    """One design on the device. Its rows are the slots of `families.nodes`, then zeros.

    P is `batch.size`, the padded number of slots, and N is `batch.rows`, that of samples.
    """

    z: Float[AnyArray, "P N"]
    response: Float[AnyArray, "P N"]
    weights: Float[AnyArray, "#P N"]  # one row, unless values are missing
    spread: Float[AnyArray, " P"]
    peak: Float[AnyArray, " P"]  # the largest absolute value in each row of z
    skew: Float[AnyArray, " P"]  # of each discrete feature; 0 for the other rows
    correlation: Float[AnyArray, "P P"] | None  # where it is small enough to keep and saves work
    threshold_number: Int[AnyArray, " P"] | None = None  # which of a node's thresholds each row stands for; -1 for most
    blocks: Blocks | None = None

    def weights_of(self, node: Array) -> Array:
        return self.weights[0] if len(self.weights) == 1 else self.weights[node]

    def drop_samples(self) -> "Data":
        """Return a batch's data for `build_correlation_operator`, whose executable then serves any sample count."""
        none = np.empty((*self.spread.shape, 0), self.spread.dtype)
        return self._replace(z=none, response=none, weights=none)


class Operator(NamedTuple):
    smooth: SmoothLoss
    # From coefficients to the deviance, and to what a scan correlates with the candidates.
    finish: Callable[[Array], tuple[Array, Array]]


class Regression(NamedTuple):
    """One node's regression. Its coefficients are (k,) or, if it has `levels`, (outputs, k)."""

    family: Family
    data: Data
    node: Array
    predictors: Array | None  # the working set; None for all columns
    levels: Levels | None

    def rows(self, array: AnyArray) -> Array:
        return array if self.predictors is None else array[self.predictors]

    @property
    def to_slots(self) -> Array | None:
        """The mask (thresholds, k) of the slot that holds each threshold."""
        if self.levels is None or not (count := len(self.levels.contrasts)):
            return None
        return self.rows(self.data.threshold_number) == jnp.arange(count)[:, None]

    def evaluate(self, method: Callable[..., Array], coefficients: Array) -> Array:
        """Return a method of the family at `coefficients`."""
        data, levels = self.data, self.levels
        if levels is not None and (to_slots := self.to_slots) is not None:
            levels = levels.add_thresholds(jnp.sum(to_slots * coefficients[0], axis=1))
        eta = multiply(coefficients / data.spread[self.node], self.rows(data.z))
        return method(eta, data.response[self.node], data.weights_of(self.node), levels)


def build_sample_operator(regression: Regression, start: Array) -> Operator:
    """Return the operator with two passes over the columns per step. With all columns, `vmap` shares each product."""
    family, data, node, _, levels = regression
    evaluate, columns, spread, to_slots = (
        regression.evaluate,
        regression.rows(data.z),
        data.spread[node],
        regression.to_slots,
    )
    rate = family.compute_curvature_rate(regression.rows(data.peak), levels) / spread
    curvature = evaluate(family.compute_curvature, start) / spread**2
    metric = _correlate_with_columns(curvature, columns**2)
    if levels is not None and to_slots is not None:
        rate += jnp.sum(to_slots * compute_level_range(levels.contrasts)[:, None], axis=0)
        metric += to_slots.any(axis=0) * compute_threshold_metric(curvature)

    def gradient(coefficients: Array) -> Array:
        slopes = -_correlate_with_columns(evaluate(family.compute_residual, coefficients), columns) / spread
        if to_slots is None:
            return slopes
        assert isinstance(family, Discrete)
        return slopes.at[0].add(
            jnp.sum(to_slots * evaluate(family.compute_threshold_gradient, coefficients)[:, None], axis=0)
        )

    smooth = SmoothLoss(gradient, jnp.maximum(metric, MIN_CURVATURE), lambda move: jnp.sum(jnp.abs(move) * rate))
    return Operator(
        smooth, lambda x: (evaluate(family.compute_deviance, x), evaluate(family.compute_residual, x).ravel() / spread)
    )


def _correlate_with_columns(values: Array, columns: Array) -> Array:
    """Return `values @ columns.T`, in the operand order that is several times faster for the shape of `values`."""
    return multiply(columns, values) if values.ndim == 1 else multiply(values, columns.T)


def build_modelled_operator(regression: Regression, start: Array) -> Operator:
    """Return the sample operator on all columns with a model of the Hessian, for many samples."""
    family, data, node, _, _ = regression
    operator = build_sample_operator(regression, start)
    metric, hessian = build_hessian_model(data, regression.evaluate(family.compute_curvature, start), data.spread[node])
    return operator._replace(smooth=operator.smooth._replace(metric=metric, hessian=hessian))


def compute_threshold_metric(curvature: Array) -> Array:
    """Return a threshold's approximate curvature. It is 1 without neighbours, and falls slower than a slope's."""
    return jnp.sqrt(jnp.sum(curvature, axis=-1, keepdims=True))


def build_hessian_model(data: Data, curvature: Array, spread: Array) -> tuple[Array, Callable[[Array], Array]]:
    """Return the approximate diagonal of the Hessian, and a function for its product with a move.

    Weighting the samples by `curvature` shifts the columns' means and variances far more than their correlations.
    """
    assert data.correlation is not None
    correlation, mass = data.correlation, jnp.sum(curvature, axis=-1, keepdims=True) / spread**2
    total = multiply(curvature, data.z.T) / spread**2
    # A discrete column's square is about 1 + skew * itself, which spares a pass over the samples.
    square, mean = mass + data.skew * total, total * lax.rsqrt(jnp.maximum(mass, MIN_CURVATURE))
    variance = jnp.maximum(square - mean**2, 0.0)
    deviation, metric = jnp.sqrt(variance), jnp.maximum(variance + mean**2, MIN_CURVATURE)
    diagonal = DAMPING * metric
    if data.threshold_number is not None:
        node_values = jnp.maximum(compute_threshold_metric(curvature / spread**2), MIN_CURVATURE)
        metric, diagonal = (jnp.where(data.threshold_number >= 0, node_values, other) for other in (metric, diagonal))

    def hessian(move: Array) -> Array:
        centred = deviation * multiply(deviation * move, correlation)
        return centred + mean * jnp.sum(mean * move, axis=-1, keepdims=True) + diagonal * move

    return metric, hessian


def build_gram_operator(regression: Regression, start: Array) -> Operator:
    """Return a Gaussian node's operator on the Gram matrix of its working set. A step reads no samples."""
    _, data, node, index, _ = regression
    root = jnp.sqrt(data.weights_of(node))
    columns, response = data.z[index] * root, data.z[node] * root

    def finish(coefficients: Array) -> tuple[Array, Array]:
        residual = response - multiply(coefficients, columns)
        return jnp.sum(residual**2), residual * root

    return Operator(_build_quadratic(multiply(columns, columns.T), multiply(columns, response)), finish)


def build_correlation_operator(regression: Regression, start: Array) -> Operator:
    """Return a Gaussian node's operator on the correlation matrix. Its `finish` returns the full gradient."""
    _, data, node, index, _ = regression
    assert data.correlation is not None
    correlation, node_values = data.correlation, data.correlation[node]
    chosen = slice(None) if index is None else index

    def finish(coefficients: Array) -> tuple[Array, Array]:
        if index is not None and len(index) <= MAX_UNROLLED_ROWS:
            scanned = node_values - sum(coefficients[k] * correlation[index[k]] for k in range(len(index)))
        else:
            scanned = node_values - multiply(coefficients, correlation[chosen])
        return scanned[node] - jnp.sum(coefficients * scanned[chosen]), scanned

    gram = correlation if index is None else correlation[index[:, None], index]
    return Operator(_build_quadratic(gram, node_values[chosen]), finish)


def _build_quadratic(gram: Array, cross: Array) -> SmoothLoss:
    return SmoothLoss(lambda coefficients: multiply(coefficients, gram) - cross)
