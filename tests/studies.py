"""Data and assertions that many tests share. Every new shape compiles, so most tests use N x P."""

import numpy as np
import pandas as pd

import jaxpl
from tests.oracles import compute_kkt_violations

N = 200
P = 12
COUPLINGS = ("and", "or", "symmetric", "concord")
MODELS = [
    *(("gaussian", coupling) for coupling in COUPLINGS),
    *((family, coupling) for family in ("ising", "mixed") for coupling in ("and", "symmetric")),
]


def make_table(family="gaussian", n=N, p=P, seed=0, graph="chain"):
    """Simulate a table whose continuous columns have unequal means and scales."""
    data = jaxpl.simulate(n, p, graph=graph, family=family, seed=seed).data.astype(float)
    continuous = data.nunique().to_numpy() > 2
    rng = np.random.default_rng(seed)
    scale = rng.uniform(0.5, 3, p)
    shift = rng.normal(0, 2, p)
    return data * np.where(continuous, scale, 1) + continuous * shift


def split_layers(data, first_layer_width=None):
    first_layer_width = first_layer_width or data.shape[1] // 2
    return {"a": data.iloc[:, :first_layer_width], "b": data.iloc[:, first_layer_width:]}


def make_covariates(data, seed=0):
    rng = np.random.default_rng(seed)
    age = 50 + 5 * (data.iloc[:, 0] - data.iloc[:, -1] + 2 * rng.normal(size=len(data)))
    return pd.DataFrame({"age": age, "batch": rng.integers(1, 4, len(data))}, data.index)


def make_pair_weights(*rows):
    return pd.DataFrame(rows, columns=["source", "target", "penalty_weight"])


def mask_at_random(data, fraction, seed=0):
    return data.mask(np.random.default_rng(seed).random(data.shape) < fraction)


def shuffle_columns(data, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).permuted(data.to_numpy(), axis=0), data.index, data.columns)


def read_real_table(shared, name):
    return pd.read_csv(shared / "data" / f"{name}.csv.gz", index_col=0, dtype={"id": str})


def get_edge_weights(edges, column="weight"):
    """Return a column of an edge table, keyed by unordered pair."""
    return dict(zip(map(frozenset, zip(edges["source"], edges["target"], strict=True)), edges[column], strict=True))


def make_pair(*names):
    return frozenset(names)


def assert_same_network(first, second, atol=1e-3):
    np.testing.assert_allclose(first.adjacency.toarray(), second.adjacency.toarray(), atol=atol)


def assert_certified(network, data, **options):
    assert network.converged
    assert compute_kkt_violations(network, data, **options).max() <= 2 * network.run["options"]["tol"]
