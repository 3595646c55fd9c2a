"""Tables, refits, scores and diagnostics."""

from typing import Any, Literal

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxpl
from tests.oracles import compute_kkt_violations
from tests.studies import MODELS, N, P, get_edge_weights, make_covariates, make_pair_weights, make_table

type Coupling = Literal["and", "or", "symmetric", "concord"]


@pytest.mark.parametrize(("coupling", "rule"), [("and", np.logical_and), ("or", np.logical_or)])
def test_tables_agree_with_the_coefficients(coupling: Coupling, rule: np.ufunc) -> None:
    network = jaxpl.fit(make_table(), alpha=0.04, coupling=coupling)
    slopes = network.coefficients.toarray()
    sd = np.sqrt(network.nodes["residual_variance"].to_numpy())
    directed = slopes * sd / sd[:, None]
    present = rule(slopes, slopes.T)
    np.testing.assert_allclose(network.adjacency.toarray(), present * (directed + directed.T) / 2, atol=1e-7)
    np.testing.assert_allclose(network.precision.toarray() * np.outer(sd, sd), np.eye(P) - network.adjacency, atol=1e-6)
    assert list(network.nodes["degree"]) == list(present.sum(axis=1))
    assert network.edges["weight"].abs().is_monotonic_decreasing and len(network.edges) == present.sum() / 2
    source, target = (pd.Index(network.nodes["name"]).get_indexer(network.edges[end]) for end in ("source", "target"))
    np.testing.assert_allclose(network.edges["weight_from_source"], directed[source, target], atol=1e-7)
    one_sided = ((slopes != 0) != (slopes.T != 0)).sum() / 2
    disagreements = network.diagnostics().disagreements
    assert disagreements is not None and disagreements["one_end_only"].sum() == one_sided > 0


@pytest.mark.parametrize(("family", "coupling"), MODELS)
def test_refit_is_the_unpenalised_optimum_on_the_same_edges(family: str, coupling: Coupling) -> None:
    data = make_table(family)
    network = jaxpl.fit(data, alpha=0.1, coupling=coupling, covariates=make_covariates(data))
    refitted = network.refit()
    assert refitted.converged and get_edge_weights(refitted.edges).keys() == get_edge_weights(network.edges).keys()
    support = [{("data", "data"): np.inf}, make_pair_weights(*((*edge, 0) for edge in get_edge_weights(network.edges)))]
    assert compute_kkt_violations(refitted, data, support, make_covariates(data)).max() <= 2e-4
    assert "shrunk" in network.summary() and "shrunk" not in refitted.summary()


@pytest.mark.parametrize(("family", "coupling", "n"), [("gaussian", "or", 60), ("gaussian", "symmetric", 60)])
def test_wide_refit(family: str, coupling: Coupling, n: int) -> None:
    data = make_table(family, n, 420)
    network = jaxpl.fit(data, alpha=0.35, coupling=coupling)
    support = [{("data", "data"): np.inf}, make_pair_weights(*((*edge, 0) for edge in get_edge_weights(network.edges)))]
    assert compute_kkt_violations(network.refit(), data, support).max() <= 2e-4


@pytest.mark.parametrize(("family", "coupling"), MODELS)
def test_scores_and_predictions_of_new_samples(family: str, coupling: Coupling) -> None:
    data = make_table(family)
    network = jaxpl.fit(data, alpha=0.08, coupling=coupling)
    new = data.iloc[:7, ::-1].set_axis(list("abcdefg"))
    x = new[data.columns].to_numpy()
    binary = (network.nodes["family"] == "ising").to_numpy()
    eta = x @ network.coefficients.toarray().T + network.nodes["intercept"].to_numpy()
    means = np.where(binary, special.expit(eta), eta)
    normal = stats.norm.logpdf(x, means, np.sqrt(network.nodes["residual_variance"].to_numpy()))
    scores = np.where(binary, stats.bernoulli.logpmf(x, means), normal)
    np.testing.assert_allclose(network.predict(new), means, atol=1e-5)
    np.testing.assert_allclose(network.score(new, per_node=True), scores.sum(axis=0), rtol=1e-5)
    assert network.score(new.head(1)) == pytest.approx(scores[0].sum(), rel=1e-5)


def test_predictions_use_the_covariates() -> None:
    data = make_table("mixed")
    covariates = make_covariates(data)
    network = jaxpl.fit(data, alpha=0.08, covariates=covariates)
    residual = data - network.predict(data, covariates.iloc[::-1])
    np.testing.assert_allclose(residual.groupby(covariates["batch"]).mean(), 0, atol=1e-3)
    with pytest.raises(ValueError, match="'age', 'batch'"):
        network.predict(data)
    with pytest.raises(ValueError, match="did not see"):
        network.predict(data, covariates.assign(batch=7))


def test_new_samples_that_do_not_fit_are_refused() -> None:
    data = make_table("mixed")
    network = jaxpl.fit(data, alpha=0.08)
    with pytest.raises(ValueError, match="lack the columns 'x2'"):
        network.score(data.drop(columns="x2"))
    with pytest.raises(ValueError, match="'x12' has the value '2'"):
        network.score(data.assign(x12=data["x12"] + 1))


def test_residual_diagnostics() -> None:
    data = make_table("mixed")
    data["x1"] = np.exp(stats.zscore(data["x1"]))
    data.iloc[4, 1:6] += 9 * data.iloc[:, 1:6].std().to_numpy() * [1, -1, 1, -1, 1]
    network = jaxpl.fit(data, alpha=0.08)
    actual = network.diagnostics()
    residual = data - network.predict(data)
    np.testing.assert_allclose(actual.nodes["predictability"], 1 - residual.var() / data.var(), atol=1e-4)
    np.testing.assert_allclose(actual.nodes["skew"][:6], stats.skew(residual)[:6], atol=1e-4)
    np.testing.assert_allclose(actual.nodes["excess_kurtosis"][:6], stats.kurtosis(residual)[:6], atol=1e-3)
    assert actual.nodes["calibration_error"][6:].between(0, 0.15).all()
    assert actual.outlying_samples["sample"][0] == "s5"
    assert "skewed residuals: 'x1'" in repr(actual) and actual.positive_definite is None


@pytest.mark.parametrize(("n", "p", "alpha"), [(N, P, 0.08), (60, 420, 0.35), (10, 120, 0.01)])
def test_smallest_eigenvalue(n: int, p: int, alpha: float) -> None:
    network = jaxpl.fit(make_table(n=n, p=p), alpha=alpha)
    least = np.linalg.eigvalsh(np.eye(p) - network.adjacency.toarray())[0]
    assert network.diagnostics().smallest_eigenvalue == pytest.approx(least, abs=1e-4)
    assert ("is not positive definite" in repr(network.diagnostics())) == (least < 0)


@pytest.mark.parametrize("coupling", ["or", "symmetric"])
def test_sensitivity_equals_separate_fits(coupling: Coupling) -> None:
    data = np.exp(make_table() / 3)
    actual = jaxpl.fit(data, alpha=0.06, coupling=coupling).diagnostics(sensitivity=True).sensitivity
    perturbations: dict[str, dict[str, Any]] = {
        "larger_alpha": {"alpha": 0.075},
        "ranks": {"alpha": 0.06, "transform": "rank"},
    }
    for column, options in perturbations.items():
        others = get_edge_weights(jaxpl.fit(data, coupling=coupling, **options).edges)
        survives = get_edge_weights(actual, column)
        assert survives == {edge: edge in others for edge in survives}
        assert not all(survives.values())
