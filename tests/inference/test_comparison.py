from functools import partial

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import jaxpl
from benchmarks import hard_cases as hard
from jaxpl.data.preparation import prepare_dataset
from jaxpl.inference import discovery, permutations
from jaxpl.inference.permutation_plan import PermutationPlan
from jaxpl.options import Options
from jaxpl.resampling import runner
from tests.studies import (
    N,
    P,
    assert_same_network,
    get_edge_weights,
    make_covariates,
    make_pair,
    make_table,
    mask_at_random,
    read_real_table,
    split_layers,
)

LABELS = np.where(np.arange(N) < 120, "control", "patient")


def test_two_tall_groups_match_fisher_z_test():
    data = make_table(graph="random")
    edges = jaxpl.compare(data, LABELS, fdr=1, permutations=0).edges
    ends = tuple(data.columns.get_indexer(edges[end]) for end in ("source", "target"))
    control, patient = (
        hard.compute_partial_correlations(data[label == LABELS].cov().to_numpy())[ends] for label in np.unique(LABELS)
    )
    z = np.abs(np.arctanh(control) - np.arctanh(patient)) / np.sqrt(1 / (120 - P - 1) + 1 / (80 - P - 1))
    np.testing.assert_allclose(edges[["weight_control", "difference"]].T, [control, control - patient], atol=1e-6)
    np.testing.assert_allclose(stats.norm.isf(edges["p_value"] / 2), z, rtol=0.07, atol=1e-4)
    np.testing.assert_allclose(edges["q_value"], stats.false_discovery_control(edges["p_value"]))


@pytest.mark.parametrize("groups", [2, 3])
def test_removed_edges_are_found(groups):
    cases = [hard.simulate_chains(np.random.default_rng(500 + seed), groups) for seed in range(3)]
    true, false, total = sum(
        case.count_edges(jaxpl.compare(case.data, fdr=0.1, permutations=0, **case.options).edges) for case in cases
    )
    assert true >= 0.85 * total and false <= 0.15 * (true + false)


@pytest.mark.parametrize(("family", "paired"), [("gaussian", False), ("mixed", False), ("gaussian", True)])
def test_screened_discoveries_equal_exhaustive_listing(family, paired, monkeypatch):
    data = pd.concat([make_table(family, 100, 90, seed, "random") for seed in range(2)], ignore_index=True)
    compare = partial(jaxpl.compare, data, np.arange(200) // 100, permutations=0)
    groups = np.arange(200) % 100 if paired else None
    exhaustive = compare(fdr=1, groups=groups).edges
    monkeypatch.setattr(discovery, "INITIAL_CAPACITY", 10)
    assert_frame_equal(compare(fdr=0.3, groups=groups).edges, exhaustive[exhaustive["q_value"] <= 0.3], atol=1e-3)


def test_paired_samples_give_calibrated_tests_of_edges():
    cases = [hard.simulate_equal_paired_networks(np.random.default_rng(500 + seed)) for seed in range(15)]
    results = [jaxpl.compare(case.data, fdr=1, permutations=0, **case.options) for case in cases]
    z = stats.norm.isf(np.concatenate([result.edges["p_value"] for result in results]) / 2)
    assert np.sqrt(np.mean(z**2)) == pytest.approx(1, abs=0.07) and "paired" in results[0].summary()


def test_many_binary_items_give_calibrated_tests_of_edges():
    tables = [np.random.default_rng(500 + seed).integers(0, 2, (2 * N, 40)) for seed in range(3)]
    results = [jaxpl.compare(table, np.arange(2 * N) // N, fdr=1, permutations=0) for table in tables]
    z = stats.norm.isf(np.concatenate([result.edges["p_value"] for result in results]) / 2)
    assert np.sqrt(np.mean(z**2)) == pytest.approx(0.95, abs=0.07)


def test_comparison_is_invariant_to_group_means_and_scales():
    data = make_table()
    rescaled = data.mask(np.tile(LABELS[:, None] == "patient", P), 5 * data + 100)
    original, other = (jaxpl.compare(table, LABELS, fdr=1, permutations=63) for table in (data, rescaled))
    assert_frame_equal(original.tests, other.tests, atol=1e-3)
    assert get_edge_weights(original.edges, "p_value") == pytest.approx(
        get_edge_weights(other.edges, "p_value"), abs=1e-4
    )


def test_permutation_tests_equal_loop_of_single_fits():
    data = make_table()
    result = jaxpl.compare(data, LABELS, alpha=0.1, permutations=19)
    scores = data.groupby(LABELS).transform(lambda column: (column - column.mean()) / column.std(ddof=0))
    plan = PermutationPlan.from_dataset(prepare_dataset(data, Options(), LABELS), 0)

    def compute_statistics(parts):
        first, second = (jaxpl.fit(scores.iloc[rows], alpha=0.1).adjacency.toarray() for rows in parts)
        return np.abs(first - second).max(), abs(np.abs(first).sum() - np.abs(second).sum()) / 2

    observed = compute_statistics([np.flatnonzero(label == LABELS) for label in result.networks])
    permuted = np.array([compute_statistics([plan.draw_rows(i, 0), plan.draw_rows(i, 1)]) for i in range(19)])
    np.testing.assert_allclose(result.tests["statistic"], observed, atol=2e-3)
    np.testing.assert_allclose(result.tests["p_value"], (1 + (permuted >= observed).sum(axis=0)) / 20)
    assert_same_network(result.networks["patient"], jaxpl.fit(data[LABELS == "patient"], alpha=0.1))


def test_node_that_loses_its_edges_is_found():
    data = make_table(n=4 * N)
    data.iloc[2 * N :, 5] = np.random.default_rng(0).normal(size=2 * N)
    result = jaxpl.compare(data, np.arange(4 * N) // (2 * N), permutations=319)
    assert get_edge_weights(result.edges, "difference").keys() >= {make_pair("x5", "x6"), make_pair("x6", "x7")}
    assert result.nodes["q_value"][5] < 0.05 and result.nodes["strength_difference"].idxmax() == 5
    assert result.tests["p_value"][0] < 0.05


def test_permutations_preserve_subjects_pairs_and_strata():
    subject = np.concatenate([np.arange(40), np.arange(40), 40 + np.arange(120) // 2])
    label = np.concatenate([np.arange(80) // 40, np.arange(120) // 60])
    stratum = subject % 2
    for family in ("gaussian", "ising"):
        plan = PermutationPlan.from_dataset(
            prepare_dataset(make_table(family), Options(groups=subject, strata=stratum), label), 0
        )
        drawn = np.array([np.isin(np.arange(N), plan.draw_rows(i, 1)) for i in range(100)])
        assert (drawn[:, :40] != drawn[:, 40:80]).all() and (drawn[:, 80::2] == drawn[:, 81::2]).all()
        assert (drawn[:, stratum == 0].sum(axis=1) == label[stratum == 0].sum()).all()
        assert 0.3 < np.mean(drawn != label) < 0.6


def test_permutations_preserve_group_prevalence():
    data, _, options = hard.simulate_equal_couplings(np.random.default_rng(0))
    plan = PermutationPlan.from_dataset(prepare_dataset(data, Options(), options["by"]), 0)
    values = data.to_numpy()
    drawn = [plan.draw_rows(i, 1) for i in range(64)]
    assert values[:450].mean() > values[450:].mean() + 0.2 and np.mean(np.concatenate(drawn) < 450) > 0.3
    assert np.mean([values[rows].mean() for rows in drawn]) == pytest.approx(values[450:].mean(), abs=0.015)


def test_three_groups_with_layers_covariates_and_missing_values_round_trip(tmp_path):
    data = make_table("mixed")
    options = {"covariates": make_covariates(data), "permutations": 1, "fdr": 1, "out": tmp_path}
    result = jaxpl.compare(
        split_layers(mask_at_random(data, 0.05)), np.array(["a,b", "=c", "d"])[np.arange(N) % 3], **options
    )
    loaded = jaxpl.load(tmp_path)
    assert_frame_equal(loaded.edges, result.edges)
    assert_frame_equal(loaded.networks["=c"].edges, result.networks["=c"].edges)
    np.testing.assert_allclose(np.ptp(result.edges.filter(like="weight_"), axis=1), result.edges["difference"])
    assert "weight_a,b" in pd.read_csv(tmp_path / "edges.csv") and len(loaded.tests) == 2
    assert [axes.get_title() for axes in loaded.plot()] == [*result.networks, "Differences"]


def test_interrupted_comparison_resumes(tmp_path, monkeypatch):
    compare = partial(jaxpl.compare, make_table(), LABELS, permutations=9)
    calls = []
    record = runner._record
    monkeypatch.setattr(runner, "MAX_BATCH_SIZE", 6)
    expected = compare()

    def interrupt_record(*arguments):
        calls.append(None)
        if len(calls) == 14:
            raise KeyboardInterrupt
        return record(*arguments)

    monkeypatch.setattr(runner, "_record", interrupt_record)
    with pytest.raises(KeyboardInterrupt):
        compare(out=tmp_path)
    with pytest.raises(jaxpl.InputError, match="other data or options"):
        jaxpl.compare(make_table(), LABELS[::-1], permutations=9, out=tmp_path)
    before = len(calls)
    assert_frame_equal(compare(out=tmp_path).tests, expected.tests)
    assert len(calls) - before < 18


def test_long_permutation_run_warns_with_duration(monkeypatch):
    monkeypatch.setattr(permutations, "MIN_TIMED_SECONDS", 0)
    monkeypatch.setattr(permutations, "WARNING_SECONDS", 0)
    monkeypatch.setattr(runner, "MAX_BATCH_SIZE", 6)
    with pytest.warns(UserWarning, match="will take about .*permutations=0"):
        jaxpl.compare(make_table(), LABELS, permutations=9)


def test_feature_constant_in_one_group_is_reported_and_excluded():
    data = make_table()
    result = jaxpl.compare(data.assign(x3=data["x3"].where(LABELS == "control", 1.5)), LABELS, permutations=0)
    assert "constant in the group 'patient': 'x3'" in result.summary() and result.tests.empty
    assert {network.nodes["status"][2] for network in (result, *result.networks.values())} == {"unusable in a group"}


@pytest.mark.parametrize(
    ("by", "message"),
    [
        (["a"] * N, "1 distinct label"),
        (np.arange(N), "2 to 20 groups"),
        (np.arange(N) < 4, "'True' has only 4 samples"),
        (np.arange(N) < 15, "the group 'True' has too few samples"),
        (pd.Series(LABELS).mask(np.arange(N) == 6).to_numpy(), "no label.*s7"),
        (None, "each sample's group"),
    ],
)
def test_invalid_input_raises_input_error(by, message):
    with pytest.raises(jaxpl.InputError, match=message):
        jaxpl.compare(make_table(), by)


def test_boredom_agrees_with_the_network_comparison_test(shared):
    result = jaxpl.compare(read_real_table(shared, "boredom"), "language", permutations=255)
    largest, strength = result.tests["p_value"]
    assert largest > 0.1 and strength < 0.02
    assert next(iter(get_edge_weights(result.edges, "difference"))) == make_pair("stimulation", "sit_around")


def test_summary_reports_minimum_permutation_p_value():
    assert "least possible p-value is 0.25" in jaxpl.compare(make_table(), LABELS, alpha=0.3, permutations=3).summary()
