"""The "rank" transform: normal scores within each feature. Missing values stay missing."""

import numpy as np

from jaxpl.data.array_types import Values
from jaxpl.parallel import map_row_chunks


def compute_normal_scores(values: Values) -> Values:
    """Return the normal quantile of `rank / (observed_count + 1)` in each row. Ties share their mean rank."""
    scores = np.empty_like(values)
    map_row_chunks(lambda rows: np.copyto(scores[rows], _score_rows(values[rows])), values.shape)
    return scores


def score_against_reference(values: Values, sorted_reference: Values) -> Values:
    """Return the normal scores that new `values` would have in the same row of `sorted_reference`."""
    from scipy.special import ndtri

    quantiles = np.empty_like(values)
    for index, (new_values, reference) in enumerate(zip(values, sorted_reference, strict=True)):
        observed = reference[~np.isnan(reference)]
        mean_ranks = (np.searchsorted(observed, new_values) + np.searchsorted(observed, new_values, "right") + 1) / 2
        quantiles[index] = mean_ranks / (len(observed) + 1)
    return np.where(np.isnan(values), np.nan, ndtri(quantiles))


def _score_rows(values: Values) -> Values:
    """Rank with NumPy: `scipy.stats.rankdata` is slower on complete rows, and so is its import."""
    from scipy.special import ndtri

    sample_count = values.shape[1]
    order = np.argsort(values, axis=1)
    sorted_values = np.take_along_axis(values, order, axis=1)
    is_run_start = np.ones((len(values), sample_count + 1), bool)
    is_run_start[:, 1:-1] = sorted_values[:, 1:] != sorted_values[:, :-1]
    ranks = np.arange(1, sample_count + 1)
    first_ranks = np.maximum.accumulate(np.where(is_run_start[:, :-1], ranks, 0), axis=1)
    last_ranks = np.minimum.accumulate(np.where(is_run_start[:, 1:], ranks, sample_count)[:, ::-1], axis=1)[:, ::-1]
    is_observed = ~np.isnan(sorted_values)
    quantiles = (first_ranks + last_ranks) / 2 / (is_observed.sum(axis=1, keepdims=True) + 1)
    scores = np.empty_like(values)
    np.put_along_axis(scores, order, ndtri(np.where(is_observed, quantiles, np.nan)), axis=1)
    return scores
