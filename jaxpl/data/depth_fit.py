"""Estimation of the samples' depths and of a `DepthModel`, in three or four passes over the counts."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from jaxpl.data.array_types import FeatureFloats, FeatureIntegers, Terms
from jaxpl.data.chunk_source import (
    ChunkSource,
    build_zero_fill,
    concatenate_chunks,
    flag_observed,
    sum_chunks,
    sum_features,
)
from jaxpl.data.depth import (
    LOG_NORMALISED,
    DepthModel,
    Depths,
    build_count_kernels,
    compute_depth_weights,
    compute_uncentred_terms,
    take_logarithm,
)
from jaxpl.data.kernels import Kernel, apply_kernels, multiply_like, subtract_centres, sum_moments
from jaxpl.data.stream import choose_spaced_indices
from jaxpl.errors import InputError
from jaxpl.runtime.arrays import AnyArray

MIN_SAMPLES_BY_DEGREE = (5, 15, 25, 200, 500)  # each power of log depth costs a degree of freedom
MIN_LOG_DEPTH_RANGE = 1e-3
FEATURES_PER_BAND = 50  # features of similar abundance, whose variance has the same dependence on depth
MAX_BANDS = 8
VARIANCE_FIT_STEPS = 12
MIN_HETEROSCEDASTICITY = 0.05  # the variance of the samples' log variance at which false edges start to appear
MAX_EXPONENT = 700  # a larger one overflows float64
CENTRING_SAMPLES = 16

type BandValues = Float[np.ndarray, "bands samples"]


@dataclass(frozen=True)
class Counts:
    """The features that contribute to the samples' totals, before their `transform`."""

    source: ChunkSource
    has_missing: bool
    transform: str
    shift: float

    def sum_observed_weights(self, weights: np.ndarray) -> np.ndarray:
        """Return, per sample, the sum of `weights` (..., features) over its observed features."""
        if self.has_missing:
            return sum_features(self.source, weights, Kernel(flag_observed))
        return np.broadcast_to(weights.sum(axis=-1)[..., None], (*weights.shape[:-1], self.source.shape[1]))


def measure_depths(counts: Counts, means: FeatureFloats) -> Depths:
    """Return each sample's total, extrapolated from its observed features, and for "clr" its mean logarithm."""
    zero_fill = build_zero_fill(counts.has_missing)
    weights = compute_depth_weights(means)
    expected_sums = counts.sum_observed_weights(weights * means)
    if counts.transform == LOG_NORMALISED:
        # The smallest positive value is a count of 1. Another base of the logarithm gives a monotone function of this.
        smallest = concatenate_chunks(counts.source, Kernel(find_smallest_positive))
        size_factors = np.where(np.isinf(smallest), 0.0, 1 / np.expm1(smallest.clip(max=MAX_EXPONENT)))
        return Depths(np.where(expected_sums > 0, size_factors, np.nan), None)
    weighted_sums = sum_features(counts.source, weights, *zero_fill)
    totals = means.sum() * weighted_sums / np.where(expected_sums > 0, expected_sums, np.nan)
    if counts.transform == "clr":
        ones = np.ones(len(means))
        log_sums = sum_features(counts.source, ones, Kernel(take_logarithm, (float(counts.shift),)), *zero_fill)
        return Depths(totals, log_sums / counts.sum_observed_weights(ones).clip(min=1))
    if (empty_rows := np.flatnonzero(totals == 0)).size:
        raise InputError(
            f"transform={counts.transform!r} needs counts in every sample, but row {empty_rows[0] + 1} has none: "
            "remove it"
        )
    return Depths(totals, None)


def estimate_mean_counts(positive_counts: FeatureIntegers, observed_counts: FeatureIntegers) -> FeatureFloats:
    """Return the Poisson means at which `positive_counts` of `observed_counts` values are expected to be positive."""
    return -np.log1p(-positive_counts.clip(min=1) / (observed_counts + 1))


def fit_depth_model(counts: Counts, means: FeatureFloats, depths: Depths) -> DepthModel:
    """Return the model of `counts`, whose features must all vary. It has no terms if no correction is needed."""
    if not (has_values := ~np.isnan(depths.total)).all():
        counts = replace(counts, source=counts.source[:, np.flatnonzero(has_values)])
        depths = depths.take(has_values)
    sample_count = len(depths.total)
    empty = np.empty(0)
    uncorrected = DepthModel(
        means=means, clip=sample_count**0.5, limits=np.zeros(2), degree=0, centre=empty, drift=empty, noise=empty
    )
    max_degree = int(np.searchsorted(MIN_SAMPLES_BY_DEGREE, sample_count, "right"))
    if not max_degree:
        return uncorrected
    log_depths = np.log(depths.total[depths.total > 0])
    model = uncorrected.copy()
    model["limits"] = log_depths.min() + np.array([0, max(np.ptp(log_depths), MIN_LOG_DEPTH_RANGE)])
    model["degree"] = max_degree if np.ptp(log_depths) > MIN_LOG_DEPTH_RANGE else 0
    terms = compute_uncentred_terms(depths, model)
    model["centre"] = terms.mean(axis=1)
    basis = np.vstack([np.ones(sample_count), terms - model["centre"][:, None]])
    bands = _assign_abundance_bands(means)
    kernels = build_count_kernels(counts.transform, counts.shift, uncorrected, depths, slice(None))
    model["drift"], mean_squares = _fit_drift(counts, kernels, basis, bands)
    slopes, heteroscedasticity = _fit_log_variance(mean_squares, basis[: model["degree"] + 1])
    model["noise"] = slopes[bands]
    can_drift = counts.shift or counts.transform == LOG_NORMALISED  # the drift is caused by a pseudocount
    return uncorrected if heteroscedasticity < MIN_HETEROSCEDASTICITY and not can_drift else model


def _assign_abundance_bands(means: FeatureFloats) -> FeatureIntegers:
    band_count = int(np.clip(len(means) // FEATURES_PER_BAND, 1, MAX_BANDS))
    boundaries = np.quantile(means, np.arange(1, band_count) / band_count)
    return np.unique(np.searchsorted(boundaries, means), return_inverse=True)[1]


def _fit_drift(
    counts: Counts, transform: list[Kernel], basis: Terms, bands: FeatureIntegers
) -> tuple[Float[np.ndarray, "features terms"], BandValues]:
    """Return each feature's regression on `basis`, and the mean squared standardised residual by band and sample."""
    source = counts.source
    zero_fill = build_zero_fill(counts.has_missing)
    pseudoinverse = np.linalg.pinv(basis)
    centres = _estimate_centres(counts, transform)
    moments = sum_chunks(
        source,
        *transform,
        Kernel(subtract_centres, (centres,)),
        *zero_fill,
        Kernel(sum_moments, (), (pseudoinverse.T,)),
    )
    drift = moments[:, :-1]
    residual_sums = moments[:, -1] - np.einsum("pk,pk->p", drift @ (basis @ basis.T), drift)
    drift[:, :1] += centres
    squared_residuals = [*transform, Kernel(_square_residuals, (drift,), (basis,)), *zero_fill]
    if counts.has_missing:  # the moments include the residuals of the imputed means
        residual_sums = sum_chunks(source, *squared_residuals, Kernel(_sum_samples))
    variance = (residual_sums / basis.shape[1]).clip(min=1e-12)
    membership = (bands == np.arange(bands.max() + 1)[:, None]).astype(float)
    square_sums = sum_features(source, membership / variance, *squared_residuals)
    observed_counts = counts.sum_observed_weights(membership)
    leverage = np.einsum("nk,kn->n", pseudoinverse, basis)
    mean_squares = square_sums / observed_counts.clip(min=1) / (1 - leverage).clip(min=0.05)
    return drift, np.where(observed_counts > 0, mean_squares, 1.0)


def _estimate_centres(counts: Counts, transform: list[Kernel]) -> Float[np.ndarray, "features 1"]:
    """Return values near the transformed means, for sums without cancellation; exact if they impute missing values."""
    source = counts.source
    if counts.has_missing:
        sums = sum_chunks(source, *transform, *build_zero_fill(True), Kernel(_sum_samples))
        return (sums / sum_chunks(source, Kernel(flag_observed), Kernel(_sum_samples)))[:, None]
    samples = choose_spaced_indices(source.shape[1], CENTRING_SAMPLES)
    probe_kernels = [
        kernel._replace(by_sample=tuple(part[..., samples] for part in kernel.by_sample)) for kernel in transform
    ]
    return apply_kernels(probe_kernels, source[:, samples].read_all().copy()).mean(axis=1, keepdims=True)


def _fit_log_variance(mean_squares: BandValues, basis: Terms) -> tuple[Float[np.ndarray, "bands degree"], float]:
    """Return each band's slopes from a gamma regression, and the variance that they explain beyond chance."""
    pseudoinverse = np.linalg.pinv(basis)
    slopes = np.zeros((len(mean_squares), len(basis)))
    for _ in range(VARIANCE_FIT_STEPS):
        working_residuals = mean_squares * np.exp(-slopes @ basis) - 1
        step = working_residuals @ pseudoinverse
        slopes += step / np.abs(step @ basis).max(axis=1, keepdims=True).clip(min=1)
    null_variance = working_residuals.var() * (len(basis) - 1) / basis.shape[1]
    return slopes[:, 1:], float(np.var(slopes[:, 1:] @ basis[1:]) - null_variance)


def find_smallest_positive(values: AnyArray) -> AnyArray:
    """Return each sample's smallest positive value; infinity if it has none."""
    xp = values.__array_namespace__()
    return xp.where(values > 0, values, xp.inf).min(axis=0)


def _sum_samples(values: AnyArray) -> AnyArray:
    return values.sum(axis=1)


def _square_residuals(values: AnyArray, slopes: AnyArray, basis: AnyArray) -> AnyArray:
    values -= multiply_like(values, slopes, basis)
    values *= values
    return values
