"""A discrete node's unshrunk slopes on one partner's residual, with the rest of its regression as an offset.

Firth's correction keeps them finite where two levels never occur together.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxpl.families.discrete import encode_indicators
from jaxpl.stats.constants import CONSTANTS
from jaxpl.stats.pairs.ends import End

MAX_BINARY_STEPS = 8
MAX_MULTINOMIAL_STEPS = 25
MAX_STEP_LOG_ODDS = 3.0
BINARY_TOLERANCE = 1e-4  # on a step's squared length, in standard errors
MULTINOMIAL_TOLERANCE = 1e-2
RIDGE = 1e-6  # in samples, for the parameters of a level that does not occur


class LogOdds(NamedTuple):
    """The node has d columns, and its partner e."""

    estimate: Float[np.ndarray, "pairs d e"]
    covariance: Float[np.ndarray, "pairs d e d e"]
    deviation: Float[np.ndarray, " pairs"]  # the root of the node's mean conditional variance

    def swap_ends(self) -> Self:
        return self._replace(estimate=self.estimate.mT, covariance=self.covariance.transpose(0, 2, 1, 4, 3))


def fit_log_odds(node: End, partner: End, codes: np.ndarray, weights: np.ndarray, slope_counts: np.ndarray) -> LogOdds:
    """Fit the slopes of `node`, whose levels are `codes` (pairs, rows). `weights` sum to the number of samples.

    A fit of `slope_counts` unpenalised slopes overstates each of them, by about their number per informative sample.
    It overstates their variance as much, but only half of that is corrected, because errors on real items have heavy
    tails.
    """
    weights = np.broadcast_to(weights, codes.shape)
    if node.is_binary and partner.response.shape[1] == 1:
        fitted, informative_count = _fit_binary_slope(node, partner, weights)
    else:
        fitted, informative_count = _MultinomialRegression(node, partner, codes, weights).fit()
    shrinkage = 1 - np.minimum(slope_counts / informative_count.clip(min=1e-12), CONSTANTS.max_used_fraction)
    return LogOdds(
        np.einsum("k,k...->k...", shrinkage, fitted.estimate),
        np.einsum("k,k...->k...", np.sqrt(shrinkage), fitted.covariance),
        fitted.deviation / np.sqrt(shrinkage),
    )


def _fit_binary_slope(node: End, partner: End, weights: np.ndarray) -> tuple[LogOdds, np.ndarray]:
    """`_MultinomialRegression.fit` for a binary node and a partner with one column."""
    x = partner.residual[:, 0]
    response = node.response[:, 0]
    slope = node.slopes[:, 0].copy()
    offset = node.eta[:, 0] - slope * x
    intercept = np.zeros_like(slope)
    for _ in range(MAX_BINARY_STEPS):
        mean = node.compute_mean((offset + intercept + slope * x)[:, None])[:, 0]
        curvature = weights * mean * (1 - mean)
        total_curvature = curvature.sum(axis=1, keepdims=True).clip(min=1e-12)
        centre = np.sum(curvature * x, axis=1, keepdims=True) / total_curvature
        centred = x - centre
        information = np.sum(curvature * centred**2, axis=1, keepdims=True).clip(min=1e-12)
        leverage = curvature * (1 / total_curvature + centred**2 / information)
        score = weights * (response - mean) + leverage * (0.5 - mean)
        step = np.sum(score * centred, axis=1, keepdims=True) / information
        step /= np.maximum(np.abs(step) * np.abs(centred).max(axis=1, keepdims=True) / MAX_STEP_LOG_ODDS, 1)
        intercept += (score.sum(axis=1, keepdims=True) / total_curvature).clip(-1, 1) - step * centre
        slope += step
        if (step**2 * information).max() < BINARY_TOLERANCE:
            break
    deviation = np.sqrt(total_curvature[:, 0] / weights.sum(axis=1).clip(min=1e-300))
    return LogOdds(slope[..., None], 1 / information[..., None, None, None], deviation), 4 * total_curvature[:, 0]


class _MultinomialRegression:
    """Each parameter multiplies a function of the level and a column: the constant, or one of the partner's."""

    def __init__(self, node: End, partner: End, codes: np.ndarray, weights: np.ndarray) -> None:
        _, d, e = node.slopes.shape
        functions = np.concatenate([node.scores, node.levels.contrasts], axis=1)
        function_index = np.concatenate([np.arange(d).repeat(e), np.arange(functions.shape[1])])  # slopes come first
        self.node = node
        self.weights = weights
        self.column_index = np.concatenate([np.tile(np.arange(e), d) + 1, np.zeros(functions.shape[1], int)])
        self.functions = functions[:, function_index]  # (pairs, parameters, levels)
        self.columns = np.concatenate([np.ones_like(node.eta[:, :1]), partner.residual], axis=1)
        self.column_products = (self.columns[:, :, None] * self.columns[:, None]).reshape(len(codes), (e + 1) ** 2, -1)
        self.counts = encode_indicators(codes, node.node_group.levels) * weights[:, None]

    def fit(self) -> tuple[LogOdds, np.ndarray]:
        """Return the slopes, and each pair's number of informative samples."""
        node = self.node
        pair_count, d, e = node.slopes.shape
        increments, covariance, probabilities = self._run_newton()
        first_score = node.scores[:, :1]
        conditional_variance = (first_score**2 @ probabilities - (first_score @ probabilities) ** 2)[:, 0]
        total_variance = np.sum(self.weights * conditional_variance, axis=1).clip(min=0)
        slopes = LogOdds(
            node.slopes + increments[:, : d * e].reshape(pair_count, d, e),
            covariance[:, : d * e, : d * e].reshape(pair_count, d, e, d, e),
            np.sqrt(total_variance / self.weights.sum(axis=1).clip(min=1e-300)),
        )
        level_count = np.isfinite(node.levels.offsets).sum(axis=1).clip(min=2)
        impurity = np.sum(self.weights * (1 - np.sum(probabilities**2, axis=1)), axis=1)
        informative_count = impurity * level_count / (level_count - 1)
        # A block divides its samples among its levels' slopes.
        return slopes, informative_count / (level_count / 2 if d > 1 else 1)

    def _run_newton(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the parameters' increments over the node's regression, their covariance, and the probabilities."""
        pair_count, parameter_count, _ = self.functions.shape
        probabilities = self.node.compute_probabilities(self.node.eta)
        increments = np.zeros((pair_count, parameter_count))
        covariance = np.empty((pair_count, parameter_count, parameter_count))
        last_step = np.zeros_like(increments)
        damping = np.ones((pair_count, 1))
        unconverged = np.arange(pair_count)
        for _ in range(MAX_MULTINOMIAL_STEPS):
            active = unconverged if len(unconverged) < pair_count else slice(None)
            score, covariance[active] = self._compute_derivatives(active, probabilities[active])
            step = np.einsum("kpq,kq->kp", covariance[active], score)
            # The information omits the correction's curvature, so the steps of a rare level can overshoot.
            damping[active] *= np.where(np.sum(last_step[active] * score, axis=1, keepdims=True) < 0, 2, 1)
            last_step[active] = step
            change = self.functions[active].mT @ (step[..., None] * self.columns[active][:, self.column_index])
            change *= probabilities[active] > 0
            divisor = np.maximum(np.ptp(change, axis=1).max(axis=1) / MAX_STEP_LOG_ODDS, 1)[:, None] * damping[active]
            odds = probabilities[active] * np.exp(change / divisor[..., None])
            increments[active] += step / divisor
            probabilities[active] = odds / odds.sum(axis=1, keepdims=True)
            unconverged = unconverged[np.sum(step * score, axis=1) > MULTINOMIAL_TOLERANCE]
            if not len(unconverged):
                break
        return increments, covariance, probabilities

    def _compute_derivatives(
        self, pairs: np.ndarray | slice, probabilities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the score, with half of each level's leverage added to its counts, and the inverse information."""
        functions = self.functions[pairs]
        column_products = self.column_products[pairs]
        weights = self.weights[pairs, None]
        columns = self.columns[pairs][:, self.column_index]
        width = self.columns.shape[1]
        expected = probabilities * weights
        mean = (functions @ probabilities) * columns
        # Summing over the samples comes first, because each level has only a few products of two columns.
        product_index = self.column_index[:, None] * width + self.column_index
        function_products = functions[:, :, None] * functions[:, None]
        second_moment = np.sum(function_products * (column_products @ expected.mT)[:, product_index], axis=3)
        inverse = np.linalg.inv(second_moment - (mean * weights) @ mean.mT + RIDGE * np.eye(len(self.column_index)))
        selector = self.column_index == np.arange(width)[:, None]
        by_product = selector @ (function_products * inverse[..., None]).transpose(0, 3, 1, 2) @ selector.T
        solved_mean = inverse @ mean
        leverage = by_product.reshape(*probabilities.shape[:2], -1) @ column_products
        leverage -= 2 * functions.mT @ (solved_mean * columns)
        leverage += np.einsum("kpn,kpn->kn", solved_mean, mean)[:, None]
        counts = self.counts[pairs] + expected * leverage / 2
        residuals = counts - probabilities * counts.sum(axis=1, keepdims=True)
        return np.sum(functions * (columns @ residuals.mT), axis=2), inverse
