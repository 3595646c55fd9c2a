"""A problem with no minimum raises InputError or is flagged, and is never reported as converged."""

import numpy as np
import pytest

import jaxpl
from tests.studies import assert_certified, make_pair_weights, make_table, split_layers


def make_table_with_empty_cell():
    data = make_table("ising")
    return data.assign(x2=np.maximum(data["x1"], data["x2"]))


@pytest.mark.parametrize("coupling", ["or", "symmetric", "concord"])
def test_zero_alpha_on_wide_or_collinear_data_raises(coupling):
    with pytest.raises(ValueError, match="more samples than features"):
        jaxpl.fit(make_table(n=10, p=120), alpha=0, coupling=coupling)
    data = make_table()
    with pytest.raises(ValueError, match="no minimum exists for 'x1', 'x3':"):
        jaxpl.fit(data.assign(x3=1 - 2 * data["x1"]), alpha=0, coupling=coupling)


@pytest.mark.parametrize("coupling", ["and", "symmetric"])
def test_unpenalised_pair_with_empty_contingency_cell_raises(coupling):
    data = make_table_with_empty_cell()
    for options in ({"alpha": 0}, {"alpha": 0.1, "penalty_weights": make_pair_weights(("x1", "x2", 0))}):
        with pytest.raises(ValueError, match="no minimum exists for 'x1', 'x2'"):
            jaxpl.fit(data, coupling=coupling, **options)


@pytest.mark.parametrize("coupling", ["and", "symmetric"])
def test_refit_with_empty_contingency_cell_reports_no_minimum(coupling):
    network = jaxpl.fit(make_table_with_empty_cell(), alpha=0.1, coupling=coupling)
    refitted = network.refit()
    assert not refitted.converged
    assert list(refitted.nodes["status"]) == ["no minimum"] * 2 + ["converged"] * 10
    assert refitted.edges["log_odds"].abs().max() < 6
    assert "No refit exists for 'x1', 'x2'" in refitted.summary()


def test_separation_by_continuous_feature_raises_only_at_zero_alpha():
    data = make_table("mixed")
    data["x12"] = (data["x1"] > data["x1"].median()) * 1
    with pytest.raises(ValueError, match="no minimum exists for 'x12'"):
        jaxpl.fit(data, alpha=0)
    assert_certified(jaxpl.fit(data, alpha=0.02), data)


def test_single_sample_in_contingency_cell_gives_minimum():
    data = make_table_with_empty_cell()
    data.loc[data["x1"].idxmax(), "x2"] = 0
    assert_certified(jaxpl.fit(data, alpha=0), data)


def test_unpenalised_class_wider_than_sample_count_raises():
    with pytest.raises(ValueError, match="penalty weight of 0"):
        jaxpl.fit(split_layers(make_table(n=10, p=120)), alpha=0.5, penalty_weights={("a", "a"): 0})


@pytest.mark.parametrize("coupling", ["and", "symmetric"])
@pytest.mark.parametrize("alpha", [None, 0.01])
def test_duplicate_and_complement_features_are_reported(coupling, alpha):
    data = make_table("ising")
    data = data.assign(x2=data["x1"], x6=1 - data["x5"])
    network = jaxpl.fit(data, alpha=alpha, coupling=coupling)
    assert_certified(network, data)
    assert network.adjacency[0, 1] > 0 > network.adjacency[4, 5]
    for expected_text in ("'x1' = 'x2'", "'x5' = 'x6'", "separation"):
        assert expected_text in network.summary()
