"""Every route through the solver ends at a point that an independent float64 check accepts."""

import numpy as np
import pandas as pd
import pytest

import jaxpl
from tests.oracles import compute_kkt_violations
from tests.studies import (
    MODELS,
    assert_certified,
    make_covariates,
    make_pair_weights,
    make_table,
    mask_at_random,
    read_real_table,
    split_layers,
)

WORKING_SETS = [
    ("gaussian", "or", 60, 420),
    ("gaussian", "or", 300, 200),
    ("gaussian", "symmetric", 60, 420),
    ("gaussian", "concord", 60, 420),
    ("ising", "and", 150, 420),
    ("mixed", "symmetric", 150, 420),
]


@pytest.mark.parametrize(("family", "coupling"), MODELS)
def test_small_fits_are_certified(family, coupling):
    data = make_table(family)
    net = jaxpl.fit(data, alpha=0.08, coupling=coupling)
    assert len(net.edges) >= 8
    assert_certified(net, data)
    np.testing.assert_allclose(net.nodes["kkt"], compute_kkt_violations(net, data), atol=3e-5)


@pytest.mark.parametrize(("family", "coupling"), MODELS)
def test_small_fits_with_weights_and_covariates(family, coupling):
    data = make_table(family)
    options = {
        "covariates": make_covariates(data),
        "penalty_weights": [
            {("a", "b"): 0.5, ("b", "b"): np.inf},
            make_pair_weights(("x1", "x5", 0), ("x2", "x3", np.inf), ("x8", "x9", 0.3)),
        ],
    }
    net = jaxpl.fit(split_layers(data), alpha=0.08, coupling=coupling, **options)
    assert_certified(net, split_layers(data), **options)
    assert net.adjacency[0, 4] != 0
    assert net.adjacency[1, 2] == 0


@pytest.mark.parametrize(("family", "coupling"), MODELS)
def test_the_oracle_rejects_wrong_answers(family, coupling):
    data = make_table(family)
    net = jaxpl.fit(data, alpha=0.08, coupling=coupling)
    assert compute_kkt_violations(net, data, {("data", "data"): 1.02}).max() > 1e-3
    np.testing.assert_allclose(
        compute_kkt_violations(net, data, nodes=[7, 2]), compute_kkt_violations(net, data)[[7, 2]], atol=1e-12
    )
    net.coefficients.data[:] *= 1.03
    assert compute_kkt_violations(net, data).max() > 1e-3


@pytest.mark.parametrize(("family", "coupling", "n", "p"), WORKING_SETS)
def test_working_set_fits_are_certified(family, coupling, n, p):
    data = make_table(family, n, p, graph="hub")
    for net in jaxpl.fit_path(data, np.array([4, 3, 2.2]) / n**0.5, coupling=coupling):
        assert_certified(net, data)
    assert len(net.edges) > p / 2


@pytest.mark.parametrize(("family", "coupling", "n", "p"), WORKING_SETS)
def test_working_sets_with_weights_and_covariates(family, coupling, n, p):
    data = make_table(family, n, p)
    layers = split_layers(data, 70)
    pairs = make_pair_weights(("x1", "x50", 0), ("x80", "x81", np.inf), ("x5", "x6", 0.2), ("x90", "x190", 0.01))
    options = {
        "covariates": make_covariates(data),
        "penalty_weights": [{("a", "b"): 0.8, ("a", "a"): np.inf}, pairs],
    }
    net = jaxpl.fit(layers, alpha=2.5 / n**0.5, coupling=coupling, **options)
    assert_certified(net, layers, **options)
    assert net.adjacency[0, 49] != 0
    assert set(net.adjacency[:70, :70].tocoo().row) <= {0, 4, 5, 49}


@pytest.mark.parametrize(("family", "coupling", "n", "p"), WORKING_SETS[::2])
def test_working_sets_with_missing_values(family, coupling, n, p):
    data = make_table(family, n, p)
    options = {"alpha": 3 / n**0.5, "coupling": coupling, "penalty_weights": make_pair_weights(("x2", "x3", np.inf))}
    full, net = jaxpl.fit(data, **options), jaxpl.fit(mask_at_random(data, 0.05), **options)
    assert net.converged
    assert net.adjacency[1, 2] == 0
    assert np.corrcoef(full.adjacency.toarray().ravel(), net.adjacency.toarray().ravel())[0, 1] > 0.85


@pytest.mark.parametrize(("family", "coupling"), [("gaussian", "or"), ("mixed", "symmetric")])
def test_float64_reaches_a_tight_tolerance(family, coupling):
    data = make_table(family)
    assert_certified(jaxpl.fit(data, alpha=0.05, coupling=coupling, dtype="float64", tol=1e-10), data)


def test_an_unreachable_tolerance_is_not_called_converged():
    with pytest.warns(jaxpl.ConvergenceWarning, match="did not converge"):
        net = jaxpl.fit(make_table(), alpha=0.05, tol=1e-12)
    assert not net.converged
    assert "not converged" in set(net.nodes["status"])
    assert "NOT CONVERGED" in net.summary()


@pytest.mark.parametrize("coupling", ["or", "symmetric", "concord"])
def test_ten_samples_of_many_features_at_a_tiny_alpha(coupling):
    data = make_table(n=10, p=120)
    net = jaxpl.fit(data, alpha=0.01 if coupling == "or" else 0.1, coupling=coupling)
    assert_certified(net, data)
    assert net.edges["weight"].abs().max() <= 1


@pytest.mark.parametrize("coupling", ["and", "symmetric"])
def test_rare_items(coupling):
    rng = np.random.default_rng(0)
    data = (rng.random((1000, 12)) < 0.005) | ((rng.random((1000, 1)) < 0.01) & (rng.random((1000, 12)) < 0.5))
    assert_certified(jaxpl.fit(data.astype(int), alpha=0.02, coupling=coupling), data)


@pytest.mark.parametrize("coupling", ["or", "symmetric"])
def test_three_real_layers_adjusted_for_subtype(shared, coupling):
    layers = {name: read_real_table(shared, f"breast_tcga_{name}") for name in ("mrna", "mirna", "protein")}
    ids = layers["protein"].dropna().index
    layers = {name: layer.loc[ids] for name, layer in layers.items()}
    options = {
        "covariates": pd.read_csv(shared / "data/breast_tcga_samples.csv", index_col=0).loc[ids, ["subtype"]],
        "penalty_weights": {("mrna", "protein"): 0.7, ("mrna", "mirna"): 0.7},
    }
    assert_certified(jaxpl.fit(layers, alpha=0.45, coupling=coupling, **options), layers, **options)


@pytest.mark.parametrize("coupling", ["and", "symmetric"])
def test_real_mutations_adjusted_for_their_count(shared, coupling):
    mutations = read_real_table(shared, "hnsc_mutations")
    data, load = mutations.iloc[:, :300], np.log1p(mutations.sum(axis=1)).to_frame("load")
    assert_certified(jaxpl.fit(data, alpha=0.15, coupling=coupling, covariates=load), data, covariates=load)


@pytest.mark.parametrize("coupling", ["and", "symmetric"])
@pytest.mark.parametrize("seed", range(3))
def test_tall_binary_tables_with_rare_and_copied_items(coupling, seed):
    rng = np.random.default_rng(seed)
    latent = rng.standard_normal((4000, 24)) + seed * rng.standard_normal((4000, 1))
    cuts = np.quantile(latent, rng.choice([0.5, 0.5, 0.8, 0.99], 24), axis=0).diagonal()
    data = pd.DataFrame(latent > cuts).astype(float)
    data[3], data[5] = data[2], 1 - data[4]
    for net in jaxpl.fit_path(data, [0.2, 0.01, 0.001], coupling=coupling):
        assert_certified(net, data)


def test_default_rule_reports_an_unconverged_candidate_lasso():
    with pytest.warns(jaxpl.ConvergenceWarning):
        network = jaxpl.fit(make_table(), tol=1e-12)
    assert any("proposes the candidates did not meet tol" in note for note in network.run["notes"])
