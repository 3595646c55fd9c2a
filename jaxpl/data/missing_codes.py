"""Rejection of numbers such as 99 that encode a missing answer, and would be fitted as values."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from jaxpl.data.array_types import FeatureMask, Names, Values
from jaxpl.data.chunk_source import ChunkSource
from jaxpl.data.messages import format_column_option, format_missing_code_advice
from jaxpl.data.value_counts import ValueCounts
from jaxpl.errors import InputError, format_names
from jaxpl.io.conventions import EXTREME_MISSING_CODES, MISSING_CODES, SCALE_MISSING_CODES
from jaxpl.parallel import Extent

BINARY_CODINGS = ((0, 1), (1, 2), (-1, 1))
MIN_GAP_EVIDENCE = 6  # a log likelihood ratio, for one feature
MAX_SURVEY_FEATURES = 200
MIN_CODED_SHARE = 0.02  # of the features of a wider layer, for scale codes to count


def reject_missing_codes(source: ChunkSource, names: Names, extents: Extent, is_checked: FeatureMask) -> None:
    """Raise InputError if a checked feature holds a missing-value code.

    Only the features whose minimum or maximum is a code are read, in one pass.
    """
    extremes = np.array([extents.low, extents.high])
    if not (extremes % 1 == 0).any():  # all codes are integers
        return
    has_extreme_code = np.isin(extremes, list(EXTREME_MISSING_CODES)).any(axis=0)
    has_scale_code = np.isin(extremes, list(SCALE_MISSING_CODES)).any(axis=0) & (extremes % 1 == 0).all(axis=0)
    candidates = np.flatnonzero(is_checked & (has_extreme_code | has_scale_code))
    if not len(candidates):
        return
    summary = _count_values(source[candidates])
    rows = np.flatnonzero(has_extreme_code[candidates]).tolist()
    extreme_codes = {row: summary.find_extreme_codes(row) for row in rows}
    if 2 * sum(map(bool, extreme_codes.values())) > len(names):
        # A sample that is extreme in most measurements is an outlier, which gets less weight. In ratings it is a code.
        typical = _count_values(source[candidates], partial(_count_in_typical_samples, len(names)))
        extreme_codes = {
            row: codes
            for row, codes in extreme_codes.items()
            if typical.has_few_integers(row) or typical.find_extreme_codes(row)
        }
    scale_codes = _find_scale_codes_by_feature(summary, len(names))
    all_codes = ((row, extreme_codes.get(row, []) + scale_codes.get(row, [])) for row in range(len(candidates)))
    codes_by_row = {row: codes for row, codes in all_codes if codes}
    if not codes_by_row:
        return
    first, *others = codes_by_row
    name = names[candidates[first]]
    other_values = np.setdiff1d(summary.list_values(first), codes_by_row[first])
    family = "ising" if len(other_values) + len(codes_by_row[first]) == 2 else "gaussian"
    raise InputError(
        f"column {name!r} has the value {codes_by_row[first][0]:g}, far outside its others ({other_values[0]:g} to "
        f"{other_values[-1]:g}){f'; so too in {format_names(names[candidates[others]])}' if others else ''}. "
        + _format_advice(sorted(set().union(*codes_by_row.values())), name, family)
        + (", and likewise for the others" if others else "")
    )


def reject_codes_among_binary(
    source: ChunkSource, names: Names, extents: Extent, is_checked: FeatureMask, is_binary: FeatureMask
) -> None:
    """Raise InputError for a checked feature with values such as 0, 1 and 9, in a layer that is mostly binary."""
    is_candidate = is_checked & (extents.low < extents.high) & (extents.low % 1 == 0)
    if not is_candidate.any():
        return
    is_candidate &= np.isin(extents.low, (0, 1, *MISSING_CODES)) & np.isin(extents.high, (1, 2, *MISSING_CODES))
    if not is_candidate.any() or 2 * (is_binary | is_candidate).sum() < len(names):
        return
    # A few samples show that most ratings have other values, which saves counting them.
    for feature, values in zip(np.flatnonzero(is_candidate), source[is_candidate].read_pilot()[:, :32], strict=True):
        is_candidate[feature] = set(values[~np.isnan(values)].tolist()) <= {0, 1, 2, *MISSING_CODES}
    if not is_candidate.any():
        return
    summary = _count_values(source[is_candidate])
    values_by_name = {name: summary.list_values(row).tolist() for row, name in enumerate(names[is_candidate])}
    codes_by_name = {name: codes for name, values in values_by_name.items() if (codes := _find_extra_codes(values))}
    # Without a binary item beside it, -1/0/1 is a scale of its own.
    is_sign_scale = not is_binary.any() and all(values_by_name[name] == [-1, 0, 1] for name in codes_by_name)
    if codes_by_name and not is_sign_scale and 2 * (is_binary.sum() + len(codes_by_name)) >= len(names):
        name, codes = next(iter(codes_by_name.items()))
        raise InputError(
            f"column {name!r} has the values {', '.join(f'{value:g}' for value in values_by_name[name])} "
            f"among binary items. {_format_advice(codes, name, 'gaussian')}"
        )


def _count_values(
    source: ChunkSource, count_chunk: Callable[[Values], ValueCounts] = ValueCounts.from_values
) -> ValueCounts:
    return reduce(ValueCounts.merge, source.map(lambda values, _: count_chunk(values)))


def _count_in_typical_samples(feature_count: int, values: Values) -> ValueCounts:
    """Summarise the samples that have `EXTREME_MISSING_CODES` in at most half of all `feature_count` features."""
    code_counts = np.isin(values, list(EXTREME_MISSING_CODES)).sum(axis=0)
    return ValueCounts.from_values(values[:, 2 * code_counts <= feature_count])


def _find_scale_codes_by_feature(summary: ValueCounts, feature_count: int) -> dict[int, list[float]]:
    """Return the scale codes by row of `summary`. Items of one scale are also pooled, where each has too few codes."""
    is_rating = summary.has_few_integers()
    if not is_rating.any():
        return {}
    min_evidence = MIN_GAP_EVIDENCE + np.log(feature_count)
    pooled = ValueCounts(summary.counts[is_rating].sum(axis=0, keepdims=True), np.array([np.inf]), np.array([-np.inf]))
    if pooled_codes := pooled.find_scale_codes(0, min_evidence):
        rows = np.flatnonzero(is_rating).tolist()
        found = {row: np.intersect1d(pooled_codes, summary.list_values(row)).tolist() for row in rows}
    else:
        rows = np.flatnonzero(is_rating & summary.flag_populated_gaps()).tolist()
        found = {row: summary.find_scale_codes(row, min_evidence) for row in rows}
    found = {row: codes for row, codes in found.items() if codes}
    # Among thousands of genes, a few are 0 or 1 except for one high count.
    return found if feature_count <= MAX_SURVEY_FEATURES or len(found) >= MIN_CODED_SHARE * feature_count else {}


def _find_extra_codes(distinct_values: list[float]) -> list[float]:
    """Return the values beside a binary coding, if all of them are `MISSING_CODES`."""
    for coding in BINARY_CODINGS:
        extra_values = set(distinct_values) - set(coding)
        if set(distinct_values) > set(coding) and extra_values <= MISSING_CODES:
            return sorted(extra_values)
    return []


def _format_advice(codes: list[float], name: str, family: str) -> str:
    declaration = format_column_option("family", name, family)
    return f"{format_missing_code_advice(codes)}; if the value is real, say so with {declaration}"
