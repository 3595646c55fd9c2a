"""Principal components of a correlation matrix, whether of features or of residuals, in memory or streamed."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxpl.design.source import CorrelationOperator

MAX_GRAM_SIZE = 1024  # beyond this, Lanczos iterations cost less than forming and factorising a Gram matrix
POWER_ITERATIONS = 5


class Components(NamedTuple):
    variances: Float[np.ndarray, " count"]  # in decreasing order
    directions: Float[np.ndarray, "count size"]  # of unit norm


def compute_principal_components(correlations: CorrelationOperator, count: int, tolerance: float = 1e-6) -> Components:
    """Return the `count` largest eigenvalues of `correlations`, to a relative `tolerance`, and their eigenvectors."""
    from scipy.linalg import eigh
    from scipy.sparse.linalg import LinearOperator, eigsh

    size = correlations.size
    root = correlations.get_root()
    if root is None or not count <= min(root.shape) <= MAX_GRAM_SIZE:
        operator = LinearOperator((size, size), correlations.multiply, dtype=float)
        start = np.random.default_rng(0).standard_normal(size)
        variances, vectors = eigsh(operator, count, which="LA", v0=start, tol=tolerance)
    else:
        is_wide = size > root.shape[1]
        gram = root.T @ root if is_wide else root @ root.T
        variances, vectors = eigh(gram, subset_by_index=(len(gram) - count, len(gram) - 1))
        vectors = root @ vectors if is_wide else vectors
    directions = vectors.T[::-1]
    return Components(variances[::-1], directions / np.linalg.norm(directions, axis=1, keepdims=True).clip(min=1e-300))


def estimate_largest_eigenvalue(correlations: CorrelationOperator) -> float:
    """Return a lower bound from a few power iterations. It is accurate where one component dominates."""
    vector = np.random.default_rng(0).standard_normal(correlations.size)
    for _ in range(POWER_ITERATIONS):
        vector = correlations.multiply(vector / np.linalg.norm(vector).clip(min=1e-30))
    return float(np.linalg.norm(vector))
