"""The statistics of pairs with one parameter: the correlation of two residuals, given all other nodes."""

from functools import cached_property

import numpy as np

from jaxpl.stats.constants import CONSTANTS
from jaxpl.stats.pairs.ends import End, build_ends
from jaxpl.stats.pairs.estimates import Association, Weight
from jaxpl.stats.pairs.log_odds import fit_log_odds
from jaxpl.stats.pairs.regressions import Regressions
from jaxpl.stats.sample_sums import estimate_sum_variance, sum_by_group


class PairStatistics:
    """Pairs of the same two node groups. Those of a linear design never build their `ends`."""

    def __init__(self, fit: Regressions, first: np.ndarray, second: np.ndarray) -> None:
        design = fit.design
        self.fit = fit
        self.design = design
        self.pairs = np.array([first, second])
        self.discrete_count = int(design.nodes.discrete[self.pairs[:, 0]].sum())  # the discrete ends come first
        if design.observed is None:
            self.is_observed = np.ones((1, len(design.weights)), bool)
            self.counts = design.counts[first]
        else:
            self.is_observed = design.observed[first] & design.observed[second]
            self.counts = self.is_observed[:, : design.n].sum(axis=1)
        self.weights = self.is_observed * design.weights
        self.weights /= self.weights.sum(axis=1, keepdims=True).clip(min=1e-300)

    @cached_property
    def ends(self) -> tuple[End, End]:
        return build_ends(self.fit, *self.pairs)

    def compute_association(self) -> Association:
        design = self.design
        correlation = self._correlation
        if design.closure is not None:
            correlation = design.closure.correct_correlations(correlation, *self.pairs)
        correlation = correlation.clip(-1 + 1e-12, 1 - 1e-12)
        inflation = self._compute_group_inflation()
        if self.discrete_count == 2:
            variance_ratio, skewness_factor = self._compute_count_inflation(correlation[:, None, None], *self.ends)
            inflation = np.maximum(inflation, (variance_ratio * skewness_factor)[:, 0, 0])
        if design.has_samples and not self._has_model_variance:
            measured = self._convert_to_inflation(self._measure_correlation_variance())
            inflation = np.maximum(inflation, measured / (1 + correlation**2))
        return self._build_association(correlation, inflation)

    def estimate_weight(self) -> Weight:
        if not self.discrete_count:
            correlation, degrees_of_freedom, *_ = self.compute_association()
            estimate = np.where(np.isnan(degrees_of_freedom), np.nan, np.arctanh(correlation))
            return Weight(estimate, (degrees_of_freedom - 2) ** -0.5, np.zeros(1))
        estimate, covariance = self.estimate_parameters()
        return Weight(estimate[:, 0], np.sqrt(covariance[:, 0, 0]), np.zeros(1))

    def estimate_parameters(self) -> tuple[np.ndarray, np.ndarray]:
        """With a discrete end: return the parameters (pairs, k) times the ends' units, and their covariance."""
        used = self._used_fractions
        sample_weights = self.weights * self.counts[:, None]
        estimates = []
        for side in range(self.discrete_count):
            nodes = self.pairs[side]
            codes = self.design.get_response(nodes)
            slopes = fit_log_odds(
                self.ends[side], self.ends[1 - side], codes, sample_weights, self.fit.free_slope_counts[nodes]
            )
            overstatement = (used[1 - side] - used[side]).clip(min=0)[:, None, None]
            slopes = slopes._replace(estimate=slopes.estimate * (1 - overstatement))
            estimates.append(slopes.swap_ends() if side else slopes)
        units = self.fit.units[self.pairs[: self.discrete_count]]
        is_estimated = np.isnan(units)
        unit = np.where(is_estimated, [slopes.deviation for slopes in estimates], units).prod(axis=0)
        has_continuous_end = self.discrete_count == 1
        explained = np.minimum(self._trace, 1 - 1e-12) if is_estimated.any() or has_continuous_end else 0.0
        if has_continuous_end:
            unit *= np.sqrt(self._average(self.ends[1].residual ** 2)[:, 0, 0] * (1 - explained) / (1 - used[1]))
        unit[np.isnan(self._spare_counts)] = np.nan
        # An exact model would need no inflation without groups, but real items do.
        inflation = self._compute_group_inflation()
        if is_estimated.any():  # an estimated unit falls as the slope rises, which cancels part of its error
            inflation = inflation * (1 - explained) / (1 + explained)
        estimate = np.mean([slopes.estimate for slopes in estimates], axis=0).reshape(len(unit), -1) * unit[:, None]
        covariance = np.mean([slopes.covariance for slopes in estimates], axis=0).reshape(*estimate.shape, -1)
        return estimate, covariance * (unit**2 * inflation)[:, None, None]

    def _average(self, rows: np.ndarray) -> np.ndarray:
        """Return the weighted means (pairs, d, 1) of `rows` (pairs, d, rows)."""
        return rows @ self.weights[..., None]

    @cached_property
    def _residuals(self) -> list[np.ndarray]:
        """The centred residuals of both ends."""
        residuals = [end.residual for end in self.ends]
        is_centred = self.design.observed is None and not self.discrete_count
        return residuals if is_centred else [residual - self._average(residual) for residual in residuals]

    @cached_property
    def _correlation_terms(self) -> np.ndarray:
        x, y = self._residuals
        return (x * y / np.sqrt(self._average(x * x) * self._average(y * y)).clip(min=1e-300))[:, 0] * self.weights

    @cached_property
    def _linear_measurements(self) -> np.ndarray:
        return self.fit.linear_pairs.measure_correlations(*self.pairs)

    @property
    def _correlation(self) -> np.ndarray:
        return self._linear_measurements[0] if self.design.is_linear else self._correlation_terms.sum(axis=1)

    @property
    def _trace(self) -> np.ndarray:
        """Pillai's trace: the sum of the squared correlations between the ends' residuals."""
        return self._correlation**2

    def _measure_correlation_variance(self) -> np.ndarray:
        if self.design.is_linear:
            return self._linear_measurements[1]
        return self._measure_sum_variance(self._correlation_terms)

    def _measure_sum_variance(self, terms: np.ndarray) -> np.ndarray:
        """Return the variance of the sums of `terms` (pairs, rows), over samples or groups."""
        design = self.design
        if design.groups is None and terms.shape[1] == design.n:
            return estimate_sum_variance(terms, self.is_observed)
        units = np.resize(np.arange(design.n) if design.groups is None else design.groups, terms.shape[1])
        return estimate_sum_variance(sum_by_group(terms, units), sum_by_group(self.is_observed * 1.0, units))

    def _convert_to_inflation(self, variance: np.ndarray, cell_count: np.ndarray | int = 1) -> np.ndarray:
        """Convert a correlation's measured `variance`, averaged over `cell_count` cells, and discount its own noise."""
        design = self.design
        unit_count = design.n if design.groups is None else design.groups.max() + 1
        return variance * self.counts / (1 + CONSTANTS.variance_allowance / np.sqrt(unit_count * cell_count))

    @property
    def _has_model_variance(self) -> bool:
        """Whether the means imply the variance: for independent samples of two nodes with a column per log odds."""
        if self.discrete_count < 2 or self.design.groups is not None:
            return False
        return all(end.response.shape[1] == end.node_group.levels - 1 for end in self.ends)

    def _compute_residual_inflation(self) -> np.ndarray:
        return self.fit.residuals.inflation.compute_pair_factors(*self.pairs)

    def _compute_group_inflation(self) -> np.ndarray:
        """Among related samples, fitted slopes use more degrees of freedom, which hides part of the inflation."""
        inflation = self._compute_residual_inflation()
        if self.design.groups is None:
            return inflation
        ranks = self.design.ranks[self.pairs]
        used = self.fit.slopes_per_sample[self.pairs].max(axis=0)
        # Two blocks also divide their samples among their levels.
        used *= np.where(ranks.min(axis=0) > 1, np.sqrt(np.prod((ranks + 1) / 2, axis=0)), 1)
        return inflation / (1 - (2 * used * (inflation - 1)).clip(0, CONSTANTS.max_used_fraction))

    def _compute_count_inflation(self, correlations: np.ndarray, *ends: End) -> tuple[np.ndarray, np.ndarray]:
        """Return two factors (pairs, d, e) for discrete ends: from the model variance of a product, and its skewness.

        Rare levels co-occur a few times too often with a far higher probability than a normal tail gives. The cube
        root of Wilson and Hilferty gives the normal score of a gamma tail with that skewness.
        """
        (variance_x, third_x), (variance_y, third_y) = (_compute_cumulants(end) for end in ends)
        weights = self.weights[:, None]
        root_n = np.sqrt(self.counts.clip(min=1))[:, None, None]
        variance = (variance_x * weights @ variance_y.mT).clip(min=1e-300)
        independent_variance = (self._average(variance_x) * self._average(variance_y).mT).clip(min=1e-300)
        variance_ratio = np.maximum(variance / independent_variance, 1.0)
        skewness = third_x * weights @ third_y.mT / variance.clip(min=1e-30) ** 1.5 / root_n * np.sign(correlations)
        skewness = skewness.clip(min=1e-6)
        score = np.abs(correlations) * root_n / np.sqrt(variance_ratio)
        continuity_corrected = (score - np.minimum(skewness, 1) * skewness / 2).clip(min=0)
        normal_score = 6 / skewness * (np.cbrt(1 + skewness * continuity_corrected / 2) - 1) + skewness / 6
        return variance_ratio, np.maximum(score / normal_score, 1.0) ** 2

    def _build_association(self, correlation: np.ndarray, inflation: np.ndarray) -> Association:
        inflation = inflation / (1 - np.abs(np.subtract(*self._used_fractions)))
        min_rank, max_rank = np.sort(self.design.ranks[self.pairs], axis=0)
        return Association(correlation, (self._spare_counts - 2) / inflation + 2, min_rank, max_rank)

    @property
    def _used_fractions(self) -> np.ndarray:
        """Each end's unpenalised slopes per sample (2, pairs), in pairs with more than two levels; otherwise 0.

        In a tall table a rare level keeps such a node penalised while its partner is not. The partner's slope on it
        then varies more than the node's residual, which is hardly fitted, indicates.
        """
        fractions = self.fit.free_slope_counts[self.pairs] / self.design.counts[self.pairs]
        return fractions.clip(max=CONSTANTS.max_used_fraction) * (self.design.nodes.levels[self.pairs[0]] > 2)

    @property
    def _spare_counts(self) -> np.ndarray:
        """The pair's samples minus the other fitted parameters; NaN if too few remain."""
        fit = self.fit
        if self.design.is_linear:
            pair_slopes = np.count_nonzero(fit.get_slopes(self.pairs, self.pairs[::-1]), axis=0)
        else:
            pair_slopes = sum(end.slopes.any(axis=1).sum(axis=1) for end in self.ends)
        extra_columns = self.design.ranks[self.pairs].sum(axis=0) - 2
        other_slopes = fit.free_slope_counts[self.pairs].sum(axis=0) - pair_slopes
        spare = (
            self.counts
            - max(len(self.design.basis), 1)
            - other_slopes.clip(0, fit.max_adjusted_columns - extra_columns)
        )
        return np.where(spare >= CONSTANTS.min_spare_samples + extra_columns, spare, np.nan)


def _compute_cumulants(end: End) -> tuple[np.ndarray, np.ndarray]:
    """Return the second and third conditional cumulants (pairs, d, rows) of a discrete end's columns."""
    if end.probabilities is None:
        variance = end.mean * (1 - end.mean)
        return variance, variance * (1 - 2 * end.mean)
    squared_mean = end.mean * end.mean
    variance = end.scores**2 @ end.probabilities - squared_mean
    return variance, end.scores**3 @ end.probabilities - end.mean * (3 * variance + squared_mean)
