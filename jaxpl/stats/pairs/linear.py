"""Partial correlations of continuous, complete nodes, from the scores of their residuals.

If node j has the slope a on node k, and k has b on j, then `r_j + a r_k` and `r_k + b r_j` are proportional to the
residuals given all other nodes.
"""

import numpy as np
from scipy import sparse

from jaxpl.model.edges import encode_pair_keys
from jaxpl.stats.residuals import Residuals
from jaxpl.stats.sample_sums import estimate_sum_variance, sum_pairs

MAX_SUM_CELLS = 2**23  # pairs times groups in one pass
MAX_SLOPE_PRODUCT = 0.99  # beyond this, `predict_correlations` loses its digits to cancellation


class LinearPairs:
    def __init__(self, residuals: Residuals, slopes: sparse.csr_array) -> None:
        self.residuals = residuals
        self.slopes = slopes
        # The last request is cached, because a pass over a stream is expensive and the next request overlaps it.
        self._keys = np.empty(0, np.int64)
        self._measurements = np.empty((2, 0))

    def predict_correlations(self, keys: np.ndarray) -> np.ndarray:
        """Return the pairs' partial correlations from the residuals' correlations; NaN for near-duplicates."""
        pairs = np.array(np.divmod(keys, self.residuals.design.p))
        correlation = self.residuals.scores.get_correlations(*pairs)
        a, b = self._get_score_slopes(pairs)
        variances = (1 + a * (2 * correlation + a)) * (1 + b * (2 * correlation + b))
        partial = ((1 + a * b) * correlation + a + b) / np.sqrt(variances.clip(min=1e-30))
        return np.where(a * b > MAX_SLOPE_PRODUCT, np.nan, partial)

    def measure_correlations(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return each pair's partial correlation, and its variance over samples or groups: (2, pairs)."""
        design = self.residuals.design
        keys, inverse = np.unique(encode_pair_keys(first, second, design.p), return_inverse=True)
        is_cached = np.isin(keys, self._keys, assume_unique=True, kind="sort")
        measurements = np.empty((2, len(keys)))
        measurements[:, is_cached] = self._measurements[:, np.searchsorted(self._keys, keys[is_cached])]
        if len(uncached := np.flatnonzero(~is_cached)):
            pass_size = len(uncached) if design.groups is None else max(MAX_SUM_CELLS // (design.groups.max() + 1), 1)
            for start in range(0, len(uncached), pass_size):
                index = uncached[start : start + pass_size]
                measurements[:, index] = self._measure_pairs(np.array(np.divmod(keys[index], design.p)))
            self._keys = keys
            self._measurements = measurements
        return measurements[:, inverse]

    def _get_score_slopes(self, pairs: np.ndarray) -> np.ndarray:
        """Return a and b (2, pairs) for residuals that are scaled to unit norm."""
        deviation = np.sqrt(self.residuals.variance.clip(min=1e-300))
        slopes = self.slopes[pairs.ravel(), pairs[::-1].ravel()].reshape(pairs.shape)
        return slopes * deviation[pairs[::-1]] / deviation[pairs]

    def _measure_pairs(self, pairs: np.ndarray) -> np.ndarray:
        design = self.residuals.design
        row_count = len(design.weights)
        groups = np.zeros(row_count, int) if design.groups is None else design.groups
        squares, by_group = sum_pairs(self.residuals.scores, pairs, self._get_score_slopes(pairs), groups)
        total = by_group.sum(axis=1)
        if design.groups is None:
            variance = (squares[2] - total**2 / row_count) * row_count / max(row_count - 1, 1)
        else:
            variance = estimate_sum_variance(by_group, np.bincount(groups)[None])
        scale = (squares[0] * squares[1]).clip(min=1e-300)
        return np.array([total / np.sqrt(scale), variance / scale])
