"""Sample weights that reduce the influence of outliers: samples whose values have a far larger spread than others'.

One such sample, or heavy tails that all features share, correlates every pair. A sample's spread is the squared upper
quartile of its absolute standardised deviations, so that a few large values do not make it an outlier.
"""

from collections.abc import Callable, Iterable

import numpy as np
from jaxtyping import Float

from jaxpl.data.array_types import FeatureFloats, FeatureIntegers, SampleFloats, Values
from jaxpl.parallel import ceil_div, map_rows

FALSE_POSITIVE_RATE = 0.01  # about the probability that Gaussian data has an outlier
QUARTILE_EFFICIENCY = 0.4  # a quartile has the variance of a mean square over this share of the features
MAX_OUTLIER_SHARE = 0.02  # above it, the data is taken to be heavy-tailed, and every spread above the median counts
PROBE_SAMPLES = 128  # for the effective number of independent features

type Spreads = Float[np.ndarray, "2 samples"]  # each sample's spread, and the number of scores behind it
type ChunkMap = Callable[[Callable[[Values, slice], Spreads]], Iterable[Spreads]]  # as `ChunkSource.map`


def compute_layer_weights(values: Values, layer_indices: FeatureIntegers) -> Float[np.ndarray, "layers samples"]:
    """Return `compute_outlier_weights` for each layer of `values`. A sample that lacks the layer gets the weight 1."""
    weights = np.ones((layer_indices.max(initial=0) + 1, values.shape[1]))
    for layer_index in np.unique(layer_indices):
        is_member = layer_indices == layer_index
        layer_values = values if is_member.all() else values[is_member]
        is_observed = ~np.isnan(np.fmax.reduce(layer_values, axis=0))
        if is_observed.any():
            observed_values = layer_values if is_observed.all() else layer_values[:, is_observed]
            weights[layer_index, is_observed] = compute_outlier_weights(observed_values)
    return weights


def compute_outlier_weights(pilot: Values, map_chunks: ChunkMap | None = None) -> SampleFloats:
    """Return one weight of at most 1 per sample, from the continuous features of one layer.

    `pilot` holds the samples that calibrate the test. If those are not all samples, `map_chunks` passes over all.
    """
    centres, scales = map_rows(_estimate_location_and_scale, pilot)
    scores = _compute_scores(pilot, centres, scales)
    all_spreads = pilot_spreads = _measure_spreads(scores)
    if map_chunks is not None:
        chunks = map_chunks(lambda values, _: _measure_spreads(_compute_scores(values, centres, scales)))
        all_spreads = np.hstack(list(chunks))
    score_counts = all_spreads[1]
    sample_count = len(score_counts)
    if not score_counts.any():
        return np.ones(sample_count)
    spreads = _divide_by_median(all_spreads)
    observed_shares = (score_counts / np.median(score_counts[score_counts > 0])).clip(0.05, 1).round(1).clip(min=0.05)
    is_outlier = spreads > _compute_gaussian_limits(len(scores) * observed_shares, sample_count)
    # Correlated and skewed features raise the limit. Each correction is computed only while outliers remain.
    if is_outlier.any():
        effective_count = _estimate_independent_features(scores, _divide_by_median(pilot_spreads))
        is_outlier = spreads > _compute_gaussian_limits(effective_count * observed_shares, sample_count)
    if is_outlier.any():
        shuffled = np.random.default_rng(0).permuted(np.sort(scores, axis=1), axis=1)
        is_outlier &= spreads > _divide_by_median(_measure_spreads(shuffled)).max()
    if is_outlier.sum() > max(MAX_OUTLIER_SHARE * sample_count, 2):
        is_outlier = spreads > 1
    return 1 / np.where(is_outlier, spreads, 1.0)


def _estimate_location_and_scale(values: Values) -> Float[np.ndarray, "2 features"]:
    """Return each feature's median, and the range of its central 90%."""
    last_index = (~np.isnan(values)).sum(axis=1, keepdims=True).clip(min=1) - 1
    tail_size = np.minimum(np.maximum(last_index // 20, 1), last_index // 2)
    indices = np.hstack([tail_size, last_index // 2, ceil_div(last_index, 2), last_index - tail_size])
    low, lower_median, upper_median, high = np.take_along_axis(np.sort(values, axis=1), indices, axis=1).T
    return np.array([lower_median / 2 + upper_median / 2, high - low])


def _compute_scores(values: Values, centres: FeatureFloats, scales: FeatureFloats) -> Values:
    """Return the scaled deviations of the features that vary. A tie with the median is NaN: it shows no spread."""
    is_varying = scales > 0
    scores = values - centres[:, None]
    scores /= np.where(is_varying, scales, 1)[:, None]
    scores = scores.clip(-1e15, 1e15, out=scores).astype(np.float32, copy=False)
    scores[scores == 0] = np.nan
    return scores if is_varying.all() else scores[is_varying]


def _measure_spreads(scores: Values) -> Spreads:
    if len(scores) < 2:
        return np.zeros((2, scores.shape[1]))
    magnitudes = np.abs(scores.T, order="C")
    magnitudes.sort(axis=1)
    counts = (~np.isnan(magnitudes)).sum(axis=1)
    quartiles = magnitudes[np.arange(len(magnitudes)), 3 * (counts - 1).clip(min=0) // 4].astype(float)
    return np.array([np.where(counts < 2, np.nan, quartiles**2), np.where(counts < 2, 0, counts)])


def _divide_by_median(spreads: Spreads) -> SampleFloats:
    """Return the spreads as multiples of their median; 1 for a sample without scores."""
    has_scores = spreads[1] > 0
    if not has_scores.any():
        return np.ones(len(has_scores))
    return np.where(has_scores, spreads[0] / np.median(spreads[0, has_scores]), 1.0)


def _estimate_independent_features(scores: Values, spreads: SampleFloats) -> float:
    """Return the number of independent features that would give the observed mean squared cosine between samples."""
    samples = np.argsort(spreads, kind="stable")[:: ceil_div(len(spreads), PROBE_SAMPLES)]
    probe = np.nan_to_num(scores[:, samples]).astype(float)
    probe /= np.linalg.norm(probe, axis=0).clip(min=1e-30)
    cosines = (probe.T @ probe)[np.triu_indices(len(samples), 1)]
    return min(1 / max(float(np.mean(cosines**2)), 1e-12), len(scores))


def _compute_gaussian_limits(feature_counts: SampleFloats, sample_count: int) -> SampleFloats:
    """Return the relative spread that any sample of independent Gaussian features exceeds at `FALSE_POSITIVE_RATE`."""
    from scipy.special import chdtri

    degrees_of_freedom, inverse = np.unique(np.maximum(QUARTILE_EFFICIENCY * feature_counts, 1.0), return_inverse=True)
    return (chdtri(degrees_of_freedom, FALSE_POSITIVE_RATE / sample_count) / chdtri(degrees_of_freedom, 0.5))[inverse]
