"""The results of a pair's test: an association with its p-value, and a weight with its interval."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxpl.families.nodes import Nodes

NORMAL_QUANTILE_90 = 1.644854  # of a two-sided interval
NORMAL_QUANTILE_95 = 1.959964


class Association(NamedTuple):
    """Pillai's test. For a 1 x 1 block, which is a scalar pair, that is the t test of a correlation."""

    correlation: Float[np.ndarray, " pairs"]  # for a block, the root mean square of the canonical correlations
    degrees_of_freedom: Float[np.ndarray, " pairs"]  # of equivalent independent samples; NaN if there are too few
    min_rank: Float[np.ndarray, " pairs"]  # of the two ends
    max_rank: Float[np.ndarray, " pairs"]

    def inflate_standard_error(self, factor: np.ndarray) -> Self:
        return self._replace(degrees_of_freedom=(self.degrees_of_freedom - 2) / factor**2 + 2)

    @property
    def parameter_count(self) -> np.ndarray:
        return self.min_rank * self.max_rank

    @property
    def chi_square(self) -> np.ndarray:
        """With `parameter_count` degrees of freedom."""
        fisher = np.arctanh(self.correlation) ** 2 * (self.degrees_of_freedom - 2)
        return np.where(self.max_rank > 1, self.min_rank * self.correlation**2 * self.degrees_of_freedom, fisher)

    @property
    def p_value(self) -> np.ndarray:
        from scipy.special import betainc

        shapes = _compute_beta_shapes(self.degrees_of_freedom, self.min_rank, self.max_rank)
        return np.nan_to_num(betainc(*shapes, np.maximum(1 - self.correlation**2, 0.0)), nan=1.0)


def compute_critical_trace(
    degrees_of_freedom: float, first_rank: np.ndarray, second_rank: np.ndarray, p_value: float
) -> np.ndarray:
    """Return the sum of squared correlations between two nodes' columns that has this `p_value`."""
    from scipy.special import betaincinv

    min_rank = np.minimum(first_rank, second_rank)
    shapes = _compute_beta_shapes(degrees_of_freedom, min_rank, np.maximum(first_rank, second_rank))
    return min_rank * (1 - betaincinv(*shapes, p_value))


def _compute_beta_shapes(
    degrees_of_freedom: np.ndarray | float, min_rank: np.ndarray, max_rank: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return min_rank * np.maximum(degrees_of_freedom - max_rank, 1e-3) / 2, min_rank * max_rank / 2


class Weight(NamedTuple):
    """An edge weight on a scale where its error is nearly normal: Fisher's z for two continuous nodes."""

    estimate: Float[np.ndarray, " pairs"]
    standard_error: Float[np.ndarray, " pairs"]
    squared_bias: Float[np.ndarray, " pairs"]  # what noise adds to the square of a norm's mean; 0 for a signed weight

    @classmethod
    def from_norm(cls, estimates: np.ndarray, variances: np.ndarray) -> Self:
        """Return the norm of independent normal `estimates` (pairs, k), which is itself nearly normal."""
        squared_norm = np.sum(estimates**2, axis=1)
        noise = variances.sum(axis=1)
        signal = (squared_norm - noise).clip(min=0)
        radial_variance = np.sum(estimates**2 * variances, axis=1) / squared_norm.clip(min=1e-300)
        variance = (signal * radial_variance + np.sum(variances**2, axis=1) / 2) / (signal + noise).clip(min=1e-300)
        return cls(np.sqrt(squared_norm), np.sqrt(variance.clip(min=1e-300)), noise - variance)

    def compute_interval(self, standard_error_inflation: np.ndarray, is_signed: np.ndarray) -> np.ndarray:
        """Return the estimate and the bounds of its 95% interval: (3, pairs)."""
        error = standard_error_inflation * self.standard_error
        squared_bias = standard_error_inflation**2 * self.squared_bias

        def bound_norm(quantile: float) -> np.ndarray:
            return np.sqrt(((self.estimate + quantile * error).clip(min=0) ** 2 - squared_bias).clip(min=0))

        # An estimate cannot fall far below a norm that is near 0, so there the interval is one-sided.
        lower = np.maximum(bound_norm(-NORMAL_QUANTILE_95), np.minimum(bound_norm(-NORMAL_QUANTILE_90), error))
        upper = np.maximum(bound_norm(NORMAL_QUANTILE_95), self.estimate)
        signed = self.estimate + np.array([[0], [-NORMAL_QUANTILE_95], [NORMAL_QUANTILE_95]]) * error
        return np.where(is_signed, signed, (self.estimate, lower, upper))


def convert_to_weight_scale(values: np.ndarray, nodes: Nodes, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return `values` on the scale of `Weight.estimate` as edge weights."""
    return np.where(nodes.discrete[source] | nodes.discrete[target], values, np.tanh(values))
