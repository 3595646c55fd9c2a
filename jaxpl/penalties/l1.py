"""The weighted L1 norm."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxpl.penalties.penalty import Coefficients, Scalar


class L1(NamedTuple):
    threshold: Array

    def compute_value(self, coefficients: Coefficients) -> Scalar:
        return jnp.sum(self.threshold * jnp.abs(coefficients))

    def compute_increase(self, coefficients: Coefficients, trial: Coefficients) -> Scalar:
        return jnp.sum(self.threshold * (jnp.abs(trial) - jnp.abs(coefficients)))

    def apply_prox(self, coefficients: Coefficients, step_size: Array) -> Coefficients:
        return coefficients - jnp.clip(coefficients, -step_size * self.threshold, step_size * self.threshold)

    def compute_dual_norm(self, gradient: Coefficients) -> Array:
        return jnp.abs(gradient)

    def compute_violation(self, coefficients: Coefficients, gradient: Coefficients) -> Coefficients:
        violation_at_zero = self.compute_dual_norm(gradient) - self.threshold
        return jnp.where(
            coefficients == 0, violation_at_zero, jnp.abs(gradient + self.threshold * jnp.sign(coefficients))
        )

    def equalise_metric(self, metric: Array | float) -> Array | float:
        return metric
