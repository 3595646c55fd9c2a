"""Detection of features that are equal up to a shift and a factor, which includes complementary binary features."""

import numpy as np

from jaxpl.data.array_types import FeatureMask, IndexPairs, Names, Values
from jaxpl.parallel import map_rows

PROBE_SAMPLES = 256  # enough to distinguish most features
MAX_LISTED_PAIRS = 10


def find_duplicates(values: Values) -> IndexPairs:
    """Return the pairs of duplicate rows. A tall table is first screened on a subset of its samples."""
    sample_count = values.shape[1]
    if sample_count <= 4 * PROBE_SAMPLES:
        return _find_equal_signatures(values)
    candidates = np.unique(_find_equal_signatures(values[:, :: sample_count // PROBE_SAMPLES]))
    return candidates[_find_equal_signatures(values[candidates])] if len(candidates) else np.empty((0, 2), int)


def describe_duplicates(pairs: IndexPairs, names: Names, is_discrete: FeatureMask) -> list[str]:
    """Return a note that lists `pairs`, or no note if there are none."""
    if not len(pairs):
        return []
    listed = ", ".join(f"{names[first]!r} = {names[second]!r}" for first, second in pairs[:MAX_LISTED_PAIRS])
    remainder = f" and {len(pairs) - MAX_LISTED_PAIRS:,} more" if len(pairs) > MAX_LISTED_PAIRS else ""
    kind = "copies or complements" if is_discrete[pairs].any() else "up to scale"
    return [
        f"Duplicate features ({kind}): {listed}{remainder}. All were kept; only the penalty bounds their edge, "
        "and they share their other edges arbitrarily."
    ]


def _find_equal_signatures(values: Values) -> IndexPairs:
    """Return the pairs of rows with equal ratios of random contrasts, which are invariant to shifts and factors."""
    contrasts = np.random.default_rng(0).standard_normal((3, values.shape[1]))
    contrasts -= contrasts.mean(axis=1, keepdims=True)

    def apply_contrasts(rows: Values) -> np.ndarray:
        shifted = rows - rows[:, :1]
        if np.isnan(shifted.min()):
            shifted = np.nan_to_num(rows - np.fmin.reduce(rows, axis=1, keepdims=True))
        return np.asarray(np.einsum("pn,cn->cp", shifted, contrasts))

    signatures = map_rows(apply_contrasts, values)
    signatures /= np.copysign(np.linalg.norm(signatures, axis=0).clip(min=1e-300), signatures[0])
    order = np.argsort(signatures[0])
    equals_next = np.abs(np.diff(signatures[:, order])).max(axis=0) < 1e-7
    return np.sort([order[:-1][equals_next], order[1:][equals_next]], axis=0).T
