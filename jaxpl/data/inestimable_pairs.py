"""Pairs about which the data says nothing, because one feature is constant wherever both are observed.

A skip pattern makes them: follow-up questions are answered only after one answer to their gate question.
"""

from dataclasses import replace

import numpy as np

from jaxpl.data.array_types import (
    FeatureIntegers,
    IndexPairs,
    Names,
    Values,
)
from jaxpl.errors import format_names
from jaxpl.parallel import map_rows
from jaxpl.penalties.pair_weights import PairWeights

MAX_PAIRS = 10_000  # each forbidden pair takes a slot in the solver's working sets
MAX_PRODUCTS = 4e9  # multiplications in the search, which starts with the least observed features
CHUNK_FEATURES = 128


def find_inestimable_pairs(values: Values) -> IndexPairs:
    """Return sorted pairs of rows of `values`.

    The search stops at `MAX_PAIRS + 1` pairs.
    """
    is_observed = ~np.isnan(values)
    observed_counts = is_observed.sum(axis=1)
    sample_count = values.shape[1]
    # A gate must have one value, or none, in all the samples of some other feature.
    gates = np.flatnonzero(map_rows(_count_mode, values) + sample_count - observed_counts >= observed_counts.min())
    pairs = np.empty((0, 2), int)
    if not len(gates):
        return pairs
    gate_observed = is_observed[gates].astype(float)
    centred = np.nan_to_num(values[gates] - np.fmin.reduce(values[gates], axis=1, keepdims=True))
    squared = centred**2
    incomplete = np.argsort(observed_counts, kind="stable")[: np.count_nonzero(observed_counts < sample_count)]
    incomplete = incomplete[: max(int(MAX_PRODUCTS / centred.size), CHUNK_FEATURES)]
    for start in range(0, len(incomplete), CHUNK_FEATURES):
        follow_ups = incomplete[start : start + CHUNK_FEATURES]
        mask = is_observed[follow_ups].T.astype(float)
        gate, follow_up = np.nonzero((centred @ mask) ** 2 >= (1 - 1e-10) * (gate_observed @ mask) * (squared @ mask))
        found = np.sort([gates[gate], follow_ups[follow_up]], axis=0).T
        pairs = np.unique(np.vstack([pairs, found[found[:, 0] < found[:, 1]]]), axis=0)
        if len(pairs) > MAX_PAIRS:
            break
    return pairs[: MAX_PAIRS + 1]


def _count_mode(values: Values) -> FeatureIntegers:
    """Return the frequency of each row's most frequent value."""
    ordered = np.sort(values, axis=1)
    index = np.arange(1, values.shape[1])
    run_start = np.maximum.accumulate(np.where(ordered[:, 1:] != ordered[:, :-1], index, 0), axis=1)
    return 1 + (index - run_start).max(axis=1, initial=0)


def forbid_inestimable_pairs(penalty: PairWeights, pairs: IndexPairs, names: Names) -> PairWeights:
    """Return `penalty` with an infinite weight for `pairs`, so that imputed values cannot link them, and a note."""
    if not len(pairs):
        return penalty
    listed = format_names((f"{names[source]} - {names[target]}" for source, target in pairs), 10)
    is_truncated = len(pairs) > MAX_PAIRS
    note = (
        f"{'At least ' * is_truncated}{len(pairs):,} pairs are not estimable, because one feature is constant in the "
        f"samples that have both, as after a skip pattern: {listed}. Their edges are unknown, not absent. "
        "`inestimable_pairs` lists them"
    )
    if is_truncated:
        return replace(
            penalty, notes=(*penalty.notes, f"{note}. They are too many to forbid: leave out sparse features.")
        )
    source, target = np.vstack([pairs, pairs[:, ::-1]]).T
    is_allowed = np.isfinite(penalty.get_weights(source, target))
    source = source[is_allowed]
    target = target[is_allowed]
    is_kept = ~np.isin(penalty.source * len(names) + penalty.target, source * len(names) + target)
    return replace(
        penalty,
        source=np.concatenate([penalty.source[is_kept], source]),
        target=np.concatenate([penalty.target[is_kept], target]),
        weight=np.concatenate([penalty.weight[is_kept], np.full(len(source), np.inf)]),
        notes=(*penalty.notes, f"{note}, and the fit forbids them."),
    )
