import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import jaxpl
from jaxpl.analysis.centrality_stability import compute_cs_coefficients
from jaxpl.data.preparation import prepare_dataset
from jaxpl.fitting.resampler import Resampler
from jaxpl.options import Options
from jaxpl.resampling import runner
from tests.studies import N, P, get_edge_weights, make_table, mask_at_random, read_real_table, split_layers


@pytest.mark.parametrize(
    ("family", "missing_fraction", "options"),
    [
        ("ising", 0, {}),
        ("gaussian", 0, {}),
        ("gaussian", 0, {"edges": 9}),
        ("mixed", 0, {"alpha": 0.05, "coupling": "symmetric"}),
        ("gaussian", 0.1, {"alpha": 0.05}),
    ],
)
def test_intervals_match_separate_fits(family, missing_fraction, options):
    data = mask_at_random(make_table(family), missing_fraction)
    result = jaxpl.bootstrap(data, resamples=6, **options)
    resampler = Resampler.from_dataset(prepare_dataset(data, Options()), 0, "rows")
    fits = np.array(
        [jaxpl.fit(data.iloc[resampler.draw_bootstrap(i)], **options).adjacency.toarray() for i in range(6)]
    )
    assert len(result.edges) == P * (P - 1) // 2
    resampled_weights = fits[:, *(data.columns.get_indexer(result.edges[end]) for end in ("source", "target"))]
    # Of six values, R's type 6 takes the least and the greatest.
    np.testing.assert_allclose(
        result.edges[["lower", "upper"]].T, [resampled_weights.min(axis=0), resampled_weights.max(axis=0)], atol=1e-3
    )
    influence = fits.sum(axis=1)
    differences = result.differences("expected_influence")
    np.testing.assert_allclose(result.nodes["expected_influence_upper"], influence.max(axis=0), atol=3e-3)
    np.testing.assert_allclose(
        differences["lower"][: P - 1], (influence[:, :1] - influence[:, 1:]).min(axis=0), atol=5e-3
    )
    assert np.abs(result.edges["frequency"] - (resampled_weights != 0).mean(axis=0)).sum() < 0.2
    assert "not tests" in result.summary()


def test_unpenalised_intervals_cover():
    covered = []
    strengths = []
    for seed in range(12):
        simulation = jaxpl.simulate(N, P, seed=seed)
        result = jaxpl.bootstrap(simulation.data, alpha=0, resamples=256, seed=seed)
        truth = get_edge_weights(simulation.edges)
        edges = result.edges
        nodes = result.nodes
        strength = [sum(abs(weight) for edge, weight in truth.items() if name in edge) for name in nodes["name"]]
        strengths.append((nodes["strength_lower"] <= strength) & (strength <= nodes["strength_upper"]))
        true = np.array([truth.get(edge, 0) for edge in get_edge_weights(edges)])
        covered.append((edges["lower"] <= true) & (true <= edges["upper"]))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025) and np.mean(strengths) >= 0.85


def test_centralities_equal_qgraph(shared):
    nodes = jaxpl.bootstrap(read_real_table(shared, "adhd").drop(columns="group"), resamples=2).nodes
    expected = pd.read_csv(shared / "reference/qgraph_adhd_centrality.csv")
    columns = ["strength", "expected_influence"]
    np.testing.assert_allclose(4 * nodes[columns], expected[columns], atol=0.02)  # qgraph had log odds


def test_expected_influence_keeps_signs():
    result = jaxpl.bootstrap(make_table(), alpha=0.05, resamples=6)
    adjacency = result.network.adjacency.toarray()
    assert adjacency.min() < 0
    np.testing.assert_allclose(result.nodes["expected_influence"], adjacency.sum(axis=1), atol=1e-6)


def test_cs_coefficient_separates_signal_from_noise():
    signal, noise = (
        jaxpl.bootstrap(make_table(graph=graph), alpha=0.1, resamples=100).cs_coefficient()
        for graph in ("hub", "empty")
    )
    assert signal["strength"] >= 0.5 and noise["strength"] <= 0.25


def test_cs_coefficient_requires_more_than_95_percent():
    correlations = pd.DataFrame({"dropped": [0.1] * 20 + [0.2] * 20, "strength": [0.9] * 39 + [np.nan]})
    assert compute_cs_coefficients(correlations) == {"strength": 0.1}


def test_differences_and_bridge_strength_round_trip(tmp_path):
    result = jaxpl.bootstrap(split_layers(make_table(graph="hub")), alpha=0.1, resamples=100, out=tmp_path)
    loaded = jaxpl.load(tmp_path)
    hub = result.nodes["name"][result.nodes["strength"].idxmax()]
    for statistic in ("strength", "edge"):
        assert_frame_equal(loaded.differences(statistic), result.differences(statistic))
    differences = result.differences()
    assert (
        differences["differs"][(differences["first"] == hub) | (differences["second"] == hub)].all()
        and differences["differs"].mean() < 0.4
    )
    assert (
        loaded.cs_coefficient("layer") == result.cs_coefficient() and result.cs_coefficient()["bridge_strength"] > 0.3
    )
    singleton_coefficients = loaded.cs_coefficient(range(P))  # every edge is then a bridge
    assert singleton_coefficients["bridge_strength"] == singleton_coefficients["strength"]


def test_wide_data_error_recommends_stability_selection():
    with pytest.raises(ValueError, match="stability selection"):
        jaxpl.bootstrap(make_table(n=10, p=120))


def test_empty_resamples_are_reported():
    result = jaxpl.bootstrap(make_table(), alpha=1.0, resamples=6)
    assert not result.edges[["weight", "lower", "upper", "frequency"]].to_numpy().any()
    assert np.isnan(list(result.cs_coefficient().values())).all() and result.case_dropping["strength"].isna().all()
    assert "strength undefined" in result.summary() and "6 of 6 fits on resamples had no edges" in result.summary()
    assert result.differences("edge").empty


@pytest.mark.parametrize(
    "options", [{}, {"coupling": "symmetric"}, {"edges": 2}, {"family": "gaussian"}, {"select": "cv"}]
)
def test_tiny_sparse_binary_table_gives_finite_intervals(options):
    result = jaxpl.bootstrap((np.random.default_rng(0).random((11, 8)) < 0.2) * 1, resamples=4, **options)
    assert np.isfinite(result.edges[["weight", "lower", "upper"]].to_numpy()).all()
    assert result.nodes["left_out"].sum() > 0 and "Left out" in result.summary()


def test_unconverged_resamples_are_counted():
    with pytest.warns(jaxpl.ConvergenceWarning):
        result = jaxpl.bootstrap(make_table(), alpha=0.05, resamples=6, tol=1e-12)
    assert result.run["unconverged_fits"] == 6 and not result.converged


def test_result_is_independent_of_batch_size(monkeypatch):
    together = jaxpl.bootstrap(make_table("ising"), resamples=6)
    monkeypatch.setattr(runner, "MAX_BATCH_SIZE", 1)
    assert_frame_equal(jaxpl.bootstrap(make_table("ising"), resamples=6).edges, together.edges, atol=1e-3)


def test_interrupted_run_resumes(tmp_path, monkeypatch):
    data = make_table()
    calls = []
    record = runner._record

    def interrupt_eighth_call(*arguments):
        calls.append(None)
        if len(calls) == 8:
            raise KeyboardInterrupt
        return record(*arguments)

    monkeypatch.setattr(runner, "MAX_BATCH_SIZE", 6)
    expected = jaxpl.bootstrap(data, alpha=0.1, resamples=18)
    monkeypatch.setattr(runner, "_record", interrupt_eighth_call)
    with pytest.raises(KeyboardInterrupt):
        jaxpl.bootstrap(data, alpha=0.1, resamples=18, out=tmp_path)
    for other, alpha in ((data, 0.2), (make_table(seed=1), 0.1)):
        with pytest.raises(ValueError, match="other data or options"):
            jaxpl.bootstrap(other, alpha=alpha, resamples=18, out=tmp_path)
    assert_frame_equal(jaxpl.bootstrap(data, alpha=0.1, resamples=18, out=tmp_path).edges, expected.edges)


def test_bootstrap_round_trips_through_pickle():
    result = jaxpl.bootstrap(make_table("gaussian"), resamples=4, alpha=0.2)
    copy = pickle.loads(pickle.dumps(result))
    assert_frame_equal(copy.edges, result.edges)
    assert copy.cs_coefficient() == result.cs_coefficient()
