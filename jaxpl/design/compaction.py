"""Fewer rows for the solver: repeated binary samples become weights, and continuous samples a matrix square root."""

from dataclasses import replace

import numpy as np

from jaxpl.data.covariance import square_root
from jaxpl.design.array_source import ArraySource
from jaxpl.design.design import Design

PILOT_FEATURES = 64
MAX_DISTINCT_FRACTION = 0.95  # of the binary samples, beyond which merging them saves too little


def compact(design: Design) -> Design:
    """Return a design in memory with the same losses, and with fewer rows where those are cheap to compute."""
    if design.is_linear:
        if (z := design.source.compute_pseudo_samples(design.usable)) is None:
            return design
        row_count = z.shape[1]
        source = ArraySource(z, np.full(row_count, 1 / row_count))
        return replace(design, source=source, basis=np.zeros((len(design.basis), row_count)))
    if design.observed is not None:
        return design if design.nodes.discrete.any() else _merge_complete_rows(design, design.observed)
    if (design.nodes.levels == 2).all() and len(design.basis) == 1:
        return _merge_repeated_rows(design)
    return design


def _merge_repeated_rows(design: Design) -> Design:
    """Replace equal binary samples by one row with their total weight."""
    if len(_find_distinct_rows(design.z[:PILOT_FEATURES])[0]) > MAX_DISTINCT_FRACTION * len(design.weights):
        return design
    assert design.codes is not None
    rows, pattern = _find_distinct_rows(design.z)
    source = ArraySource(design.z.take(rows, 1), np.bincount(pattern, design.weights))
    return replace(design, source=source, codes=design.codes[:, rows], basis=design.basis[:, rows])


def _merge_complete_rows(design: Design, observed: np.ndarray) -> Design:
    """Replace the complete rows, which are in every node's loss, by the square root of their moments."""
    is_complete = observed.all(axis=0)
    is_used = np.append(design.usable, np.ones(len(design.basis), bool))
    if is_complete.sum() < max(4 * len(is_used), is_complete.size / 4):
        return design
    columns = np.vstack([design.z, design.basis])
    complete_weights = design.weights * is_complete
    moments = columns * (complete_weights / complete_weights.sum()) @ columns.T
    if (root := square_root(moments[np.ix_(is_used, is_used)])) is None:
        return design
    row_count = root.shape[1]
    merged = np.zeros((len(is_used), row_count))
    merged[is_used] = root
    incomplete = np.flatnonzero(~is_complete)
    z, basis = np.split(np.hstack([columns.take(incomplete, 1), merged]), [design.p])
    weights = np.append(design.weights[incomplete], np.full(row_count, complete_weights.sum() / row_count))
    observed = np.hstack([observed.take(incomplete, 1), np.ones((design.p, row_count), bool)])
    return replace(design, source=ArraySource(z, weights), basis=basis, observed=observed)


def _find_distinct_rows(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for binary features, the first row with each pattern and each row's pattern index."""
    patterns = np.packbits(np.ascontiguousarray((z > 0).T), axis=1)
    return np.unique(patterns.view(f"V{patterns.shape[1]}").ravel(), return_index=True, return_inverse=True)[1:]
