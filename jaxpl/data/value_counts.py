"""Per-feature counts of small integers and conventional codes, and the tests that tell a code from a value.

An extreme code, such as 99, lies far outside a feature's other values. A scale code, such as 8 or -1, is separated from
a rating scale by a gap of unused integers.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int

from jaxpl.data.array_types import FeatureFloats, FeatureMask, SampleFloats, Values
from jaxpl.io.conventions import EXTREME_MISSING_CODES, SCALE_MISSING_CODES

MAX_RATING_LEVELS = 20
MIN_BOUNDARY_SHARE = 0.02  # of the samples, at the two values that enclose a gap
GRID = np.array(sorted(EXTREME_MISSING_CODES | set(range(-50, 51))), float)
_IS_SINGLE_DIGIT = np.abs(GRID) < 10
_IS_EXTREME = np.isin(GRID, list(EXTREME_MISSING_CODES))


class ValueCounts(NamedTuple):
    """A summary of each feature's values that can be merged over chunks of samples."""

    counts: Int[np.ndarray, "features grid"]  # the occurrences of each value of `GRID`
    other_low: FeatureFloats  # the minimum of the remaining values; infinity if there are none
    other_high: FeatureFloats

    @classmethod
    def from_values(cls, values: Values) -> Self:
        grid_index = GRID.searchsorted(values).clip(max=len(GRID) - 1)
        is_on_grid = GRID[grid_index] == values
        cells = (grid_index + len(GRID) * np.arange(len(values))[:, None])[is_on_grid]
        counts = np.bincount(cells, minlength=len(values) * len(GRID)).reshape(len(values), -1)
        low = np.fmin.reduce(values, axis=1, where=~is_on_grid, initial=np.inf)
        return cls(counts, low, np.fmax.reduce(values, axis=1, where=~is_on_grid, initial=-np.inf))

    def merge(self, other: "ValueCounts") -> "ValueCounts":
        low = np.minimum(self.other_low, other.other_low)
        return ValueCounts(self.counts + other.counts, low, np.maximum(self.other_high, other.other_high))

    def list_values(self, row: int) -> np.ndarray:
        """Return the sorted distinct values of a feature that are on the grid, and the extremes of the others."""
        extremes = np.array([self.other_low[row], self.other_high[row]])
        return np.union1d(GRID[self.counts[row] > 0], extremes[np.isfinite(extremes)])

    def has_few_integers(self, rows: int | slice = slice(None)) -> FeatureMask:
        distinct_count = np.count_nonzero(self.counts[rows][..., ~_IS_EXTREME], axis=-1)
        return np.isinf(self.other_low[rows]) & (distinct_count <= MAX_RATING_LEVELS)

    def flag_populated_gaps(self) -> FeatureMask:
        """Flag the features with `MIN_BOUNDARY_SHARE` of their values beside an unused integer within their range."""
        counts = self.counts[:, _IS_SINGLE_DIGIT] * ~_IS_EXTREME[_IS_SINGLE_DIGIT]
        cumulative = counts.cumsum(axis=1)
        is_gap = (counts == 0) & (cumulative > 0) & (cumulative < cumulative[:, -1:])
        is_beside_gap = np.roll(is_gap, 1, axis=1) | np.roll(is_gap, -1, axis=1)
        return (counts * is_beside_gap).sum(axis=1) >= MIN_BOUNDARY_SHARE * cumulative[:, -1]

    def find_extreme_codes(self, row: int) -> list[float]:
        """Return the `EXTREME_MISSING_CODES` of a feature that lie far outside its other values."""
        codes = GRID[_IS_EXTREME & (self.counts[row] > 0)]
        if not codes.size or not (other_values := np.setdiff1d(self.list_values(row), codes)).size:
            return []
        magnitude = np.where(codes > 0, np.abs(other_values).max(), -other_values[0])
        is_outlying = np.abs(codes) > (2 if self.has_few_integers(row) else 5) * magnitude
        if other_values[0] < 0:  # where negative values are real, -7 to -9 must also be far relative to the range
            is_outlying &= (np.abs(codes) > 9) | (other_values[0] - codes > np.ptp(other_values) / 2)
        return codes[is_outlying].tolist()

    def find_scale_codes(self, row: int, min_evidence: float) -> list[float]:
        """Return the `SCALE_MISSING_CODES` of a feature that unused integers separate from its rating scale.

        The tail of a count variable has gaps by chance, so the log likelihood ratio must reach `min_evidence`.
        """
        is_used = (self.counts[row] > 0) & ~_IS_EXTREME
        values = GRID[is_used]
        counts = self.counts[row, is_used]
        runs = np.split(np.arange(len(values)), 1 + np.flatnonzero(np.diff(values) > 1))
        scale = max(runs, key=lambda run: counts[run].sum())
        if len(scale) < 2 or values[scale[0]] not in (0, 1, -values[scale[-1]]):
            return []
        codes = np.delete(values, scale).tolist()
        if not set(codes) <= SCALE_MISSING_CODES or codes == [7]:  # 0 to 5 and 7 are days per week
            return []
        for end, direction in ((scale[-1], 1), (scale[0], -1)):
            code = end + direction
            if 0 <= code < len(values) and counts[end] + counts[code] >= MIN_BOUNDARY_SHARE * counts.sum():
                distance = int(abs(values[code] - values[end]))
                if _compute_gap_evidence(counts[end], counts[code], distance) >= min_evidence:
                    return codes
        return []


def list_distinct_values(values: SampleFloats) -> np.ndarray:
    return np.unique(values[~np.isnan(values)])


def _compute_gap_evidence(end_count: int, code_count: int, distance: int) -> float:
    """Return the log likelihood ratio of an empty gap between two values against the best geometric tail."""
    total = end_count + code_count
    decay = np.geomspace(1e-3, 1, 50)
    normaliser = (decay[:, None] ** np.arange(distance + 1)).sum(axis=1)
    tail = code_count * distance * np.log(decay) - total * np.log(normaliser)
    return end_count * np.log(end_count / total) + code_count * np.log(code_count / total) - tail.max()
