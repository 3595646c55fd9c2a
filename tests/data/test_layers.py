"""Layers, edge classes and transforms."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxpl
from tests.studies import (
    MODELS,
    N,
    assert_certified,
    assert_same_network,
    get_edge_weights,
    make_pair_weights,
    make_table,
    split_layers,
)


def test_layers_are_joined_by_id():
    data = make_table("mixed")
    layers = split_layers(data, 1)
    network = jaxpl.fit(layers | {"b": layers["b"].iloc[::-1]}, alpha=0.08)
    assert_same_network(network, jaxpl.fit(data, alpha=0.08))
    assert list(network.nodes["layer"]) == ["a"] + 11 * ["b"]
    between_count = (network.edges["source_layer"] != network.edges["target_layer"]).sum()
    assert list(network.edge_classes["edges"]) == [0, between_count, len(network.edges) - between_count]
    assert list(network.edge_classes["pairs"]) == [0, 11, 55]


def test_partial_layer_is_reported_and_disjoint_layers_are_rejected():
    layers = split_layers(make_table())
    network = jaxpl.fit(layers | {"b": layers["b"].iloc[30:]}, alpha=0.08)
    assert "Layer 'b' lacks 30 of the 200 samples" in network.summary()
    assert list(network.nodes["observed"]) == 6 * [N] + 6 * [N - 30]
    with pytest.raises(ValueError, match="share no sample ids.*'s1'.*'S1'"):
        jaxpl.fit(layers | {"b": layers["b"].rename(index=str.upper)})


def test_name_in_two_layers_needs_its_layer():
    layers = split_layers(make_table())
    layers["b"] = layers["b"].set_axis(layers["a"].columns, axis=1)
    pairs = make_pair_weights(("x1", "x1", 0))
    with pytest.raises(ValueError, match="several layers"):
        jaxpl.fit(layers, penalty_weights=pairs)
    pairs = pairs.assign(source_layer="a", target_layer="b")
    network = jaxpl.fit(layers, alpha=0.9, penalty_weights=pairs)
    assert network.edges[["source", "source_layer", "target", "target_layer"]].values.tolist() == [
        ["x1", "a", "x1", "b"]
    ]
    assert_certified(network, layers, penalty_weights=pairs)


@pytest.mark.parametrize(("family", "coupling"), MODELS)
def test_pair_enters_at_its_weighted_correlation(family, coupling):
    data = make_table(family)
    max_correlation = np.abs(data.corr().to_numpy()[:6, 6:]).max()
    options = {
        "coupling": coupling,
        "penalty_weights": {("a", "a"): np.inf, ("b", "b"): np.inf, ("a", "b"): 0.5},
    }
    path = jaxpl.fit_path(split_layers(data), [2 * max_correlation - 0.002, 2 * max_correlation + 0.002], **options)
    assert [len(network.edges) for network in path] == [1, 0]


@pytest.mark.parametrize(
    ("coupling", "options"),
    [
        *product(["or", "symmetric"], [{}, {"select": "ebic"}, {"alpha": 0}]),
        ("or", {"select": "stars"}),
        ("symmetric", {"select": "cv"}),
    ],
    ids=str,
)
def test_selection_rules_respect_forbidden_and_unpenalised_pairs(coupling, options):
    layers = split_layers(make_table("mixed"))
    penalty_weights = [dict.fromkeys([("a", "a"), ("a", "b"), ("b", "b")], np.inf), make_pair_weights(("x1", "x9", 0))]
    network = jaxpl.fit(layers, coupling=coupling, penalty_weights=penalty_weights, **options)
    assert network.edges[["source", "target"]].values.tolist() == [["x1", "x9"]]
    assert_certified(network, layers, penalty_weights=penalty_weights)


def simulate_counts(p=12, depth=0.7):
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.poisson(rng.lognormal(0, depth, (N, 1)) * rng.lognormal(4, 0.4, (N, p)))) + 1


FORMULAS = {
    "rank": lambda x: stats.norm.ppf(x.rank() / (len(x) + 1)),
    "log": np.log,
    "clr": lambda x: np.log(x).sub(np.log(x).mean(axis=1), axis=0),
    "pearson": lambda x: (x - (mu := np.outer(x.sum(axis=1), x.sum()) / x.sum().sum())) / np.sqrt(mu + mu**2 / 100),
}


@pytest.mark.parametrize("transform", FORMULAS)
def test_transforms_match_their_formulas(transform):
    data = simulate_counts(depth=0.2)
    network, expected = jaxpl.fit(data, alpha=0.05, transform=transform), FORMULAS[transform](data)
    assert_certified(network, expected)
    assert network.score(data) == pytest.approx(jaxpl.fit(expected, alpha=0.05).score(expected), rel=1e-5)


def test_transform_applies_to_one_layer():
    layers = split_layers(simulate_counts())
    network = jaxpl.fit(layers, alpha=0.05, transform={"b": "log"})
    assert_certified(network, layers | {"b": np.log(layers["b"])})


def test_raw_counts_need_an_explicit_transform():
    with pytest.raises(ValueError, match="raw counts"):
        jaxpl.fit(simulate_counts(40), alpha=0.5)
    assert len(jaxpl.fit(simulate_counts(40), transform="none").edges) > 40
    assert len(jaxpl.fit(simulate_counts(40), transform="log_cpm").edges) <= 2


def test_top_variance_applies_per_layer():
    layers = split_layers(make_table())
    kept = {name: layer[layer.var().nlargest(4).index] for name, layer in layers.items()}
    network = jaxpl.fit(layers, alpha=0.05, top_variance=4)
    assert get_edge_weights(network.edges) == pytest.approx(
        get_edge_weights(jaxpl.fit(kept, alpha=0.05).edges), abs=1e-3
    )
    assert (network.nodes["status"] == "below top_variance").sum() == 4


@pytest.mark.parametrize("coupling", ["or", "symmetric"])
def test_mixed_graph_is_recovered_with_its_signs(coupling):
    study = jaxpl.simulate(1000, 12, family="mixed", graph="chain")
    network = jaxpl.fit(study.data, coupling=coupling)
    found, truth = get_edge_weights(network.refit().edges), get_edge_weights(study.edges)
    assert study.score(network.edges).f1 > 0.9
    assert {edge: found[edge] for edge in truth} == pytest.approx(truth, abs=0.15)
