"""Counts taken relative to their total correlate negatively, and many samples must not turn that into edges."""

import numpy as np
import pytest

import jaxpl
from tests.cells import get_edge_pairs, get_true_pairs, simulate_counts


@pytest.mark.parametrize(
    ("entry_point", "transform"),
    [(jaxpl.fit, "pearson"), (jaxpl.fit, "clr"), (jaxpl.edge_tests, "pearson"), (jaxpl.edge_tests, "log_cpm")],
)
def test_constant_sum_adds_no_edges_to_a_tall_table(entry_point, transform):
    found = get_edge_pairs(entry_point(simulate_counts(10_000, 80, seed=11), transform=transform))
    assert found >= get_true_pairs() and len(found) <= 13


@pytest.mark.parametrize("entry_point", [jaxpl.fit, jaxpl.edge_tests])
def test_true_negative_edge_is_found(entry_point):
    table, rng = simulate_counts(10_000, 80, 0, seed=12), np.random.default_rng(0)
    share = rng.beta(2, 2, len(table))
    table["g0"], table["g1"] = (
        rng.binomial(table["g0"].astype(int), share),
        rng.binomial(table["g1"].astype(int), 1 - share),
    )
    source, target, weight = entry_point(table, transform="pearson").edges.iloc[0, :3]
    assert (source, target) == ("g0", "g1") and weight < 0
