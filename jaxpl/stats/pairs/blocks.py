"""The statistics of pairs with a categorical end, which have a block of parameters and no sign."""

from functools import cached_property

import numpy as np

from jaxpl.design.whitening import RANK_TOLERANCE, build_orthonormalising_maps
from jaxpl.stats.pairs.ends import End
from jaxpl.stats.pairs.estimates import Association, Weight
from jaxpl.stats.pairs.log_odds import RIDGE
from jaxpl.stats.pairs.scalar import PairStatistics

MAX_IDENTIFIED_VARIANCE = 1e-3 / RIDGE  # a larger variance comes from the ridge alone


class BlockStatistics(PairStatistics):
    """A cell is the correlation of one whitened column of each end."""

    def compute_association(self) -> Association:
        trace = self._trace
        group_inflation = self._compute_group_inflation()
        deflated_trace = trace / group_inflation  # with each squared cell divided by its own inflation
        if self.discrete_count == 2:
            deflated_trace = np.minimum(deflated_trace, self._compute_score_statistic())
        if not self._has_model_variance:
            cell_inflation = np.maximum(self._convert_to_inflation(self._cell_variances), group_inflation).T
            measured_trace = np.sum(self._cells.reshape(cell_inflation.shape) ** 2 / cell_inflation, axis=1)
            deflated_trace = np.minimum(deflated_trace, measured_trace)
        correlation = np.sqrt(trace / self.design.ranks[self.pairs].min(axis=0))
        inflation = np.where(deflated_trace > 0, trace / deflated_trace.clip(min=1e-300), group_inflation)
        return self._build_association(correlation.clip(max=1 - 1e-12), inflation)

    def estimate_weight(self) -> Weight:
        """A level that occurs in none of the pair's samples contributes nothing."""
        estimate, covariance = self.estimate_parameters()
        variances, directions = np.linalg.eigh(np.nan_to_num(covariance))
        is_identified = variances < MAX_IDENTIFIED_VARIANCE
        return Weight.from_norm((estimate[:, None] @ directions)[:, 0] * is_identified, variances * is_identified)

    def estimate_parameters(self) -> tuple[np.ndarray, np.ndarray]:
        """The parameters of a column that is not in use are 0, and have no variance."""
        estimate, covariance = (
            super().estimate_parameters() if self.discrete_count == 2 else self._estimate_level_means()
        )
        rows, columns = (self.design.in_use[end.node_group.columns] for end in self.ends)
        in_use = (rows[:, :, None] & columns[:, None]).reshape(estimate.shape)
        return estimate * in_use, covariance * (in_use[:, :, None] & in_use[:, None])

    @cached_property
    def _covariances(self) -> list[np.ndarray]:
        return [residual * self.weights[:, None] @ residual.mT for residual in self._residuals]

    @cached_property
    def _whitening_maps(self) -> list[np.ndarray]:
        return list(map(build_orthonormalising_maps, self._covariances))

    @cached_property
    def _whitened(self) -> list[np.ndarray]:
        """The whitened residuals of both ends. The first is multiplied by the row weights."""
        x, y = (maps @ residual for maps, residual in zip(self._whitening_maps, self._residuals, strict=True))
        return [x * self.weights[:, None], y]

    @cached_property
    def _cells(self) -> np.ndarray:
        return self._whitened[0] @ self._whitened[1].mT

    @cached_property
    def _cell_variances(self) -> np.ndarray:
        """The measured variances (cells, pairs), without the part that a cell's own correlation adds."""
        first_columns, second_columns = (whitened.swapaxes(0, 1) for whitened in self._whitened)
        return np.array(
            [
                self._measure_sum_variance(x * y) / (1 + np.einsum("kn,kn->k", x, y) ** 2)
                for x in first_columns
                for y in second_columns
            ]
        )

    @property
    def _trace(self) -> np.ndarray:
        return np.sum(self._cells**2, axis=(1, 2))

    def _compute_residual_inflation(self) -> np.ndarray:
        """With groups, use the mean over the cells too, because a small excess in each adds up."""
        inflation = super()._compute_residual_inflation()
        if self.design.groups is None:
            return inflation
        cell_count = self.design.ranks[self.pairs].prod(axis=0)
        mean_variance = self._cell_variances.sum(axis=0) / cell_count
        return np.maximum(inflation, self._convert_to_inflation(mean_variance, cell_count))

    def _compute_score_statistic(self) -> np.ndarray:
        """Return the score statistic per sample, with no direction given less variance than under independence.

        Where both nodes depend on a third, some combinations of cells vary much more than others.
        """
        cells = self._cells
        pair_count, d, e = cells.shape
        ends = [self._standardise_end(end) for end in self.ends]
        u, v = (_compute_conditional_covariances(end).reshape(pair_count, -1, self.weights.shape[1]) for end in ends)
        covariance = (u * self.weights[:, None] @ v.mT).reshape(pair_count, d, d, e, e).swapaxes(2, 3)
        variances, directions = np.linalg.eigh(covariance.reshape(pair_count, d * e, d * e))
        rotated = (cells.reshape(pair_count, 1, -1) @ directions)[:, 0]
        statistic = np.sum(rotated**2 / np.maximum(variances, 1), axis=1)
        variance_ratio, skewness_factor = self._compute_count_inflation(cells, *ends)
        squares = cells**2 / variance_ratio
        return statistic * np.sum(squares / skewness_factor, axis=(1, 2)) / squares.sum(axis=(1, 2)).clip(min=1e-300)

    def _standardise_end(self, end: End) -> End:
        """Return `end` with scores whose mean conditional covariance is the identity."""
        assert end.probabilities is not None
        second_moment = end.scores * self._average(end.probabilities).mT @ end.scores.mT
        maps = build_orthonormalising_maps(second_moment - end.mean * self.weights[:, None] @ end.mean.mT)
        return end._replace(levels=end.levels._replace(scores=maps @ end.scores), mean=maps @ end.mean)

    def _estimate_level_means(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a continuous partner's slopes on the block, in its residual standard deviations, and their covariance.

        Unlike log odds, these are not attenuated where the block's other edges are shrunk.
        """
        maps = self._whitening_maps[0]
        block_used, partner_used = self._used_fractions
        counts = self.counts.clip(min=2)
        scale = np.sqrt((1 - partner_used) / np.maximum(1 - self._trace, 1 / counts))
        scale[np.isnan(self._spare_counts)] = np.nan
        estimate = (maps.mT @ self._cells)[..., 0] * scale[:, None]
        group_inflation = self._compute_group_inflation()
        inflation = np.maximum(self._convert_to_inflation(self._cell_variances), group_inflation)
        inflation /= 1 - (partner_used - block_used).clip(min=0)
        covariance = maps.mT * inflation.T[:, None] @ maps
        covariance += estimate[:, :, None] * estimate[:, None] * (group_inflation / 2)[:, None, None]
        variances, directions = np.linalg.eigh(self._covariances[0])
        null_projection = directions * (variances < RANK_TOLERANCE)[:, None] @ directions.mT
        return estimate, covariance / counts[:, None, None] + null_projection / RIDGE


def _compute_conditional_covariances(end: End) -> np.ndarray:
    """Return the covariances (pairs, d, d, rows) of a discrete end's columns."""
    assert end.probabilities is not None
    second_moment = (end.scores[:, :, None] * end.scores[:, None]) @ end.probabilities[:, None]
    return second_moment - end.mean[:, :, None] * end.mean[:, None]
