"""Tests of edges and comparisons on streamed input and with regulators."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxpl
from benchmarks import hard_cases as hard
from jaxpl.inference import regressions
from jaxpl.stats.constants import StatisticalConstants
from jaxpl.stats.pairs import linear
from tests.cells import assert_same_edges, force_streaming, get_edge_pairs, simulate_counts

COUNTS = simulate_counts()
SUBJECTS = np.arange(len(COUNTS)) // 8
REGULATORS = ["g1", "g2", "g3", "g30"]


@pytest.mark.parametrize("is_tall", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fdr": 1, "covariates": SUBJECTS % 3},
        {"regulators": REGULATORS, "fdr": 0.5},
        {"pairs": [("g0", "g1"), ("g9", "g4")], "fdr": 1},
    ],
    ids=lambda options: "-".join(options),
)
def test_streamed_edge_tests_equal_in_memory_tests(monkeypatch, options, is_tall):
    monkeypatch.setattr(regressions, "CONSTANTS", StatisticalConstants(max_unpenalised_columns=2000 * is_tall))
    options = options | {"transform": "log" if is_tall else "pearson"}  # counts relative to a total are never inverted
    in_memory = jaxpl.edge_tests(COUNTS, **options)
    force_streaming(monkeypatch)
    streamed = jaxpl.edge_tests(COUNTS, **options)
    assert (
        streamed.get_dataset().is_streamed and streamed.run["selection"]["tall"] == is_tall and len(streamed.edges) > 1
    )
    for column in ("weight", "upper", "p_value"):
        assert_same_edges(streamed, in_memory, column, atol=5e-3 if column == "p_value" else 2e-4)


def test_streamed_latent_factors_equal_in_memory_factors(monkeypatch):
    monkeypatch.setattr(regressions, "CONSTANTS", StatisticalConstants(max_unpenalised_columns=0))
    data = hard.simulate_operons(np.random.default_rng(3), n=2400, p=150, hidden=0.01, count=2).data
    in_memory = jaxpl.edge_tests(data, fdr=1)
    force_streaming(monkeypatch)
    streamed = jaxpl.edge_tests(data, fdr=1)
    assert streamed.get_dataset().is_streamed
    assert streamed.run["selection"]["hidden_factors"] == in_memory.run["selection"]["hidden_factors"] == 2
    assert_same_edges(streamed, in_memory, "upper", atol=5e-3)


def test_groups_remove_false_discoveries_of_replicated_samples(monkeypatch):
    force_streaming(monkeypatch)
    monkeypatch.setattr(linear, "MAX_SUM_CELLS", 2**17)
    rng = np.random.default_rng(1)
    values = rng.normal(size=(300, 60))
    values[:, 1] += values[:, 0]
    replicates = (values.repeat(8, axis=0) + 0.1 * rng.normal(size=(2400, 60)))[order := rng.permutation(2400)]
    assert len(jaxpl.edge_tests(replicates).edges) > 100
    assert 1 <= len(jaxpl.edge_tests(replicates, groups=SUBJECTS[order]).edges) <= 2


def test_regulator_is_tested_given_the_other_regulators():
    table = jaxpl.simulate(400, 12, seed=2).data.astype(float)
    regulators = list(table.columns[[2, 5, 9]])
    result = jaxpl.edge_tests(table, regulators=regulators, fdr=1)
    assert len(result.edges) == result.run["selection"]["tested_pairs"] == 3 * 11
    assert "given the other regulators" in result.summary() and set(result.edges["source"]) == set(regulators)
    for source, target, weight, p_value in result.edges[["source", "target", "weight", "p_value"]].to_numpy():
        precision = np.linalg.inv(table[[source, target, *(set(regulators) - {source, target})]].corr())
        partial = -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
        assert weight == pytest.approx(partial, abs=3e-3)
        assert p_value == pytest.approx(2 * stats.norm.sf(abs(np.arctanh(partial)) * np.sqrt(395)), abs=0.04)


@pytest.mark.parametrize(
    "options",
    [{}, {"groups": np.arange(2400) % 1200}, {"regulators": ["g1", "g2", "g30"]}],
    ids=lambda options: "-".join(options),
)
def test_streamed_comparison_equals_in_memory_comparison(monkeypatch, options):
    table = simulate_counts(2400, 40, 0)
    table.iloc[:1200, 1] += table.iloc[:1200, 0]
    options = options | {"by": np.repeat(["a", "b"], 1200), "transform": "pearson", "permutations": 5, "alpha": 0.08}
    in_memory = jaxpl.compare(table, **options)
    force_streaming(monkeypatch)
    streamed = jaxpl.compare(table, **options)
    assert {"g0", "g1"} in map(set, get_edge_pairs(streamed))
    assert_same_edges(streamed, in_memory, "difference")
    pd.testing.assert_frame_equal(streamed.tests, in_memory.tests, atol=2e-3)
    np.testing.assert_allclose(streamed.nodes["p_value"], in_memory.nodes["p_value"], atol=0.17)
