"""Single-cell counts for tests, simulated independently of jaxpl's simulator."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from jaxpl.data import stream, streamed_layers
from jaxpl.design import stream_moments, stream_source


def simulate_counts(n=2400, p=60, pairs=10, seed=0):
    """Poisson counts with varying depth. Genes 2k and 2k + 1 share a program, for k below `pairs`."""
    rng = np.random.default_rng(seed)
    rates = np.exp(rng.normal(-0.5, 0.4, (n, 1))) * np.exp(rng.normal(0, 0.4, p))
    rates[:, : 2 * pairs] *= rng.gamma(2.0, 0.5, (n, pairs)).repeat(2, axis=1)
    return pd.DataFrame(
        rng.poisson(rates).astype(np.float32), [f"cell{i}" for i in range(n)], [f"g{j}" for j in range(p)]
    )


def get_true_pairs(pairs=10):
    return {(f"g{2 * k}", f"g{2 * k + 1}") for k in range(pairs)}


def make_anndata(table, **extra_fields):
    obs = pd.DataFrame({"batch": pd.Categorical(np.arange(len(table)) % 3).rename_categories(list("abc"))}, table.index)
    var = pd.DataFrame({"chosen": np.arange(table.shape[1]) < 40}, table.columns)
    return pytest.importorskip("anndata").AnnData(sparse.csr_matrix(table.to_numpy()), obs, var, **extra_fields)


def force_streaming(monkeypatch, chunk_row_count=700):
    """Make tables of any size stream, in chunks of `chunk_row_count` samples."""
    monkeypatch.setattr(streamed_layers, "MIN_STREAMED_CELLS", 0)
    monkeypatch.setattr(streamed_layers, "MIN_STREAMED_SAMPLES", 0)
    monkeypatch.setattr(stream, "HOST_CHUNK_CELLS", 2**14)
    monkeypatch.setattr(stream_moments, "CHUNK_SAMPLES", (chunk_row_count,) * 2)
    monkeypatch.setattr(stream_source, "TILE_CELLS", 2**11)


def get_edge_pairs(result):
    return set(zip(result.edges["source"], result.edges["target"], strict=True))


def assert_same_edges(first, second, column="weight", atol=2e-3):
    assert get_edge_pairs(first) == get_edge_pairs(second)
    first_values, second_values = (
        result.edges.set_index(["source", "target"])[column].sort_index() for result in (first, second)
    )
    np.testing.assert_allclose(first_values, second_values, atol=atol)
