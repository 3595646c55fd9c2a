"""Detection of features that cannot be nodes. Each gets a status that gives the reason."""

from typing import Any

import numpy as np

from jaxpl.data.array_types import FeatureMask, Names, Values
from jaxpl.data.features import OK
from jaxpl.errors import InputError, format_names
from jaxpl.parallel import Extent, compute_extent, map_row_chunks
from jaxpl.runtime.arrays import AnyArray

CONSTANT = "constant"
SINGLE_CASE = "single case"
SEEN_ONCE = "seen once"
NEARLY_EMPTY = "nearly empty"
OUT_OF_RANGE = "out of range"
BELOW_TOP_VARIANCE = "below top_variance"
EXPLAINED = "explained by covariates"
SEPARATED = "separated by covariates"
LINEAR_COMBINATION = "linear combination"
UNBOUNDED = "no minimum"
REASONS = {
    CONSTANT: "constant",
    SINGLE_CASE: "having a single case of any state but one",
    SEEN_ONCE: "counted in a single sample",
    NEARLY_EMPTY: "nearly empty (seen in under 10 samples and under half of them, or in under 5%)",
    OUT_OF_RANGE: "out of range (they span under 1e-100 or over 1e100: rescale them)",
    BELOW_TOP_VARIANCE: "below top_variance",
    EXPLAINED: "fully explained by the covariates",
    SEPARATED: "separated by the covariates (they give its state in every sample)",
}
SYMMETRY_PROBE_FEATURES = 200


def screen_extents(extents: Extent, sample_count: int) -> Names:
    """Return each feature's status, as far as its range and its number of observed values determine it."""
    low, high, observed = extents
    status = np.full(len(low), OK, dtype=object)
    status[(high - low < 1e-100) | (high - low > 1e100)] = OUT_OF_RANGE
    status[high - low <= 4 * np.spacing(np.abs(high))] = CONSTANT
    status[observed < max(min(3, sample_count), min(10, sample_count / 2), sample_count / 20)] = NEARLY_EMPTY
    return status


def screen_features(values: Any, is_discrete: FeatureMask, extents: Extent | None = None) -> Names:
    """Return each feature's status. `values` may be a Stream if `extents` is given and no feature `is_discrete`."""
    low, high, observed = extents = extents or compute_extent(values)
    status = screen_extents(extents, values.shape[1])
    if is_discrete.any():
        counts = map_row_chunks(lambda rows: count_extreme_values(values[rows], low[rows], high[rows]), values.shape)
        status[is_discrete & (status == OK) & (observed - np.hstack(counts).max(axis=0) < 2)] = SINGLE_CASE
    return status


def count_extreme_values(values: AnyArray, low: AnyArray, high: AnyArray) -> AnyArray:
    """Return how often each feature equals `low` and `high`, as (2, features)."""
    counts = [(values == extreme[:, None]).sum(axis=1) for extreme in (low, high)]
    return values.__array_namespace__().stack(counts)


def describe_exclusions(names: Names, status: Names) -> list[str]:
    """Return one note per reason, with the features that it excludes."""
    excluded = {reason: names[status == key] for key, reason in REASONS.items()}
    return [f"Set aside as {reason}: {format_names(listed, 10)}." for reason, listed in excluded.items() if len(listed)]


def reject_symmetric_table(values: Values) -> None:
    """Raise InputError for a covariance or correlation matrix that was passed as samples."""
    if values.shape[0] != values.shape[1] or not (np.diagonal(values) > 0).all():
        return
    triangle = np.triu_indices(min(len(values), SYMMETRY_PROBE_FEATURES), 1)
    upper = values[triangle]
    lower = values.T[triangle]
    if np.isnan(upper).all() or np.isnan(lower).all() or np.allclose(upper, lower, rtol=1e-5, atol=0):
        raise InputError(
            "the data is square and symmetric, so it looks like a correlation or covariance matrix, not samples: "
            "pass jaxpl.Covariance(matrix, n=...), or --covariance N, with the number of samples behind it"
        )
