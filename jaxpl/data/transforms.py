"""Fitting and application of the logarithm and the count transforms. Missing values stay missing."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxpl.data.array_types import FeatureMask, Names, Terms, Values
from jaxpl.data.chunk_source import ChunkedArray, ChunkSource, build_zero_fill, read_feature
from jaxpl.data.depth import COUNT_TRANSFORMS, LOG_NORMALISED, Depths, compute_depth_terms
from jaxpl.data.depth_fit import Counts, estimate_mean_counts, find_smallest_positive, fit_depth_model, measure_depths
from jaxpl.data.features import OK, Layer
from jaxpl.data.kernels import Kernel
from jaxpl.data.raw_layer import RawLayer, select_extents, transform_in_place
from jaxpl.data.screening import screen_extents
from jaxpl.errors import InputError
from jaxpl.parallel import Extent, compute_extent
from jaxpl.runtime.arrays import AnyArray

MAX_PERCENT_TOTAL = 101  # samples with a smaller total hold proportions or percentages, not counts
SHIFTED_TRANSFORMS = ("log", "log_cpm", "clr")  # these take a logarithm


def fit_transform(layer: Layer, raw: RawLayer, is_discrete: FeatureMask) -> tuple[Layer, Depths | None]:
    """Return `layer` with the parameters of its transform, and under a count transform the samples' depths."""
    if layer.transform in ("none", "rank"):
        return layer, None
    is_transformed = ~is_discrete
    if layer.transform in COUNT_TRANSFORMS:
        is_transformed = _flag_counted_features(layer, raw, is_discrete)
    source = raw.source[is_transformed]
    extents = select_extents(raw.extents, is_transformed)
    require_nonnegative(source, extents, raw.columns.names[is_transformed], layer.transform, allow_zero=True)
    has_missing = bool((extents.observed < source.shape[1]).any())
    layer = replace(layer, shift=_choose_shift(source, extents, has_missing, layer.transform))
    if layer.transform not in COUNT_TRANSFORMS:
        return layer, None
    if layer.transform == LOG_NORMALISED:
        means = estimate_mean_counts(raw.positive_counts[is_transformed], extents.observed)
    else:
        means = raw.totals[is_transformed] / extents.observed
    counts = Counts(source, has_missing, layer.transform, layer.shift)
    depths = measure_depths(counts, means)
    return replace(layer, counted=is_transformed, depth=fit_depth_model(counts, means, depths)), depths


def transform_new_samples(layer: Layer, values: Values, names: Names, is_discrete: FeatureMask) -> Terms:
    """Apply a fitted transform to `values` in place, each sample independently. Return the depth terms."""
    no_terms = np.empty((0, values.shape[1]))
    if layer.transform in ("none", "rank"):
        return no_terms
    is_transformed = layer.flag_transformed(is_discrete)
    source = ChunkedArray(values)[is_transformed]
    extents = compute_extent(source.values)
    allow_zero = bool(layer.shift) or layer.transform not in SHIFTED_TRANSFORMS
    require_nonnegative(source, extents, names[is_transformed], layer.transform, allow_zero)
    if layer.transform == "log":
        transform_in_place(values, is_transformed, layer, None)
    elif layer.depth is None:
        values[is_transformed] = _transform_as_format_1(source.values, layer)
    else:
        depths = measure_new_depths(source.values, layer)
        transform_in_place(values, is_transformed, layer, depths)
        return compute_depth_terms(depths, layer.depth)
    return no_terms


def measure_new_depths(counts: Values, layer: Layer) -> Depths:
    """Return the depths of new samples, from their values of the features `layer.counted`."""
    assert layer.depth is not None
    has_missing = bool(np.isnan(counts).any())
    return measure_depths(Counts(ChunkedArray(counts), has_missing, layer.transform, layer.shift), layer.depth["means"])


def describe_transform(layer: Layer) -> list[str]:
    notes = []
    if layer.transform == "log_cpm":
        notes.append(f"Layer {layer.name!r} is in log counts per million, after adding {layer.shift:g} to each count.")
    elif layer.transform == "pearson":
        notes.append(f"Layer {layer.name!r} is in Pearson residuals, given each sample's total.")
    elif layer.transform == LOG_NORMALISED:
        notes.append(
            f"Layer {layer.name!r} was taken as log-normalised counts, in which a sample's smallest positive value "
            "gives its depth. To fit it unadjusted, pass transform='none' (--transform none)."
        )
    elif layer.shift:
        notes.append(f"Layer {layer.name!r} has zeros, so {layer.shift:g} was added before the logarithm.")
    if layer.depth_term_count:
        notes.append(
            f"Adjusted for the depth of layer {layer.name!r} ({layer.depth_term_count} of the degrees of freedom), and "
            "evened out the noise of its shallow and deep samples."
        )
    return notes


def require_nonnegative(source: ChunkSource, extents: Extent, names: Names, transform: str, allow_zero: bool) -> None:
    """Raise InputError for the first negative value, or unless `allow_zero` for the first that is not positive."""
    is_invalid = np.less if allow_zero else np.less_equal
    for feature in np.flatnonzero(is_invalid(extents.low, 0)).tolist():
        values = read_feature(source, feature)
        row = is_invalid(values, 0).argmax()
        raise InputError(
            f"transform={transform!r} cannot take {values[row]:g} (column {names[feature]!r}, row {row + 1}): "
            "if the data is already on a log scale, use 'none'"
        )


def _flag_counted_features(layer: Layer, raw: RawLayer, is_discrete: FeatureMask) -> FeatureMask:
    """Flag the numeric features that vary. A transformed constant feature would be a function of the depth."""
    is_numeric = ~is_discrete & ~pd.Index(raw.columns.names).isin(list(layer.levels))
    is_counted = is_numeric & (screen_extents(raw.extents, raw.source.shape[1]) == OK)
    if is_counted.sum() < 2:
        raise InputError(
            f"transform={layer.transform!r} needs at least 2 columns of counts that vary, and layer {layer.name!r} has "
            f"{is_counted.sum()}: name the transform by layer, or leave it out"
        )
    return is_counted


def _choose_shift(source: ChunkSource, extents: Extent, has_missing: bool, transform: str) -> float:
    """Return the pseudocount: 0.5 or 1 for counts, and otherwise half of the smallest positive value."""
    if transform not in SHIFTED_TRANSFORMS or (transform != "log_cpm" and not (extents.low == 0).any()):
        return 0.0
    chunks = source.evaluate(*build_zero_fill(has_missing), Kernel(_summarise_amounts))
    is_integer, smallest, totals = zip(*chunks, strict=True)
    if transform == "log_cpm" and (all(is_integer) or np.median(np.concatenate(totals)) > MAX_PERCENT_TOTAL):
        return 0.5
    return 1.0 if all(is_integer) else float(min(smallest) / 2)


def _summarise_amounts(values: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Return whether all values are integers, the smallest positive one, and each sample's total."""
    is_integer = (values == values.__array_namespace__().rint(values)).all()
    return is_integer, find_smallest_positive(values).min(), values.sum(axis=0)


def _transform_as_format_1(counts: Values, layer: Layer) -> Values:
    """Return the count transform of a result of format version 1, which has no depth model."""
    is_observed = ~np.isnan(counts)
    if layer.transform == "log_cpm":
        totals = np.nansum(counts, axis=0)
        if (empty_rows := np.flatnonzero((totals == 0) & is_observed.any(axis=0))).size:
            raise InputError(f"transform='log_cpm' needs counts in every sample, but row {empty_rows[0] + 1} has none")
        return np.log1p(1e6 * counts / np.where(totals > 0, totals, 1))
    logarithms = np.log(counts + layer.shift)
    return logarithms - np.nansum(logarithms, axis=0) / is_observed.sum(axis=0).clip(min=1)
