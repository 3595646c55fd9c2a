"""Detection of features that are linear combinations of others, such as a total score beside its items.

Given such a feature, its components predict each other exactly, and all of their pairs become strong false edges.
"""

from collections.abc import Iterator

import numpy as np

from jaxpl.data.array_types import (
    FeatureIntegers,
    Indices,
    Values,
)
from jaxpl.data.chunk_source import ChunkSource, read_probe
from jaxpl.data.features import Features
from jaxpl.data.stream import choose_spaced_indices

MAX_FEATURES = 600  # in one check, whose cost is cubic in them
PROBE_SAMPLES = 1000
MIN_DEGREES_OF_FREEDOM = 10
MAX_RESIDUAL_SHARE = 1e-4  # of a feature's variance; accepts a mean score that was rounded to 2 decimals
MIN_SLOPE_SHARE = 0.02  # of the largest standardised slope, for a feature to be named as a component
CHOLESKY_MARGIN = 100
RIDGE = 1e-9
MAX_INCOMPLETE_CANDIDATES = 10


def find_linear_combinations(source: ChunkSource, features: Features) -> dict[int, Indices]:
    """Return the nodes to set aside, each with the indices of its components.

    All nodes are checked together if the samples outnumber them, and otherwise layer by layer. Counts are not
    checked, since `Closure` allows for their constant sum. Nor are categorical nodes and those that predict no other.
    """
    layer = features.layer[features.usable]
    is_checked = ~features.nodes.is_block & np.array([entry.depth is None for entry in features.layers])[layer]
    if features.regulators is not None:
        is_checked &= features.regulators[features.usable]
    max_count = min(MAX_FEATURES, source.shape[1] - MIN_DEGREES_OF_FREEDOM)
    masks = [is_checked] if is_checked.sum() <= max_count else [is_checked & (layer == k) for k in np.unique(layer)]
    combinations: dict[int, Indices] = {}
    for nodes in (np.flatnonzero(mask) for mask in masks if 3 <= mask.sum() <= max_count):
        probe = _read_numeric_probe(source, features, nodes)
        is_active = ~_flag_closing_features(probe, layer[nodes])
        for subset in _iterate_complete_subsets(probe):
            subset = subset[is_active[subset]]
            for dependent, components in _find_in_complete_samples(probe[subset]).items():
                combinations[int(nodes[subset[dependent]])] = nodes[subset[components]]
                is_active[subset[dependent]] = False
    return combinations


def _read_numeric_probe(source: ChunkSource, features: Features, nodes: Indices) -> np.ndarray:
    """Return evenly spaced samples of `nodes`. Ordinal codes are replaced by the numbers that they stand for."""
    probe = read_probe(source, nodes, choose_spaced_indices(source.shape[1], PROBE_SAMPLES))
    for row in np.flatnonzero(features.nodes.levels[nodes] > 2):
        try:
            numbers = np.array(features.get_level_labels(features.usable[nodes[row]]), float)
        except ValueError:  # text labels have only their codes
            continue
        probe[row] = np.interp(probe[row], np.arange(len(numbers)), numbers)
    return probe


def _flag_closing_features(probe: Values, layer: FeatureIntegers) -> np.ndarray:
    """Flag the last feature of each layer with a constant sum. Shares and rankings have no derived feature."""
    is_closing = np.zeros(len(probe), bool)
    for members in (np.flatnonzero(layer == layer_index) for layer_index in np.unique(layer)):
        complete = _select_complete_samples(probe[members])
        if complete.shape[1]:
            is_closing[members[-1]] = complete.sum(axis=0).var() < 0.01 * complete.var(axis=1).mean()
    return is_closing


def _iterate_complete_subsets(probe: Values) -> Iterator[np.ndarray]:
    """Yield subsets of the features that have enough complete samples to be checked.

    If too few samples have all features, each of the best predicted ones is yielded with its strongest predictors.
    """
    is_observed = ~np.isnan(probe)
    if is_observed.all(axis=0).sum() >= len(probe) + MIN_DEGREES_OF_FREEDOM:
        yield np.arange(len(probe))
        return
    means = np.nansum(probe, axis=1, keepdims=True) / is_observed.sum(axis=1, keepdims=True).clip(min=1)
    precision = _invert_correlation(_compute_correlation(np.where(is_observed, probe, means)))
    for candidate in np.argsort(-precision.diagonal())[:MAX_INCOMPLETE_CANDIDATES]:
        order = np.argsort(-np.abs(precision[candidate]) / np.sqrt(precision.diagonal()))
        complete_counts = np.logical_and.accumulate(is_observed[order]).sum(axis=1)
        yield np.sort(order[complete_counts > np.arange(len(order)) + MIN_DEGREES_OF_FREEDOM])


def _find_in_complete_samples(probe: Values) -> dict[int, Indices]:
    """Return the dependent rows of `probe`, each with its components."""
    if len(probe) < 3:
        return {}
    probe = _select_complete_samples(probe)
    correlation = _compute_correlation(probe)
    # The Cholesky factor clears most tables in a sixth of the time of the inverse. Its diagonal holds each residual
    # given the earlier features only, hence the margin.
    factor = np.linalg.cholesky(correlation + RIDGE * np.eye(len(correlation)))
    if factor.diagonal().min() ** 2 > CHOLESKY_MARGIN * MAX_RESIDUAL_SHARE:
        return {}
    # Pairs of duplicates are kept, and have a note of their own.
    rows = np.flatnonzero(~np.tril(correlation**2 > 1 - MAX_RESIDUAL_SHARE, -1).any(axis=1))
    distinct_count = len(np.unique(np.sin(np.arange(1, len(probe) + 1)) @ probe))
    tolerance = MAX_RESIDUAL_SHARE * (1 - len(rows) / probe.shape[1])
    precision = _invert_correlation(correlation[np.ix_(rows, rows)])
    is_kept = np.ones(len(rows), bool)
    while (inflation := precision.diagonal()).max() * tolerance > 1:
        # A total has the largest standardised coefficient. Among similar ones, a derived column usually comes last.
        index = np.flatnonzero(inflation > inflation.max() / 3)[-1]
        precision -= np.outer(precision[index] / precision[index, index], precision[index])
        is_kept[index] = False
        if 2 * is_kept.sum() < len(rows):  # smoothed data of low rank, like a wide table, has no derived features
            return {}
    kept = rows[is_kept]
    if is_kept.all() or distinct_count <= len(kept) + 1:  # few distinct samples are collinear by chance
        return {}
    slopes = np.linalg.solve(correlation[np.ix_(kept, kept)], correlation[np.ix_(kept, rows[~is_kept])]).T
    return {
        int(row): kept[np.abs(row_slopes) > MIN_SLOPE_SHARE * np.abs(row_slopes).max()]
        for row, row_slopes in zip(rows[~is_kept], slopes, strict=True)
        if np.count_nonzero(probe[row] != np.median(probe[row])) >= MIN_DEGREES_OF_FREEDOM  # so are rare features
    }


def _select_complete_samples(values: Values) -> np.ndarray:
    return values[:, ~np.isnan(values).any(axis=0)]


def _compute_correlation(values: Values) -> np.ndarray:
    """Return the correlations of the rows. A constant row is uncorrelated with the others."""
    centred = values - values[:, :1]
    centred -= centred.mean(axis=1, keepdims=True)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-300)
    correlation = centred @ centred.T
    np.fill_diagonal(correlation, 1)
    return correlation


def _invert_correlation(correlation: np.ndarray) -> np.ndarray:
    return np.linalg.inv(correlation + RIDGE * np.eye(len(correlation)))
