"""Detection of log(1 + count / size factor), which is what `X` holds after scanpy's or Seurat's normalisation.

Without the logarithm, a sample's values are integer multiples of one unit per sample.
"""

import numpy as np

from jaxpl.data.array_types import (
    FeatureMask,
    Names,
    Values,
)
from jaxpl.data.raw_counts import MAX_LOG_VALUE
from jaxpl.errors import InputError, format_names
from jaxpl.parallel import Extent, ceil_div

PROBE_FEATURES = 2000
PROBE_SAMPLES = 400
MIN_INFORMATIVE_SAMPLES = 10
LOG_BASES = (np.e, 2, 10)
RATIO_TOLERANCE = 0.06  # accepts values that were rounded to 2 decimals
MAX_RATIO = 4


def flag_log_normalised(
    layer_name: str, values: Values, names: Names, extents: Extent, is_numeric: FeatureMask
) -> FeatureMask:
    """Return a mask of the log-normalised features among `is_numeric`; all False if the layer holds none.

    `values` may be a subset of the samples. Raises InputError if other measurements share the layer, because they
    would be adjusted as counts.
    """
    is_binary = (extents.high - extents.low == 1) & (extents.low % 1 == 0)
    is_measured = is_numeric & ~is_binary & (extents.high > extents.low)
    is_in_range = (extents.low >= 0) & (extents.high <= MAX_LOG_VALUE)
    has_zeros = is_measured & is_in_range & (extents.low == 0)
    if not _has_integer_ratios(values, has_zeros):
        return np.zeros(len(values), bool)
    is_other_scale = is_measured & ~is_in_range
    if not is_other_scale.any() and not _has_integer_ratios(values, is_measured):
        is_other_scale = is_measured & ~has_zeros
    if is_other_scale.any():
        raise InputError(
            f"layer {layer_name!r} looks like log-normalised counts, whose depth makes false edges, but "
            f"{format_names(names[is_other_scale])} are on another scale: "
            "pass those as covariates or as a separate layer, or pass "
            "transform='none' (--transform none) to fit the layer unadjusted"
        )
    return is_measured


def _has_integer_ratios(values: Values, is_candidate: FeatureMask) -> bool:
    """Return whether most samples' two smallest positive values are the logarithms of 1 and of 2 to 4 units."""
    features = np.flatnonzero(is_candidate)
    if len(features) < 2:
        return False
    probe = values[features[:: ceil_div(len(features), PROBE_FEATURES)], :: ceil_div(values.shape[1], PROBE_SAMPLES)]
    smallest = probe.min(axis=0, where=probe > 0, initial=np.inf)
    second = probe.min(axis=0, where=probe > smallest * (1 + 1e-5), initial=np.inf)
    is_informative = np.isfinite(second)
    smallest = smallest[is_informative]
    second = second[is_informative]
    # Ratings and values with one decimal have integer ratios by coincidence.
    if len(smallest) < MIN_INFORMATIVE_SAMPLES or np.isclose(smallest, smallest.round(1)).mean() > 0.5:
        return False
    for scale in np.log(LOG_BASES):
        ratio = np.expm1(scale * second) / np.expm1(scale * smallest).clip(min=1e-100)
        is_integer = np.abs(ratio - ratio.round().clip(2, MAX_RATIO)) < RATIO_TOLERANCE
        if is_integer.mean() > 0.5:
            # One unit for most samples means that no size factor was applied.
            return 2 * np.unique(smallest[is_integer], return_counts=True)[1].max() < is_integer.sum()
    return False
