"""Adjustment for covariates."""

import numpy as np
import pandas as pd
import pytest

import jaxpl
from tests.studies import N, P, assert_certified, assert_same_network, make_covariates, make_table


@pytest.mark.parametrize("coupling", ["or", "symmetric"])
@pytest.mark.parametrize("binary", [False, True])
def test_adjustment_removes_batch_edges(binary, coupling):
    rng = np.random.default_rng(0)
    batch = rng.integers(1, 4, N)
    data = rng.normal(size=(N, P)) + np.array([0, -0.8, 1.0, -0.6])[batch, None]  # not linear in the code
    data = data > 0 if binary else data
    assert len(jaxpl.fit(data, coupling=coupling).edges) >= 15
    assert len(jaxpl.fit(data, coupling=coupling, covariates=pd.DataFrame({"batch": batch})).edges) <= 2


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_ebic_can_select_the_empty_graph_with_covariates(missing_fraction):
    edge_count = 0
    for rng in map(np.random.default_rng, range(4)):
        batch = rng.integers(1, 4, N)
        data = rng.normal(size=(N, P)) + np.array([0, -0.8, 1.0, -0.6])[batch, None] > 0
        data = np.where(rng.random((N, P)) < missing_fraction, np.nan, data)
        edge_count += len(jaxpl.fit(data, coupling="or", covariates=pd.DataFrame({"batch": batch})).edges)
    assert edge_count <= 4


def test_true_edges_survive_a_large_batch_effect():
    study = jaxpl.simulate(N, P, graph="chain", batch_effect=0.7)
    assert study.score(jaxpl.fit(study.data, covariates=study.covariates).edges).f1 > 0.9


def test_fit_is_invariant_to_covariate_order_units_and_collinearity():
    data = make_table("mixed")
    covariates = make_covariates(data)
    extended = covariates.assign(
        age=1e9 + 1e6 * covariates["age"], site=covariates["batch"].map({1: "u", 2: "v", 3: "v"}), one=1.5
    )
    network = jaxpl.fit(data, alpha=0.08, covariates=extended.iloc[::-1])
    assert_same_network(network, jaxpl.fit(data, alpha=0.08, covariates=covariates))
    assert "3 degrees of freedom" in network.summary() and "collinear" in network.summary()


def test_degrees_of_freedom_raise_the_default_penalty():
    rng = np.random.default_rng(0)
    noise, covariates = rng.normal(size=(60, 420)), rng.normal(size=(60, 30))
    assert len(jaxpl.fit(noise, covariates=covariates).edges) <= 420 / 50 + 2


def test_features_determined_by_covariates_get_a_status():
    data = make_table("mixed")
    covariates = make_covariates(data)
    data = data.assign(x1=2 * covariates["age"], x12=covariates["age"] > 50)
    network = jaxpl.fit(data, alpha=0.08, covariates=covariates)
    assert list(network.nodes["status"][[0, 11]]) == ["explained by covariates", "separated by covariates"]
    assert_certified(network, data, covariates=covariates)


def test_invalid_covariates_are_rejected():
    data = make_table()
    with pytest.raises(ValueError, match="no row for the samples 's1'"):
        jaxpl.fit(data, covariates=make_covariates(data).iloc[1:])
    with pytest.raises(ValueError, match="degrees of freedom.*'patient'"):
        jaxpl.fit(data, covariates=pd.DataFrame({"patient": data.index}, data.index))


@pytest.mark.parametrize(("family", "coupling"), [("ising", "and"), ("mixed", "symmetric")])
def test_covariate_level_of_one_sample_excludes_no_node(family, coupling):
    data, options = make_table(family), {"alpha": 0.08, "coupling": coupling}
    covariates = make_covariates(data)
    expected = jaxpl.fit(data.iloc[1:], covariates=covariates.iloc[1:], **options)
    for modified in (
        covariates.assign(age=covariates["age"].mask(np.arange(N) == 0)),
        covariates.assign(batch=[7, *covariates["batch"][1:]]),
    ):
        network = jaxpl.fit(data, covariates=modified, **options)
        assert set(network.nodes["status"]) == {"converged"} and network.refit().converged
        assert_same_network(network, expected, atol=5e-3)
        assert "left out of its regression only" in network.summary()


def test_binary_feature_absent_from_one_batch_is_fitted_on_the_others():
    linear_model = pytest.importorskip("sklearn.linear_model")
    data = make_table("ising")
    batch = make_covariates(data)["batch"]
    data["x12"] *= batch != 2
    network = jaxpl.fit(data, alpha=0, covariates=batch, tol=1e-5)
    other_batches = data.assign(third=batch == 3)[batch != 2]
    expected = linear_model.LogisticRegression(C=1e12, tol=1e-9, max_iter=999).fit(
        other_batches.drop(columns="x12"), other_batches["x12"]
    )
    np.testing.assert_allclose(network.coefficients.toarray()[11, :11], expected.coef_[0, :11], atol=2e-3)
