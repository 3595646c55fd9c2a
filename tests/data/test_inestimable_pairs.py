"""Pairs that a skip pattern makes inestimable are reported, and neither fitted nor tested."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl.data.inestimable_pairs import find_inestimable_pairs
from jaxpl.fitting.context import FitContext
from jaxpl.options import Options
from tests.studies import get_edge_weights, make_pair, make_pair_weights, make_table, mask_at_random

EXPECTED_PAIRS = [["x1", "x2"], ["x1", "x3"]]


def simulate_skip_pattern():
    data = make_table("mixed")
    data["x1"] = (data["x1"] > data["x1"].mean()).astype(float)
    data.loc[data["x1"] == 0, ["x2", "x3"]] = np.nan
    return data


def test_fit_reports_and_saves_inestimable_pairs(tmp_path):
    network = jaxpl.fit(simulate_skip_pattern())
    assert "2 pairs are not estimable" in network.summary() and "'x1 - x2', 'x1 - x3'" in network.summary()
    assert not {make_pair(*names) for names in EXPECTED_PAIRS} & get_edge_weights(network.edges).keys()
    network.save(tmp_path)
    assert jaxpl.load(tmp_path).inestimable_pairs.to_numpy().tolist() == EXPECTED_PAIRS


def test_edge_tests_give_inestimable_pairs_no_p_value():
    tests = jaxpl.edge_tests(simulate_skip_pattern(), fdr=1)
    assert len(tests.edges) == 12 * 11 // 2 - 2
    assert tests.inestimable_pairs.to_numpy().tolist() == EXPECTED_PAIRS


@pytest.mark.parametrize("regulators", [None, ["x1", "x5"]])
def test_inestimable_pair_overrides_a_stated_weight(regulators):
    options = Options(penalty_weights=make_pair_weights(("x1", "x2", 0.5), ("x1", "x5", 0.5)), regulators=regulators)
    penalty = FitContext.from_data(simulate_skip_pattern(), options).penalty
    assert penalty.get_weights(np.array([1, 2, 3, 4]), np.zeros(4, int)).tolist() == [np.inf, np.inf, 1, 0.5]


def test_search_matches_the_definition():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.random((30, 10)) < 0.15, rng.integers(3, size=(30, 5)), rng.normal(size=(30, 5))])
    data = mask_at_random(pd.DataFrame(values), np.linspace(0, 0.8, 20))
    data = data.loc[:, data.nunique() > 1].T.reset_index(drop=True).T
    expected = [list(ends) for ends in combinations(data, 2) if data[list(ends)].dropna().nunique().min() < 2]
    assert len(expected) > 10
    assert find_inestimable_pairs(data.to_numpy().T).tolist() == expected
    assert not len(find_inestimable_pairs(mask_at_random(make_table("mixed"), 0.2).to_numpy().T))
