"""The interface between the solver and a penalty. Every array broadcasts to the shape of the coefficients."""

from typing import Protocol

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

FORBIDDEN_THRESHOLD = 1e30  # replaces an infinite threshold, for which 0 * inf would be NaN

type Coefficients = Float[Array, "*coefficients"]
type Scalar = Float[Array, ""]


class Penalty(Protocol):
    @property
    def threshold(self) -> Array:
        """alpha times each weight. A zero coefficient is optimal while its gradient's dual norm is below this."""

    def compute_value(self, coefficients: Coefficients) -> Scalar: ...

    def compute_increase(self, coefficients: Coefficients, trial: Coefficients) -> Scalar:
        """Return the value at `trial` minus that at `coefficients`, without cancellation error."""

    def apply_prox(self, coefficients: Coefficients, step_size: Array) -> Coefficients:
        """Return the proximal map. `step_size` must come from a metric that `equalise_metric` returned."""

    def compute_dual_norm(self, gradient: Coefficients) -> Array: ...

    def compute_violation(self, coefficients: Coefficients, gradient: Coefficients) -> Coefficients:
        """Return the distance from `-gradient` to the subdifferential; negative at a zero with slack."""

    def equalise_metric(self, metric: Array | float) -> Array | float:
        """Return `metric`, made equal over the coefficients for which `apply_prox` needs one step size."""


def compute_thresholds(alpha: Array, weights: Array) -> Array:
    """Return `alpha * weights`, with `FORBIDDEN_THRESHOLD` for infinite weights."""
    return jnp.where(jnp.isinf(weights), FORBIDDEN_THRESHOLD, alpha * weights)
