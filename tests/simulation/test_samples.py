import numpy as np
import pytest

from jaxpl.simulation import graphs
from jaxpl.simulation.draws import build_inverse_root


@pytest.mark.parametrize("strength", [1e-6, 0.3, 0.9, 0.97])
@pytest.mark.parametrize("name", ["random", "hub", "empty"])
def test_polynomial_matches_the_eigendecomposition(name, strength):
    rng = np.random.default_rng(0)
    weights = graphs.draw_weights(graphs.GRAPHS[name](100, 6, rng), 100, strength, rng)
    values, vectors = np.linalg.eigh(np.eye(100) - weights.toarray())
    root = build_inverse_root(weights, strength)(np.eye(100, dtype=np.float32))
    assert np.linalg.norm(root - vectors / np.sqrt(values) @ vectors.T, 2) < 1e-4
