"""Comparisons of equal groups with near-duplicate features, and with counts that one group lacks."""

import numpy as np
import pytest

import jaxpl
from tests.cells import force_streaming, get_edge_pairs, simulate_counts

LABELS = np.repeat(["a", "b", "c"], [66, 44, 110])


def simulate_near_duplicates(feature_count, noise):
    """Features 0 to 2 are near-duplicates, and so are 3 and 4. The others are independent."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((len(LABELS), feature_count))
    values[:, [1, 2, 4]] = values[:, [0, 0, 3]] + noise * rng.standard_normal((len(LABELS), 3))
    return values


@pytest.mark.parametrize("noise", [0.1, 0.03])
@pytest.mark.parametrize("feature_count", [20, 30], ids=["one group unpenalised", "all penalised"])
def test_near_duplicates_do_not_differ_between_equal_groups(feature_count, noise):
    result = jaxpl.compare(simulate_near_duplicates(feature_count, noise), LABELS, fdr=1, permutations=0, alpha=0.9)
    edges = result.edges.set_index(["source", "target"])
    assert edges["q_value"].min() > 0.05
    weights = edges.loc[("0", "1"), ["weight_a", "weight_b", "weight_c"]].to_numpy(float)
    np.testing.assert_allclose(weights, 0.5**0.5, atol=0.2)


def test_near_duplicate_in_one_group_differs():
    values = simulate_near_duplicates(30, 0.03)
    values[LABELS == "a", 4] = np.random.default_rng(1).standard_normal(66)
    assert get_edge_pairs(jaxpl.compare(values, LABELS, permutations=0, alpha=0.9)) == {("3", "4")}


@pytest.mark.parametrize(
    ("transform", "is_streamed"), [("clr", False), ("log_cpm", False), ("pearson", False), ("pearson", True)]
)
def test_counts_absent_from_a_group_are_excluded(monkeypatch, transform, is_streamed):
    if is_streamed:
        force_streaming(monkeypatch)
    data = simulate_counts(pairs=0)
    is_knockout = np.arange(len(data)) % 2 == 0
    data.loc[is_knockout, ["g0", "g1", "g2"]] = 0
    data.loc["cell0", "g2"] = 3
    result = jaxpl.compare(data, np.where(is_knockout, "KO", "WT"), transform=transform, permutations=0, alpha=0.1)
    assert result.run["streamed"] == is_streamed
    assert result.nodes.loc[result.nodes["status"] == "unusable in a group", "name"].tolist() == ["g0", "g1", "g2"]
    assert "in the group 'KO': 'g0', 'g1', 'g2'" in result.summary()
    assert result.edges.empty
