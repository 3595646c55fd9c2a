"""Rejection of tables whose features scale with the sample's total, or sum to a constant.

A general factor also makes ratings rise together, so a table must first have the range of counts: no ceiling,
and large values, many features, or the sampling noise of counts.
"""

import numpy as np

from jaxpl.data.array_types import FeatureFloats, Values
from jaxpl.errors import InputError
from jaxpl.parallel import Extent, ceil_div

MAX_LOG_VALUE = 30  # no logarithm of a count or an intensity exceeds this
MIN_LARGE_MEAN = 6  # above the means of ratings and of counts of symptoms
MIN_WIDE_FEATURES = 60
MIN_INTEGER_FEATURES = 8  # fewer features may all correlate for real
MIN_FRACTIONAL_FEATURES = 12
MIN_PANEL_FEATURES = 4  # of low counts
MIN_PANEL_DISPERSION = 0.82  # of deep samples, relative to a multinomial and to shallow samples
MIN_PANEL_CORRELATION = 0.03  # that three quarters of their pairs exceed
PROBE_FEATURES = 300
PROBE_SAMPLES = 2000


def reject_raw_counts(layer_name: str, values: Values, extents: Extent) -> None:
    """Raise InputError, with the transform to pass, for counts or proportions. `values` may be a subsample."""
    nonnegative = np.flatnonzero((extents.low >= 0) & (extents.high > extents.low))
    if len(nonnegative) < max(3, len(values) / 2):
        return
    probe = values[:, :: ceil_div(values.shape[1], PROBE_SAMPLES)]
    maxima = extents.high[nonnegative]
    if _has_constant_total(probe, maxima):
        raise InputError(
            f"layer {layer_name!r} looks like proportions or normalised raw counts: every sample has the same total, "
            "which alone makes false edges. Name a transform: --transform clr (transform='clr'), or 'none' to fit it "
            "as it is"
        )
    nonbinary = nonnegative[maxima > 2]
    rows = nonbinary[:: max(len(nonbinary) // PROBE_FEATURES, 1)]
    if len(rows) >= MIN_INTEGER_FEATURES and _is_proportional_to_total(probe[rows], int((maxima > 1).sum())):
        raise InputError(
            f"layer {layer_name!r} looks like raw counts: its features scale with the sample's total, which alone "
            "makes false edges. Name a transform: --transform pearson (transform='pearson') for sparse counts such as "
            "single cells, 'log_cpm' for bulk counts, 'clr' for compositions and intensities, or 'none' to fit it as "
            "it is"
        )
    rows = rows[extents.low[rows] <= 2]
    if len(nonbinary) < MIN_WIDE_FEATURES and 2 * len(rows) >= len(nonnegative) and _is_count_panel(probe[rows]):
        raise InputError(
            f"layer {layer_name!r} looks like a small panel of raw counts: all its features rise with the sample's "
            "total, which alone makes edges. If that total is sequencing depth or exposure, pass --transform pearson "
            "(transform='pearson'). If it is part of what you study, as in counts of symptoms, pass --transform none "
            "(transform='none')"
        )


def _is_count_panel(values: Values) -> bool:
    """Return whether `values` are unbounded counts of which nearly all pairs correlate positively."""
    if len(values) < MIN_PANEL_FEATURES:
        return False
    values = values[~(values % 1 > 0).any(axis=1) & (np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1))]
    if len(values) < MIN_PANEL_FEATURES:
        return False
    maxima = np.nanmax(values, axis=1, keepdims=True)
    # The top of a rating scale recurs, in each item or over the items. The largest count seldom does.
    if np.median((values == maxima).sum(axis=1)) > 3 or (maxima == maxima.max()).sum() > max(0.7 * len(values), 3):
        return False
    means = np.nanmean(values, axis=1, keepdims=True)
    values = np.where(np.isnan(values), means, values)
    totals = values.sum(axis=0)
    shares = means / means.sum()
    # Given their total, counts vary at least as a multinomial does, and no less so in deep samples than in shallow
    # ones. Ratings with a general factor vary less, or by an amount that does not grow with the total.
    dispersion = (values - shares * totals)[:, totals > 0] ** 2 / (shares * (1 - shares) * totals[totals > 0])
    shallow, deep = np.array_split(dispersion.mean(axis=0)[np.argsort(totals[totals > 0], kind="stable")], 2)
    if not len(deep) or deep.mean() < MIN_PANEL_DISPERSION * max(shallow.mean(), 1):
        return False
    correlations = np.corrcoef(values)[np.triu_indices(len(values), 1)]
    return bool(np.quantile(correlations, 0.25) > max(MIN_PANEL_CORRELATION, values.shape[1] ** -0.5))


def _has_constant_total(values: Values, maxima: FeatureFloats) -> bool:
    totals = values.sum(axis=0)
    is_complete = ~np.isnan(totals)
    if is_complete.sum() < 3 or (maxima == maxima[0]).all():  # indicators and rankings
        return False
    mean = totals[is_complete].mean()
    deviation = totals[is_complete].std()
    # Quantile normalisation also equalises the totals of logarithms, but not to 1 or 100.
    is_proportion = any(0.9 * unit < mean < 1.01 * unit for unit in (1, 100))
    if deviation > 0.05 * mean or not (is_proportion or maxima.max() > MAX_LOG_VALUE):
        return False
    return bool(deviation < 0.25 * np.sqrt(values[:, is_complete].var(axis=1).sum()))


def _is_proportional_to_total(values: Values, layer_feature_count: int) -> bool:
    """Return whether one factor multiplies all `values`, which are a subset of `layer_feature_count` features."""
    maxima = np.fmax.reduce(values, axis=1)
    means = np.nansum(values, axis=1) / (~np.isnan(values)).sum(axis=1).clip(min=1)
    is_large = np.mean((maxima > MAX_LOG_VALUE) & (means > MIN_LARGE_MEAN)) >= 0.25
    is_integer = not (values % 1 > 0).any()
    is_wide = layer_feature_count >= MIN_WIDE_FEATURES and (is_integer or np.mean(maxima > MAX_LOG_VALUE) >= 0.03)
    if not (is_wide or is_large) or (not is_integer and len(values) < MIN_FRACTIONAL_FEATURES):
        return False
    values = values[maxima > np.fmin.reduce(values, axis=1)]
    feature_count = len(values)
    if feature_count < MIN_INTEGER_FEATURES or _has_ceiling(values):
        return False
    relative = np.nan_to_num(values / np.nanmean(values, axis=1, keepdims=True) - 1)
    variance = relative.var(axis=1)
    is_skewed = np.median((relative**3).mean(axis=1) / variance**1.5) > 0.3
    # The mean covariance of two features is the variance of a factor that multiplies them all.
    factor_variance = (relative.sum(axis=0).var() - variance.sum()) / (feature_count * (feature_count - 1))
    if is_wide:
        has_strong_factor = feature_count * factor_variance > variance.mean() / 2
    else:
        correlations = np.corrcoef(np.log(relative + 1.1))[np.triu_indices(feature_count, 1)]
        has_strong_factor = np.median(correlations) > max(0.1, values.shape[1] ** -0.5)
    if is_wide and is_integer:
        return bool(has_strong_factor and factor_variance > 0.05**2 and (is_large or is_skewed))
    return bool(has_strong_factor and factor_variance > 0.15**2 and is_skewed)


def _has_ceiling(values: Values) -> bool:
    """Return whether the features have the upper bound of a scale: many samples reach it, or the features share it."""
    maxima = np.nanmax(values, axis=1)
    are_sliders = 65 <= np.median(maxima) <= np.quantile(maxima, 0.9) <= 100 and np.median(np.nanmin(values, 1)) < 1
    distinct_maxima, feature_counts = np.unique(maxima, return_counts=True)
    return bool(
        np.median((values == maxima[:, None]).sum(axis=1)) >= 3
        or len(distinct_maxima) < 5
        or feature_counts[distinct_maxima > MAX_LOG_VALUE].max(initial=0) >= len(values) / 4
        or are_sliders
    )
