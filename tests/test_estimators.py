import importlib
import sys
from typing import Any

import numpy as np
import pandas as pd
import pytest

import jaxpl
from tests.studies import assert_same_network, make_covariates, make_table

pytest.importorskip("sklearn")
from sklearn.base import clone  # noqa: E402
from sklearn.model_selection import GridSearchCV  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from sklearn.utils.estimator_checks import check_estimator  # noqa: E402


@pytest.mark.filterwarnings("ignore:the columns .* were cut", "ignore:Skipping check")
@pytest.mark.parametrize("name", ["GaussianNetwork", "IsingNetwork"])
def test_check_estimator(name: str) -> None:
    results = check_estimator(getattr(jaxpl, name)(), on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


def test_gaussian_attributes_and_score() -> None:
    data = make_table()
    model = jaxpl.GaussianNetwork(alpha=0).fit(data)
    precision = np.linalg.inv(data.cov(ddof=0))
    np.testing.assert_allclose(model.precision_, precision, atol=1e-3)
    np.testing.assert_allclose(model.location_, data.mean())
    assert list(model.network_.nodes["name"]) == list(data.columns)
    expected = jaxpl.gaussian_log_pseudolikelihood(precision, (data - data.mean()).to_numpy()) / len(data)
    assert model.score(data) == pytest.approx(float(expected), rel=1e-4)


def test_grid_search_in_a_pipeline_prefers_a_moderate_alpha() -> None:
    pipeline = make_pipeline(StandardScaler(), jaxpl.GaussianNetwork())
    search = GridSearchCV(pipeline, {"gaussiannetwork__alpha": [0.9, 0.07, 1e-4]}, cv=3).fit(make_table())
    assert search.best_params_ == {"gaussiannetwork__alpha": 0.07}


def test_grid_search_of_an_ising_network() -> None:
    search = GridSearchCV(jaxpl.IsingNetwork(), {"alpha": [0.9, 0.07, 1e-3]}, cv=3).fit(make_table("ising"))
    assert search.best_params_ == {"alpha": 0.07}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("binarize", ["median", 0.0, None])
def test_binary_columns_are_not_binarised(binarize: float | str | None) -> None:
    data = make_table("ising")
    model = jaxpl.IsingNetwork(0.05, binarize=binarize).fit(data + 1)
    assert_same_network(model.network_, jaxpl.fit(data, alpha=0.05))


def test_continuous_columns_are_binarised_on_request_or_with_warning() -> None:
    data = make_table().rank(pct=True)
    thresholded = jaxpl.IsingNetwork(0.05, binarize=0.3).fit(data)
    assert_same_network(thresholded.network_, jaxpl.fit(data > 0.3, alpha=0.05))
    with pytest.warns(UserWarning, match="'x1'.*medians"):
        default = jaxpl.IsingNetwork(0.05).fit(data)
    assert_same_network(default.network_, jaxpl.fit(data > 0.5, alpha=0.05))
    with pytest.raises(ValueError, match="'x1' has 200"):
        jaxpl.IsingNetwork(binarize=None).fit(data)


def test_missing_scikit_learn_error_names_extra(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    monkeypatch.delitem(sys.modules, "jaxpl.estimators", raising=False)
    with pytest.raises(ImportError, match=r"jaxpl\[sklearn\]"):
        importlib.import_module("jaxpl.estimators")


def test_text_columns_are_coded_as_binary() -> None:
    data = make_table("ising")
    labels = data.map({0: "no", 1: "yes"}.get)
    expected = jaxpl.fit(data, alpha=0.05)
    for table in (labels, labels.to_numpy(), labels.astype("category")):
        model = jaxpl.IsingNetwork(0.05).fit(table)
        assert_same_network(model.network_, expected)
        assert model.score(table) == pytest.approx(expected.score(data) / len(data), rel=1e-4)
    mixed = make_table().assign(x1=labels["x1"])
    model = jaxpl.GaussianNetwork(0.05).fit(mixed)
    assert model.location_[0] == pytest.approx(data["x1"].mean()) and np.isfinite(model.score(mixed))


def test_transform_and_named_covariates_are_passed_to_fit() -> None:
    logs = make_table()
    data = np.exp(logs).join(make_covariates(logs)).astype({"batch": str})
    options: dict[str, Any] = {"alpha": 0.08, "transform": "log", "covariates": ["age", "batch"]}
    model = clone(jaxpl.GaussianNetwork(**options)).fit(data)
    expected = jaxpl.fit(data, **options)
    np.testing.assert_allclose(model.precision_, expected.precision.toarray())
    np.testing.assert_allclose(model.location_, logs.mean())
    log_jacobian = -logs.iloc[:50].to_numpy().sum()
    assert model.score(data.iloc[:50]) == pytest.approx((expected.score(data.iloc[:50]) + log_jacobian) / 50)
    with pytest.raises(ValueError, match="names of columns"):
        jaxpl.GaussianNetwork(covariates=make_covariates(logs)).fit(logs)


def test_transform_is_searchable_in_pipeline() -> None:
    pipeline = make_pipeline(StandardScaler(), jaxpl.GaussianNetwork(0.08))
    search = GridSearchCV(pipeline, {"gaussiannetwork__transform": ["none", "rank"]}, cv=3).fit(make_table())
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


def score_held_out(estimator: Any, data: pd.DataFrame) -> float:
    return estimator.fit(data[:200]).score(data[200:])


def test_scores_are_comparable_across_transforms() -> None:
    latent = jaxpl.simulate(400, 12, graph="chain").data
    assert isinstance(latent, pd.DataFrame)
    gaussian, lognormal = (
        {name: score_held_out(jaxpl.GaussianNetwork(0.05, transform=name), data) for name in ("none", "log", "rank")}
        for data in (200 + 10 * latent, np.exp(latent))
    )
    assert max(gaussian.values()) - min(gaussian.values()) < 0.5
    assert lognormal["log"] > lognormal["rank"] > lognormal["none"] + 5


@pytest.mark.parametrize("transform", ["clr", "log_cpm", "pearson"])
def test_score_of_counts_uses_the_jacobian_of_the_residuals(transform: str) -> None:
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.poisson(100 * rng.lognormal(0, 0.5, (200, 1)) * rng.lognormal(0, 0.1, (200, 12))) * 1.0)
    model = jaxpl.GaussianNetwork(0.05, transform=transform).fit(data)
    depth = np.log(data.sum(axis=1))
    new = data[(depth - depth.mean()).abs() < 0.3]

    def compute_residuals(counts: pd.DataFrame) -> np.ndarray:
        return model.network_.predictor.encode_samples(counts).values.T - model.network_.predict(counts).to_numpy()

    derivatives = [(compute_residuals(new + 1e-4 * step) - compute_residuals(new)) @ step / 1e-4 for step in np.eye(12)]
    expected = model.network_.score(new) + np.log(np.abs(derivatives)).sum()
    assert model.score(new) == pytest.approx(expected / len(new), abs=0.01)


@pytest.mark.parametrize(("name", "family"), [("GaussianNetwork", "gaussian"), ("IsingNetwork", "ising")])
def test_dropping_features_lowers_the_score(name: str, family: str) -> None:
    data = jaxpl.simulate(400, 12, graph="chain", family=family).data
    estimator = getattr(jaxpl, name)
    assert score_held_out(estimator(0.05, top_variance=6), data) < score_held_out(estimator(0.05), data) - 0.2
    without_edges = [score_held_out(estimator(0.99, top_variance=count), data) for count in (6, None)]
    assert without_edges[0] == pytest.approx(without_edges[1], abs=1e-3)
