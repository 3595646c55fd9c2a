"""Tests and comparisons with ordinal and categorical nodes. Most tables share one shape, which spares compilations."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxpl
from benchmarks import hard_cases as hard
from benchmarks import level_cases
from jaxpl.fitting.context import FitContext
from jaxpl.inference import discovery
from jaxpl.inference.permutation_plan import PermutationPlan
from jaxpl.options import Options

N = 600
NUMERIC_COLUMNS = ["weight", "lower", "upper", "p_value", "q_value"]
GAUSSIAN, BINARY, ORDINAL, THREE, FIVE = 0, 2, 4, 5, 6  # indices in `level_cases.KINDS`


def index_by_pair(edges):
    return edges.set_index([edges[end].astype(int) for end in ("source", "target")]).sort_index()


def simulate_one_edge(first, second, block, n=N, seed=0):
    """Seven nodes, one of each kind."""
    rng = np.random.default_rng(seed)
    model = level_cases.draw_model(rng, p=7)._replace(blocks={}).with_block(first, second, np.array(block))
    return level_cases.make_table(model, level_cases.sample_gibbs(rng, model, n)[0])


@pytest.mark.parametrize(
    ("simulate_case", "min_recall"),
    [
        (partial(level_cases.simulate_levels, size=0.4), 0.95),
        (partial(level_cases.simulate_levels, size=0.35, rare=4.0), 0.4),
        (level_cases.simulate_confounded, 0.85),
        (level_cases.simulate_visits, 0.45),
        (partial(hard.simulate_missing_values, base=level_cases.simulate_levels), 0.75),
    ],
)
def test_false_discoveries_and_coverage(simulate_case, min_recall):
    edge_counts = []
    covered = []
    for case in (simulate_case(np.random.default_rng(seed)) for seed in range(2)):
        edges = jaxpl.edge_tests(case.data, fdr=1, **case.options).edges
        edge_counts.append(case.count_edges(edges[edges["q_value"] <= 0.05]))
        covered += list(
            (edges["lower"] <= case.get_true_weights(edges)) & (case.get_true_weights(edges) <= edges["upper"])
        )
        assert np.isfinite(edges[NUMERIC_COLUMNS]).all(axis=None) and (edges["lower"][~edges["signed"]] >= 0).all()
    true, false, total = np.sum(edge_counts, axis=0)
    assert false <= 0.15 * (true + false) and true >= min_recall * total and 0.9 <= np.mean(covered) <= 0.98


def test_block_of_two_nodes_matches_contingency_table():
    data = simulate_one_edge(THREE, FIVE, np.eye(2, 4) * 0.12, n=4000)[[THREE, FIVE]]
    (edge,) = jaxpl.edge_tests(data, fdr=1).edges.itertuples()
    counts = pd.crosstab(data[THREE], data[FIVE]).to_numpy()
    rows = counts.sum(axis=1) / 4000
    columns = counts.sum(axis=0) / 4000
    logs = np.log(counts)
    interaction = logs - rows @ logs - (logs @ columns)[:, None] + rows @ logs @ columns
    assert edge.weight == pytest.approx(np.sqrt(rows @ interaction**2 @ columns), rel=0.02)
    assert stats.chi2.isf(edge.p_value, 8) == pytest.approx(stats.chi2_contingency(counts).statistic, rel=0.1)


def test_effect_that_is_not_monotone_is_found():
    rng = np.random.default_rng(0)
    level = rng.integers(3, size=N)
    data = pd.DataFrame({"dose": np.array(list("abc"))[level], "response": 0.6 * (level == 1) + rng.normal(size=N)})
    (edge,) = jaxpl.edge_tests(data).edges.itertuples()
    anova = stats.f_oneway(*(data["response"][level == code] for code in range(3)))
    assert 0.8 < np.log(edge.p_value) / np.log(anova.pvalue) <= 1.001  # a measured variance can only raise it
    assert not edge.signed and edge.lower < 0.6 * np.sqrt(2 / 9) < edge.upper
    assert jaxpl.edge_tests(data.assign(dose=level)).edges.empty


def test_tests_are_invariant_to_level_names_and_order():
    data = level_cases.simulate_levels(np.random.default_rng(0)).data
    renamed = data.copy()
    renamed[FIVE] = np.array(list("dbeac"))[data[FIVE].to_numpy(int)]
    one, other = (index_by_pair(jaxpl.edge_tests(table, fdr=1).edges)[NUMERIC_COLUMNS] for table in (data, renamed))
    np.testing.assert_allclose(one, other, atol=1e-6)


def test_singleton_level_with_missing_values_keeps_weights_bounded():
    data = hard.simulate_missing_values(np.random.default_rng(0), level_cases.simulate_levels).data
    data[FIVE] = data[FIVE].where(data[FIVE] != 4, 0)
    data.loc[0, [FIVE, GAUSSIAN, BINARY, THREE]] = 4, np.nan, np.nan, np.nan
    edges = jaxpl.edge_tests(data, fdr=1).edges
    assert np.isfinite(edges[NUMERIC_COLUMNS]).all(axis=None) and edges["upper"].max() < 0.7


def test_screened_block_discoveries_equal_exhaustive_listing(monkeypatch):
    case = level_cases.simulate_two_groups(np.random.default_rng(0), sizes=(N, N), changed=8, size=0.15)
    calls = partial(jaxpl.edge_tests, case.data[:N]), partial(jaxpl.compare, case.data, permutations=0, **case.options)
    monkeypatch.setattr(discovery, "INITIAL_CAPACITY", 1)
    for call in calls:
        exhaustive = call(fdr=1).edges
        actual = call(fdr=0.1).edges
        assert not actual["signed"].all()
        pd.testing.assert_frame_equal(actual, exhaustive[exhaustive["q_value"] <= 0.1], atol=1e-3)


def test_changed_block_with_equal_norm_is_found():
    block = np.array([[0.3, 0, 0, 0]])
    data = pd.concat(
        [simulate_one_edge(ORDINAL, FIVE, sign * block, seed=1 + sign) for sign in (1, -1)], ignore_index=True
    )
    (edge,) = jaxpl.compare(data, np.repeat(["a", "b"], N), fdr=0.01, permutations=0).edges.itertuples()
    assert (int(edge.source), int(edge.target), edge.signed) == (ORDINAL, FIVE, False)
    assert abs(edge.weight_a - edge.weight_b) < 0.1 and edge.difference > 1.6 * edge.weight_a > 0.3


def test_different_frequencies_and_absent_level_give_no_discovery():
    case = level_cases.simulate_two_groups(np.random.default_rng(0), sizes=(N, 3 * N), size=0.4, shift=1.0)
    kept = case.data.index[(case.data.index < N) | (case.data[FIVE] != 2)][: 2 * N]
    edges = jaxpl.compare(case.data.loc[kept], case.options["by"][kept], fdr=1, permutations=0).edges
    assert edges["q_value"].min() > 0.05 and np.isfinite(edges["difference"]).all()
    assert 0.35 < edges["p_value"].mean() < 0.65


def test_permutations_preserve_level_frequencies():
    rng = np.random.default_rng(0)
    by = np.repeat([0, 1], N)
    middle = rng.random(2 * N) < special.expit(2 * by - 1)  # the groups' mean codes are equal
    codes = np.where(middle, 1, 2 * rng.integers(2, size=2 * N))
    data = pd.DataFrame({"rating": pd.Categorical(codes, ordered=True), "other": rng.normal(size=2 * N)})
    plan = PermutationPlan.from_dataset(FitContext.from_data(data, Options.from_keywords({}), by=by).dataset, 0)
    assert np.mean([middle[plan.draw_rows(i, 1)].mean() for i in range(50)]) == pytest.approx(
        middle[N:].mean(), abs=0.02
    )
    assert np.mean(by[plan.draw_rows(0, 1)]) < 0.7


def test_null_blocks_of_related_samples_keep_type_one_error_rate():
    p_values = []
    for case in (level_cases.simulate_visits(np.random.default_rng(300 + seed)) for seed in range(6)):
        edges = jaxpl.edge_tests(case.data, fdr=1, **case.options).edges
        are_blocks = (edges[["source", "target"]].astype(int) % 7 >= THREE).all(axis=1)
        p_values += list(edges["p_value"][are_blocks & (case.get_true_weights(edges) == 0)])
    assert np.mean(np.array(p_values) < 0.05) < 0.08
