from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxpl
from benchmarks import hard_cases as hard
from jaxpl.inference import discovery
from jaxpl.runtime.devices import DeviceContext
from jaxpl.solver import all_pairs
from tests.studies import (
    N,
    P,
    get_edge_weights,
    make_covariates,
    make_pair,
    make_table,
    mask_at_random,
    read_real_table,
    split_layers,
)

NUMERIC_COLUMNS = ["weight", "lower", "upper", "p_value", "q_value"]


@pytest.mark.parametrize("adjusted", [False, True])
def test_tall_data_matches_exact_t_test(adjusted):
    data = make_table(graph="random")
    supplied = make_covariates(data)[["age"]] if adjusted else None
    edges = jaxpl.edge_tests(data, fdr=1, covariates=supplied).edges
    precision = np.linalg.inv(np.cov(pd.concat([data, supplied], axis=1).T))
    source, target = (data.columns.get_indexer(edges[end]) for end in ("source", "target"))
    partial_r = -precision[source, target] / np.sqrt(precision[source, source] * precision[target, target])
    t = np.abs(partial_r) * np.sqrt((N - P - adjusted) / (1 - partial_r**2))
    assert len(edges) == P * (P - 1) // 2 and edges["p_value"].is_monotonic_increasing
    np.testing.assert_allclose(edges["weight"], partial_r, atol=1e-6)
    np.testing.assert_allclose(stats.t.isf(edges["p_value"] / 2, N - P - adjusted), t, rtol=0.05, atol=1e-4)
    np.testing.assert_allclose(edges["q_value"], stats.false_discovery_control(edges["p_value"]))


def test_pairs_of_hub_targets_are_not_discovered():
    cases = [hard.simulate_driven(np.random.default_rng(500 + seed), 100, 600, 12, 0.3) for seed in range(3)]
    results = [jaxpl.edge_tests(case.data, fdr=0.1) for case in cases]
    true, false, _ = sum(case.count_edges(result.edges) for case, result in zip(cases, results, strict=True))
    assert true > 50 and false <= 0.12 * (true + false) and "predict many others" in results[0].summary()


@pytest.mark.parametrize("count", [1, 3])
def test_weak_latent_factor_keeps_false_discovery_rate(count):
    case = hard.simulate_operons(np.random.default_rng(7), p=500, hidden=0.004, count=count)
    result = jaxpl.edge_tests(case.data, fdr=0.1)
    true, false, total = case.count_edges(result.edges)
    assert false <= 0.1 * (true + false) and true >= 0.8 * total
    assert result.run["selection"]["hidden_factors"] == count and "hidden factors" in result.summary()
    assert (result.edges["lower"] * result.edges["upper"] > 0).all()


def test_strong_edges_give_no_latent_factor():
    result = jaxpl.edge_tests(hard.simulate_operons(np.random.default_rng(7), p=500, hidden=0.0).data)
    assert result.run["selection"]["hidden_factors"] == 0 and "hidden factors" not in result.summary()


def test_covariance_input_matches_its_samples():
    data = make_table(graph="random")
    actual, samples = (jaxpl.edge_tests(supplied, fdr=1).edges for supplied in (jaxpl.Covariance(data.cov(), N), data))
    assert get_edge_weights(actual) == pytest.approx(get_edge_weights(samples), abs=1e-6)
    assert get_edge_weights(actual, "lower") == pytest.approx(get_edge_weights(samples, "lower"), abs=0.01)


def test_binary_weights_and_intervals_are_those_of_logistic_regression():
    linear_model = pytest.importorskip("sklearn.linear_model")
    data = make_table("ising", n=2000)
    edges = jaxpl.edge_tests(data, fdr=1).edges
    others = data.drop(columns="x1")
    model = linear_model.LogisticRegression(C=1e12, tol=1e-8).fit(others, data["x1"])
    probability = model.predict_proba(others)[:, 1]
    columns = np.column_stack([others, np.ones(2000)])
    errors = np.sqrt(np.diagonal(np.linalg.inv(columns.T * (probability * (1 - probability)) @ columns)))[:-1]
    actual = get_edge_weights(edges)
    widths = get_edge_weights(edges.assign(width=edges["upper"] - edges["lower"]), "width")
    np.testing.assert_allclose([4 * actual[make_pair("x1", name)] for name in others], model.coef_[0], atol=0.03)
    # The inflation that all pairs share can only widen them.
    np.testing.assert_allclose([4 * widths[make_pair("x1", name)] / 3.92 for name in others] / errors, 1.04, atol=0.04)


@pytest.mark.parametrize(
    ("simulate_case", "min_recall", "draw_count"),
    [
        (hard.simulate_plain, 0.9, 3),
        (hard.simulate_heavy_tails, 0.85, 3),
        (hard.simulate_one_sample_999, 0.9, 3),
        (hard.simulate_repeated_measures, 0.5, 3),
        (hard.simulate_missing_values, 0.75, 1),
        (hard.simulate_questionnaire, 0.8, 3),
        (partial(hard.simulate_mixed, n=200, p=100, binary=50, size=0.3), 0.7, 1),
        (hard.simulate_rare_items, 0.1, 1),
    ],
)
def test_discoveries_are_mostly_true_and_intervals_cover(simulate_case, min_recall, draw_count):
    edge_counts = []
    covered = []
    for seed in range(draw_count):
        case = simulate_case(np.random.default_rng(500 + seed))
        edges = jaxpl.edge_tests(case.data, fdr=1, **case.options).edges
        edge_counts.append(case.count_edges(edges[edges["q_value"] <= 0.1]))
        covered.append(
            np.mean((edges["lower"] <= case.get_true_weights(edges)) & (case.get_true_weights(edges) <= edges["upper"]))
        )
    true, false, total = np.sum(edge_counts, axis=0)
    assert false <= 0.15 * (true + false) and true >= min_recall * total
    assert 0.9 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize(("family", "missing_fraction"), [("gaussian", 0), ("mixed", 0), ("gaussian", 0.2)])
def test_screened_discoveries_equal_exhaustive_listing(family, missing_fraction, monkeypatch):
    data = mask_at_random(make_table(family, n=60, p=420), missing_fraction)
    exhaustive = jaxpl.edge_tests(data, fdr=1).edges
    monkeypatch.setattr(discovery, "INITIAL_CAPACITY", 10)
    monkeypatch.setattr(all_pairs, "HOST_TILE", 100)
    streamed = jaxpl.edge_tests(data, fdr=0.2).edges
    assert len(streamed) > 20
    pd.testing.assert_frame_equal(streamed, exhaustive[exhaustive["q_value"] <= 0.2], atol=1e-3)


def exceeds_mean_limit(products, row_limit, column_limit, scale):
    return scale * (products[0] - products[1]) > (row_limit + column_limit) / 2


@pytest.mark.parametrize("limit", [-100, 4, 9])
def test_device_tiles_return_the_passing_pairs_at_any_density(accelerator_profile, monkeypatch, limit):
    rng = np.random.default_rng(0)
    first, second = rng.integers(-2, 3, size=(2, 150, 9)).astype(float)
    limits = limit + rng.integers(3, size=150) + 0.25
    monkeypatch.setattr(all_pairs, "DEVICE_TILE", 64)
    pair_filter = all_pairs.PairFilter(exceeds_mean_limit, limits, 0.5)
    actual = all_pairs.find_passing_pairs(DeviceContext.find(None, "float32"), [first, second], pair_filter)
    expected = np.triu(first @ first.T - second @ second.T > limits[:, None] + limits, 1)
    assert expected.any()
    assert sorted(zip(*actual, strict=True)) == list(zip(*np.nonzero(expected), strict=True))


def test_requested_pairs_are_adjusted_for_every_feature():
    layers = split_layers(make_table())
    exhaustive, across = (jaxpl.edge_tests(layers, fdr=1, pairs=pairs) for pairs in (None, ("a", "b")))
    assert len(across.edges) == 36 == across.run["selection"]["tested_pairs"]
    assert get_edge_weights(across.edges, "p_value").items() <= get_edge_weights(exhaustive.edges, "p_value").items()
    np.testing.assert_allclose(across.edges["q_value"], stats.false_discovery_control(across.edges["p_value"]))
    listed = pd.DataFrame({"source": ["x9", "x1", "x2"], "target": ["x1", "x2", "x1"]})
    actual = get_edge_weights(jaxpl.edge_tests(layers, fdr=1, pairs=listed).edges)
    assert actual == pytest.approx(
        {key: get_edge_weights(exhaustive.edges)[key] for key in (make_pair("x1", "x9"), make_pair("x1", "x2"))}
    )


def test_forbidden_pairs_are_not_tested():
    result = jaxpl.edge_tests(split_layers(make_table()), fdr=1, penalty_weights={("a", "b"): np.inf})
    assert len(result.edges) == 30 and "not adjusted for each other" in result.summary()


def test_layers_with_few_shared_samples_are_untestable():
    layers = split_layers(make_table())
    with pytest.raises(jaxpl.InputError, match="no pair to test. 36 pairs are not estimable"):
        jaxpl.edge_tests({"a": layers["a"][:101], "b": layers["b"][100:]}, pairs=("a", "b"))
    result = jaxpl.edge_tests({"a": layers["a"][:103], "b": layers["b"][100:]}, fdr=1, pairs=("a", "b"))
    assert (result.edges["p_value"] == 1).all() and result.edges["weight"].isna().all()
    assert "36 pairs share too few samples" in result.summary()


def test_collinear_features_do_not_link_every_pair():
    data = make_table()
    edges = jaxpl.edge_tests(data.assign(x12=data["x1"])).edges
    assert (
        get_edge_weights(edges)[make_pair("x1", "x12")] > 0.99
        and len(edges) < 15
        and np.isfinite(edges[NUMERIC_COLUMNS]).all(axis=None)
    )


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (12, {}, "too few samples for a test"),
        (N, {"fdr": 5}, "at most 1"),
        (N, {"pairs": ("x1", "rna")}, "'rna', which is no feature"),
        (N, {"pairs": ("x1", "x1")}, "to itself"),
        (N, {"pairs": "x1"}, "two layers or features"),
        (N, {"pairs": pd.DataFrame({"from": ["x1"]})}, "lacks the columns"),
    ],
)
def test_invalid_input_raises_input_error(rows, options, message):
    with pytest.raises(jaxpl.InputError, match=message):
        jaxpl.edge_tests(make_table()[:rows], **options)


def test_save_and_load_round_trip(tmp_path):
    result = jaxpl.edge_tests(make_table("mixed"))
    result.save(tmp_path)
    loaded = jaxpl.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.edges, result.edges)
    assert repr(loaded) == repr(result) and "Benjamini" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_pairs_rank_as_in_silggm(shared):
    reference = pd.read_csv(shared / "reference/silggm_leukaemia200_z.csv")
    data = read_real_table(shared, "all_leukaemia")
    edges = jaxpl.edge_tests(data[data.var().nlargest(200).index], fdr=1).edges
    rank = get_edge_weights(edges.reset_index(), "index")
    ranks = np.array([rank[key] for key in get_edge_weights(reference, reference.columns[2])])
    assert np.mean(ranks < len(reference)) > 0.85 and stats.spearmanr(ranks, reference.iloc[:, 2].abs())[0] < -0.85


def test_overdispersed_null_is_corrected_on_real_data(shared):
    data = read_real_table(shared, "bsubtilis").iloc[:, :420]
    half = data.iloc[np.random.default_rng(0).permutation(len(data)), 1::2].set_axis(data.index)
    result = jaxpl.edge_tests(data.iloc[:, ::2].join(half))
    assert result.run["selection"]["widening"] > 1.05 and "widened" in result.summary() and len(result.edges) > 100
    assert np.mean(result.edges["source"].isin(half.columns) != result.edges["target"].isin(half.columns)) <= 0.04


def test_edge_classes_count_only_tested_pairs(tmp_path):
    layers = jaxpl.simulate(100, 12, layers=2).data
    result = jaxpl.edge_tests(layers, pairs=[("layer1", "layer2"), ("x1", "x2")], fdr=1)
    assert result.edge_classes[["source_layer", "target_layer", "edges", "pairs"]].values.tolist() == [
        ["layer1", "layer1", 1, 1],
        ["layer1", "layer2", 36, 36],
    ]
    jaxpl.edge_tests(layers, pairs=("layer1", "layer2")).save(tmp_path)
    assert "layer1 – layer2" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_screening_the_linked_pairs_loses_no_discovery(monkeypatch):
    data = jaxpl.simulate(120, 150, degree=3).data
    monkeypatch.setattr("jaxpl.inference.discovery.INITIAL_CAPACITY", 10)
    exhaustive, actual = (jaxpl.edge_tests(data, fdr=fdr).edges for fdr in (1, 0.2))
    assert len(actual) > 30
    pd.testing.assert_frame_equal(actual, exhaustive[exhaustive["q_value"] <= 0.2])


def test_binary_diaries_keep_the_false_discovery_rate():
    cases = [hard.simulate_binary_diaries(np.random.default_rng(400 + seed)) for seed in range(8)]
    true, false, total = sum(
        case.count_edges(jaxpl.edge_tests(case.data, fdr=0.1, **case.options).edges) for case in cases
    )
    assert false <= 0.12 * (true + false) and true >= 0.2 * total
