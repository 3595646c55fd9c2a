"""The Benjamini-Hochberg procedure over all tested pairs, without computing all their p-values."""

from collections.abc import Callable
from numbers import Real
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpl.errors import InputError
from jaxpl.inference.hypotheses import Hypotheses
from jaxpl.memory import require_memory

INITIAL_CAPACITY = 5000  # discoveries that the first screen allows for, or `CAPACITY_PER_NODE` if that gives more
CAPACITY_PER_NODE = 8
BYTES_PER_PAIR = 250


class Discoveries(NamedTuple):
    source: Int[np.ndarray, " pairs"]
    target: Int[np.ndarray, " pairs"]
    p_value: Float[np.ndarray, " pairs"]
    q_value: Float[np.ndarray, " pairs"]


def apply_benjamini_hochberg(
    hypotheses: Hypotheses,
    fdr: float,
    screen_pairs: Callable[[float], np.ndarray],
    compute_p_values: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> Discoveries:
    """Return the pairs with a q-value of at most `fdr`.

    `screen_pairs(cutoff)` returns the keys of all pairs whose p-value may be at most `cutoff`. B discoveries need B
    p-values below `fdr * B / test_count`, so the capacity B is raised until fewer than that are found.
    """
    p = len(hypotheses.layer)
    test_count = hypotheses.size
    capacity = test_count if fdr == 1 else min(max(INITIAL_CAPACITY, CAPACITY_PER_NODE * p), test_count)
    while True:
        _require_memory_for_pairs(capacity)
        cutoff = fdr * capacity / test_count
        keys = hypotheses.select_keys(screen_pairs(cutoff)) if hypotheses.classes.any() else hypotheses.named_keys
        p_values = compute_p_values(*np.divmod(keys, p))
        keys = keys[p_values <= cutoff]
        p_values = p_values[p_values <= cutoff]
        if len(keys) < capacity or capacity == test_count:
            break
        capacity = min(4 * len(keys), test_count)
    q_values = compute_q_values(p_values, test_count)
    is_discovery = q_values <= fdr
    return Discoveries(*np.divmod(keys[is_discovery], p), p_values[is_discovery], q_values[is_discovery])


def compute_q_values(p_values: np.ndarray, test_count: int) -> np.ndarray:
    """Return the q-values of Benjamini and Hochberg (1995) for the smallest `p_values` of `test_count` tests."""
    order = np.argsort(p_values)[::-1]
    q_values = np.empty(len(p_values))
    q_values[order] = np.minimum.accumulate(p_values[order] * test_count / np.arange(len(order), 0, -1))
    return q_values.clip(max=1)


def validate_fdr(fdr: object) -> None:
    if isinstance(fdr, bool) or not isinstance(fdr, Real) or not 0 < float(fdr) <= 1:
        raise InputError(f"fdr is a fraction of the discoveries, above 0 and at most 1, such as 0.05, not {fdr!r}")


def require_memory_for_listing(hypotheses: Hypotheses, fdr: float) -> None:
    """Raise InputError, before any regression is fitted, if `fdr=1` would list more pairs than fit in memory."""
    if fdr == 1:
        _require_memory_for_pairs(hypotheses.size)


def _require_memory_for_pairs(pair_count: int) -> None:
    advice = "lower fdr, or name fewer `pairs`"
    require_memory(BYTES_PER_PAIR * pair_count, f"listing up to {pair_count:,} pairs", advice)
