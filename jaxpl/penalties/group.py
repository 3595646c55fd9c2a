"""The group lasso: threshold * sqrt(size) * the norm of each group. A group of one has the L1 norm."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxpl.penalties.penalty import Coefficients, Scalar

MIN_NORM = 1e-30


class GroupNorm(NamedTuple):
    """Coefficients are (outputs, *slots) or just `slots`. A slot's outputs are always in one group."""

    threshold: Float[Array, "*slots"]  # equal within a group
    group: Int[Array, "*slots"]  # an index below `groups`, or `groups` for an ungrouped slot
    groups: int
    size: Float[Array, "*slots"]  # the number of parameters in each slot's group

    def sum_by_group(self, values: Array) -> Array:
        """Return, per slot, the sum of `values` over its group."""
        slot_sums = values.reshape(-1, *self.group.shape).sum(axis=0)
        group_sums = jax.ops.segment_sum(
            slot_sums.ravel(), self.group.ravel(), self.groups + 1, mode="promise_in_bounds"
        )
        return jnp.where(self.group < self.groups, group_sums.at[self.group].get(mode="promise_in_bounds"), slot_sums)

    def compute_group_norms(self, coefficients: Coefficients) -> Array:
        return jnp.sqrt(self.sum_by_group(coefficients * coefficients))

    def compute_value(self, coefficients: Coefficients) -> Scalar:
        return self.compute_increase(jnp.zeros_like(coefficients), coefficients)

    def compute_increase(self, coefficients: Coefficients, trial: Coefficients) -> Scalar:
        norm_increase = (
            (trial - coefficients)
            * (trial + coefficients)
            / jnp.maximum(self.compute_group_norms(trial) + self.compute_group_norms(coefficients), MIN_NORM)
        )
        return jnp.sum(self.threshold * (jnp.sqrt(self.size) * norm_increase))

    def apply_prox(self, coefficients: Coefficients, step_size: Array) -> Coefficients:
        shrinkage = step_size * self.threshold * jnp.sqrt(self.size)
        norm = self.compute_group_norms(coefficients)
        return jnp.where(norm > shrinkage, coefficients - shrinkage * (coefficients / jnp.maximum(norm, MIN_NORM)), 0.0)

    def compute_dual_norm(self, gradient: Coefficients) -> Array:
        return self.compute_group_norms(gradient) / jnp.sqrt(self.size)

    def compute_violation(self, coefficients: Coefficients, gradient: Coefficients) -> Coefficients:
        norm = self.compute_group_norms(coefficients)
        subgradient = self.threshold * (jnp.sqrt(self.size) * coefficients / jnp.maximum(norm, MIN_NORM))
        return jnp.broadcast_to(
            self.compute_dual_norm(gradient + subgradient) - jnp.where(norm == 0, self.threshold, 0.0),
            coefficients.shape,
        )

    def equalise_metric(self, metric: Array | float) -> Array | float:
        """Return the self-weighted mean per group, so that the near-zero entries of an absent level count little."""
        return (
            self.sum_by_group(jnp.square(metric)) / self.sum_by_group(jnp.asarray(metric))
            if jnp.ndim(metric)
            else metric
        )


def compute_size_factor(size: Any, growth: Any) -> Any:
    """Return the factor on a group's threshold that equalises the null selection probability across sizes.

    A quantile of sqrt(chi-square) is about z + sqrt(size) - 1, with z the quantile for one degree of freedom. So
    `growth` is 1 / z, or 1 for the unscaled penalty.
    """
    return growth + (1 - growth) * size**-0.5
