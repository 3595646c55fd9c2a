"""The default rule bounds its false discoveries under outliers, hubs, related samples and missing values."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import jaxpl
from benchmarks import hard_cases as hard
from jaxpl.data.outlier_weights import compute_layer_weights
from jaxpl.fitting import imputation
from tests.studies import (
    COUPLINGS,
    N,
    assert_certified,
    assert_same_network,
    get_edge_weights,
    make_covariates,
    make_pair_weights,
    make_table,
    split_layers,
)


def draw_cases(simulate_case, count=1):
    return [simulate_case(np.random.default_rng(500 + seed)) for seed in range(count)]


@pytest.mark.parametrize(
    ("simulate_case", "coupling", "min_recall"),
    [
        (hard.simulate_questionnaire, "or", 0.8),
        (hard.simulate_mediators, "or", 0.9),
        (hard.simulate_mediators, "symmetric", 0.9),
        (hard.simulate_pathways, "or", 0.92),
        (partial(hard.simulate_operons, p=400), "or", 0.98),
        (hard.simulate_driven, "or", 0.98),
        (partial(hard.simulate_driven, n=200, p=500, drivers=5, second=0.4), "or", 0.9),
        (hard.simulate_driven_items, None, 0.95),
        (hard.simulate_heavy_tails, "or", 0.75),
        (hard.simulate_one_sample_times_8, "or", 0.75),
        (hard.simulate_one_sample_999, "or", 0.75),
        (hard.simulate_repeated_measures, "or", 0.5),
        (partial(hard.simulate_binary_diaries, subjects=150), "and", 0.9),
        (partial(hard.simulate_strong_chain, missing_fraction=0.4), "or", 0.95),
        (hard.simulate_beside_log_normal, "symmetric", 0.7),
    ],
)
def test_default_rule_bounds_false_discovery_rate(simulate_case, coupling, min_recall):
    edge_counts = [
        case.count_edges(jaxpl.fit(case.data, coupling=coupling, **case.options).edges)
        for case in draw_cases(simulate_case)
    ]
    true, false, total = np.sum(edge_counts, axis=0)
    assert false <= 0.12 * (true + false) and true >= min_recall * total


@pytest.mark.parametrize("hidden", [0.0, 0.005])
def test_confounded_pairs_are_reported(hidden):
    (case,) = draw_cases(partial(hard.simulate_operons, p=400, hidden=hidden), 1)
    assert ("correlate in large groups" in jaxpl.fit(case.data).summary()) == (hidden > 0)


def test_selection_is_invariant_to_row_and_column_order():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 6)) @ rng.normal(size=(6, 300)) + 0.3 * rng.normal(size=(200, 300)))
    first, second = (
        get_edge_weights(jaxpl.fit(table).edges) for table in (data, data.iloc[::-1, rng.permutation(300)])
    )
    assert len(first.keys() ^ second.keys()) <= 0.005 * len(first)


def test_binary_hubs_switch_default_rule_in_resamples_and_groups():
    (case,) = draw_cases(partial(hard.simulate_driven_items, n=400, p=40, drivers=1), 1)
    network = jaxpl.fit(case.data)
    explicit = jaxpl.fit(case.data, select="ebic")
    assert (network.run["selection"]["rule"], network.run["coupling"]) == (
        "noise",
        "or",
    ) and "select='ebic'" in network.summary()
    assert_same_network(explicit, jaxpl.fit(case.data, gamma=0.25))
    assert case.count_edges(explicit.edges)[0] < case.count_edges(network.edges)[0] == 39
    assert jaxpl.bootstrap(case.data, resamples=8).edges.query("source == '0'")["frequency"].mean() > 0.9
    halves = jaxpl.compare(case.data, np.arange(400) % 2, permutations=19)
    assert {group.run["coupling"] for group in halves.networks.values()} == {"or"} and halves.tests[
        "p_value"
    ].min() > 0.05


def test_stability_selection_excludes_pairs_of_hub_targets():
    cases = draw_cases(partial(hard.simulate_driven, n=200, p=300, drivers=3, second=0.5), 2)
    true, false, total = sum(case.count_edges(jaxpl.stability_selection(case.data, pfer=3).edges) for case in cases)
    assert false <= 2 * 3 and true > 0.25 * total


@pytest.mark.parametrize(("family", "coupling"), [*(("gaussian", name) for name in COUPLINGS), ("mixed", "or")])
def test_outlier_sample_is_reported_and_fit_is_certified(family, coupling, tmp_path):
    data = make_table(family)
    contaminated = data.copy()
    continuous = data.columns[data.nunique() > 2]
    contaminated.loc["s8", continuous] += 40 * np.random.default_rng(0).normal(size=len(continuous))
    options = {"covariates": make_covariates(data)}
    network, clean = (jaxpl.fit(table, coupling=coupling, **options) for table in (contaminated, data))
    assert list(network.sample_weights.index) == ["s8"] and "'s8' (" in network.summary() and clean.sample_weights.empty
    assert len(get_edge_weights(network.edges).keys() ^ get_edge_weights(clean.edges).keys()) <= 2
    assert_certified(network, contaminated, **options)
    network.save(tmp_path)
    pd.testing.assert_series_equal(jaxpl.load(tmp_path).sample_weights, network.sample_weights)


def test_explicit_alpha_uses_equal_sample_weights():
    data = make_table()
    data.iloc[7] *= 8
    network = jaxpl.fit(data, alpha=0.2)
    assert network.sample_weights.empty
    assert_certified(network, data)


@pytest.mark.parametrize("p", [3, 24, 300])
def test_correlated_skewed_and_sparse_features_give_no_outliers(p):
    outlier_count = 0
    for rng in draw_cases(lambda rng: rng, 5):
        noise = rng.normal(size=(p, 500))
        for values in (noise, noise + rng.normal(size=500), np.exp(2 * noise), noise * (rng.random(noise.shape) < 0.2)):
            outlier_count += np.count_nonzero(compute_layer_weights(values, np.zeros(p, int)) < 1)
    assert outlier_count <= 0.002 * 20 * 500


@pytest.mark.parametrize("coupling", ["or", "symmetric"])
def test_covariance_gives_the_edges_of_its_samples(coupling):
    data = make_table(graph="random")
    network = jaxpl.fit(jaxpl.Covariance(data.cov(), N), coupling=coupling)
    assert_same_network(network, jaxpl.fit(data, coupling=coupling), atol=0.02)


@pytest.mark.parametrize(
    "low_weights", [{("a", "b"): 0.5}, make_pair_weights(*((f"x{i}", f"x{i + 200}", 0.1) for i in range(1, 200)))]
)
def test_low_penalty_weights_keep_null_edge_budget(low_weights):
    network = jaxpl.fit(split_layers(make_table(n=60, p=420, graph="empty")), penalty_weights=low_weights)
    assert len(network.edges) <= 420 / 50 + 2 and "were raised" in network.summary()


def test_prior_weights_raise_recall_without_excluding_other_pairs():
    (case,) = draw_cases(partial(hard.simulate_clear_pairs, weight=0.22), 1)
    without_prior = jaxpl.fit(case.data).edges["source"].astype(int)
    with_prior = jaxpl.fit(
        case.data, penalty_weights=make_pair_weights(*((i, i + 1, 0.1) for i in range(0, 100, 2)))
    ).edges
    with_prior = with_prior["source"].astype(int)[case.get_true_weights(with_prior) != 0]
    assert (with_prior < 100).sum() > 1.5 * (without_prior < 100).sum() and (with_prior >= 100).sum() > 0.5 * (
        without_prior >= 100
    ).sum()


def test_unpenalised_pairs_are_kept_and_forbidden_pairs_are_reported():
    layers = split_layers(make_table())
    supplied = [{("a", "a"): np.inf}, make_pair_weights(("x1", "x12", 0))]
    network = jaxpl.fit(layers, penalty_weights=supplied)
    assert network.adjacency[0, 11] and not network.edge_classes["edges"][0]
    assert "not adjusted for each other" in network.summary() and "edge_tests(pairs=" in network.summary()
    assert_certified(network, layers, penalty_weights=supplied)


def test_factors_are_principal_components_as_covariates(tmp_path):
    rng = np.random.default_rng(0)
    data = make_table(n=60, p=420) + 3 * np.outer(rng.normal(size=60), rng.normal(size=420))
    scores = np.linalg.svd((data - data.mean()) / data.std(), full_matrices=False)[0][:, :2]
    network = jaxpl.fit(data, factors=2, alpha=0.5)
    with_covariates = jaxpl.fit(data, covariates=scores, alpha=0.5)
    assert_same_network(network, with_covariates)
    network.save(tmp_path)
    np.testing.assert_allclose(
        jaxpl.load(tmp_path).predict(data[:5]), with_covariates.predict(data[:5], scores[:5]), atol=1e-2
    )
    assert "factors=1" in jaxpl.fit(data).summary() and "factors=1" not in jaxpl.fit(make_table(n=60, p=420)).summary()
    with pytest.raises(jaxpl.InputError, match="at most 56"):
        jaxpl.fit(data, factors=57)


def test_unconverged_imputation_is_reported(monkeypatch):
    monkeypatch.setattr(imputation, "MAX_ITERATIONS", 3)
    with pytest.warns(jaxpl.ConvergenceWarning, match="still drifting"):
        assert not jaxpl.fit(draw_cases(partial(hard.simulate_strong_chain, missing_fraction=0.4), 1)[0].data).converged


def test_oversized_unpenalised_class_is_rejected_before_listing_pairs():
    layers = split_layers(pd.DataFrame(np.random.default_rng(0).normal(size=(20, 20_000))))
    with pytest.raises(jaxpl.InputError, match="weight of 0 needs more samples.*10,000 unpenalised"):
        jaxpl.fit(layers, penalty_weights={("a", "b"): 0})


def test_hub_beyond_float32_precision_converges_in_float64():
    rng = np.random.default_rng(0)
    hub = rng.normal(size=(300, 1))
    network = jaxpl.fit(np.hstack([hub, hub + 0.03 * rng.normal(size=(300, 8))]), coupling="symmetric", alpha=2e-4)
    float32_rounding = np.finfo(np.float32).eps * abs(network.precision).sum(axis=1).max()
    assert float32_rounding > 1e-4
    assert network.converged and network.nodes["degree"][0] == 8
