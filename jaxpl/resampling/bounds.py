"""Bounds on the expected number of false edges in stability selection.

From Meinshausen and Buehlmann (2010) and, for complementary pairs, Shah and Samworth (2013).
"""

import math

import numpy as np

from jaxpl.errors import InputError, format_names
from jaxpl.options import ASSUMPTIONS


def compute_false_edge_bound(
    selected: float, candidates: float, threshold: float, pairs: int, assumption: str
) -> float:
    """Bound the expected number of false edges among those whose frequency reaches `threshold`.

    Parameters
    ----------
    selected : float
        The mean number of edges selected in a half-sample.
    candidates : float
        The number of pairs of nodes that could be selected.
    threshold : float
        The selection frequency that a stable edge must reach.
    pairs : int
        The number of complementary pairs of half-samples.
    assumption : {"none", "unimodal", "r-concave"}
        About the distribution of a false edge's frequency.

    Returns
    -------
    float
        The bound, or infinity where it does not apply.
    """
    if assumption not in ASSUMPTIONS:
        raise InputError(f"unknown assumption {assumption!r}: choose one of {format_names(ASSUMPTIONS)}")
    if not 0 < threshold <= 1:
        raise InputError(f"threshold is a frequency, above 0 and at most 1, not {threshold!r}")
    if pairs < 1:
        raise InputError(f"stability selection needs at least 1 pair of half-samples, not {pairs!r}")
    if not 0 <= selected <= candidates:
        raise InputError(f"cannot select {selected!r} edges out of {candidates!r} candidates")
    if selected == 0:
        return 0.0
    rate = selected / candidates
    if assumption == "none":
        probability = rate**2 / (2 * threshold - 1) if threshold > 0.5 else math.inf
    elif assumption == "unimodal":
        probability = _compute_unimodal_tail(rate, threshold, pairs)
    else:
        count = math.ceil(2 * pairs * threshold - 1e-9)
        probability = min(
            _compute_r_concave_tail(pairs * rate**2, count - pairs, pairs, -1 / 2),  # both halves of a pair
            _compute_r_concave_tail(2 * pairs * rate, count, 2 * pairs, -1 / 4),  # single halves
        )
    return float(candidates * probability)


def find_max_selection_size(pfer: float, candidates: float, threshold: float, pairs: int, assumption: str) -> float:
    """Return the largest mean number of selected edges whose bound is at most `pfer`; 0 if there is none."""
    if not 0 < pfer < math.inf:
        raise InputError(f"pfer is the tolerated number of false edges and must be positive, not {pfer!r}")

    def compute_log_excess(log_rate: float) -> float:
        bound = compute_false_edge_bound(candidates * math.exp(log_rate), candidates, threshold, pairs, assumption)
        return math.log(min(max(bound / pfer, 1e-30), 1e30))

    from scipy.optimize import brentq  # slow to import, and only resampling needs it

    min_log_rate = -40.0
    tolerance = 1e-9
    if compute_log_excess(0.0) <= 0:
        return float(candidates)
    if compute_log_excess(min_log_rate) > 0:
        return 0.0
    # Subtract the root finder's error, which could otherwise give a bound just above pfer.
    return candidates * math.exp(
        brentq(compute_log_excess, min_log_rate, 0.0, xtol=tolerance, maxiter=500) - 2 * tolerance
    )


def _compute_unimodal_tail(rate: float, threshold: float, pairs: int) -> float:
    step = 1 / (2 * pairs)
    if rate**2 > 1 / 3 or threshold < 0.5 + 2 * step - 1e-9 or threshold <= 0.5 + min(rate**2, step + 0.75 * rate**2):
        return math.inf
    if threshold <= 0.75:
        return rate**2 / (2 * (2 * threshold - 1 - step))
    return rate**2 * 4 * (1 - threshold + step) / (1 + 2 * step)


def _compute_r_concave_tail(mean: float, count: int, trials: int, r: float) -> float:
    """Return the largest P(X >= count) over r-concave distributions on 0..trials with this mean.

    The extreme one has masses proportional to `(1 + slope * i)^(1 / r)` up to some k, and at k + 1
    whatever gives the mean. Only decreasing masses are searched, so `count` must be well above the mean.
    """
    if count < math.ceil(2 * mean) + 1 or count < 2:
        return math.inf
    i = np.arange(trials + 1)
    k = np.arange(count - 1, trials + 1)

    def compute_masses(log_slope: np.ndarray, last: np.ndarray) -> np.ndarray:
        return (i <= last[:, None]) / (1 + np.exp(log_slope)[:, None] * i) ** round(-1 / r)

    # For each k, the slope that gives the mean with nothing at k + 1.
    low = np.full(k.size, -40.0)
    high = np.full(k.size, 100.0)
    for _ in range(50):
        middle = (low + high) / 2
        is_mean_too_large = compute_masses(middle, k) @ (i - mean) > 0
        low = np.where(is_mean_too_large, middle, low)
        high = np.where(is_mean_too_large, high, middle)

    # From the slope for k to that for k + 1, the mass at k + 1 grows from 0 to the most that is r-concave.
    max_tail = 0.0
    for log_slope in np.linspace(high[:-1], high[1:], 33):
        leading_masses = compute_masses(log_slope, k[:-1])
        last_mass = leading_masses @ (mean - i) / (k[1:] - mean)
        max_tail = max(
            max_tail,
            ((leading_masses[:, count:].sum(axis=1) + last_mass) / (leading_masses.sum(axis=1) + last_mass)).max(),
        )
    return max_tail
