"""The calibration of a test's null distribution. Most pairs are unlinked, so the central statistics estimate it."""

from typing import NamedTuple

import numpy as np

from jaxpl.records.messages import Message, Topic
from jaxpl.records.selection import DiscoverySelection
from jaxpl.stats.constants import CONSTANTS

PROBE_CELLS = 4_000_000  # pairs times samples
PROBE_COUNT_RANGE = (2000, 20_000)
CENTRAL_FRACTION = 0.99  # of the null distribution; statistics beyond it count as true effects
TRIMMING_ROUNDS = 5
MIN_REPORTED_INFLATION = 1.005


class Calibration(NamedTuple):
    null_deviation: float  # the standard deviation of the central statistics, which is 1 if the null holds
    p: int
    is_tall: bool  # the test is then exact, and powerful enough for weak true effects to raise `null_deviation`

    @property
    def is_informative(self) -> bool:
        return not self.is_tall and self.p >= CONSTANTS.min_calibration_features

    @property
    def standard_error_inflation(self) -> float:
        """The factor on every standard error."""
        return max(self.null_deviation, 1.0) if self.is_informative else 1.0

    @property
    def note(self) -> str:
        finding = (
            f"Calibration: the central statistics have a standard deviation of {self.null_deviation:.2f}, "
            "where the null gives 1"
        )
        if self.p < (minimum := CONSTANTS.min_calibration_features):
            return f"{finding}. With under {minimum} features that is unreliable, so nothing was corrected."
        if self.null_deviation < MIN_REPORTED_INFLATION:
            return f"{finding}."
        if self.is_tall:
            return f"{finding}. With so many samples, weak true effects raise it too, so nothing was corrected."
        return f"{finding}, so every standard error was widened by that factor."

    @property
    def message(self) -> Message:
        """`note`, which a summary shows only if the standard errors were inflated."""
        is_inflated = self.standard_error_inflation >= MIN_REPORTED_INFLATION
        return Message(Topic.RESULT if is_inflated else Topic.METHOD, self.note)

    def build_selection(self, rule: str, fdr: float, tested_pair_count: int) -> DiscoverySelection:
        return DiscoverySelection(
            rule=rule,
            fdr=fdr,
            tested_pairs=tested_pair_count,
            null_spread=self.null_deviation,
            widening=self.standard_error_inflation,
            tall=self.is_tall,
        )


def choose_probe_pairs(is_predictor: np.ndarray, row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return all pairs that include a predictor, or a random sample of them."""
    p = len(is_predictor)
    predictors = np.flatnonzero(is_predictor)
    count = int(np.clip(PROBE_CELLS // row_count, *PROBE_COUNT_RANGE))
    if len(predictors) * (2 * p - len(predictors) - 1) // 2 <= count:
        row, target = np.nonzero((predictors[:, None] < np.arange(p)) | ~is_predictor)
        return predictors[row], target
    rng = np.random.default_rng(seed)
    source = predictors[rng.integers(len(predictors), size=count)]
    return source, (source + rng.integers(1, p, count)) % p


def estimate_null_deviation(chi_square: np.ndarray, degrees_of_freedom: np.ndarray) -> float:
    """Return the root of the factor by which the central `chi_square` statistics exceed their null distribution."""
    from scipy.special import chdtri

    is_defined = ~np.isnan(chi_square)
    if not is_defined.any():
        return 1.0
    distinct, inverse = np.unique(degrees_of_freedom[is_defined], return_inverse=True)
    tail_probabilities = np.array([[1 - CENTRAL_FRACTION], [1 - CENTRAL_FRACTION / 2]])
    over_limit, over_median = chi_square[is_defined] / chdtri(distinct, tail_probabilities)[:, inverse]
    variance = 1.0
    for _ in range(TRIMMING_ROUNDS):
        variance = float(np.median(over_median[over_limit <= max(variance, over_limit.min())]))
    return variance**0.5
