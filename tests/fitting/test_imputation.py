"""Imputation neither shrinks edge weights nor creates false edges.

`python -m benchmarks.accuracy missing_values noise` repeats these simulations over more seeds.
"""

import numpy as np
import pytest

import jaxpl
from jaxpl.data.features import OK
from jaxpl.design.compaction import compact
from jaxpl.design.design import standardise
from jaxpl.families.nodes import Nodes
from tests.studies import (
    MODELS,
    N,
    assert_same_network,
    get_edge_weights,
    make_covariates,
    make_table,
    mask_at_random,
    read_real_table,
    shuffle_columns,
    split_layers,
)


@pytest.mark.parametrize(
    ("family", "graph", "coupling"),
    [
        ("gaussian", "hub", "or"),
        ("gaussian", "chain", "symmetric"),
        ("ising", "chain", "and"),
    ],
)
def test_imputation_preserves_accuracy_and_weights(family, graph, coupling):
    simulation = jaxpl.simulate(400, 90, graph=graph, family=family)
    masked = mask_at_random(simulation.data, 0.15)
    filled = masked.fillna(masked.mean() if family == "gaussian" else masked.median())
    complete, imputed, naive = (jaxpl.fit(data, coupling=coupling).edges for data in (simulation.data, masked, filled))
    assert simulation.score(imputed).f1 >= max(simulation.score(complete).f1 - 0.08, simulation.score(naive).f1)
    imputed_weights = get_edge_weights(imputed)
    ratios = [imputed_weights.get(edge, 0) / weight for edge, weight in get_edge_weights(complete.head(20)).items()]
    assert 0.85 <= np.mean(ratios) <= 1.15


def test_imputing_missing_layer_outperforms_dropping_samples():
    scores = []
    for seed in range(2):
        simulation = jaxpl.simulate(200, 90, layers=2, degree=3, seed=seed)
        layers = simulation.data | {"layer2": simulation.data["layer2"].iloc[67:]}
        scores.append([simulation.score(jaxpl.fit(layers, missing=missing).edges).f1 for missing in (None, "drop")])
    imputed_score, dropped_score = np.mean(scores, axis=0)
    assert imputed_score > dropped_score


@pytest.mark.parametrize(
    ("family", "n", "p", "coupling"),
    [
        ("gaussian", 400, 90, "or"),
        ("ising", 400, 90, "and"),
        ("gaussian", 60, 120, "or"),
        ("gaussian", 60, 120, "symmetric"),
    ],
)
def test_null_data_with_missing_values_bounds_false_edges(family, n, p, coupling):
    noise = mask_at_random(make_table(family, n, p, graph="empty"), 0.2)
    noise.iloc[: n // 3, : p // 2] = np.nan
    assert len(jaxpl.fit(noise, coupling=coupling).edges) <= p / 50 + 2


@pytest.mark.parametrize(("family", "coupling"), MODELS)
def test_imputation_with_covariates_is_accurate_and_row_order_invariant(family, coupling):
    data = make_table(family)
    masked = mask_at_random(data, 0.1)
    options = {"alpha": 0.08, "coupling": coupling, "covariates": make_covariates(data)}
    network = jaxpl.fit(masked, **options)
    assert network.converged
    assert list(network.nodes["observed"]) == list(masked.count())
    assert_same_network(network, jaxpl.fit(data, **options), atol=0.15)
    assert_same_network(network, jaxpl.fit(masked.iloc[::-1], **options))


def test_missing_drop_equals_fit_on_complete_rows():
    masked = mask_at_random(make_table(), 0.02)
    network = jaxpl.fit(masked, alpha=0.08, missing="drop")
    assert_same_network(network, jaxpl.fit(masked.dropna(), alpha=0.08), atol=1e-6)
    assert f"{len(masked.dropna())} complete rows of {N}" in network.summary()


def test_layers_without_sample_overlap_have_no_cross_edges():
    layers = split_layers(make_table())
    network = jaxpl.fit({"a": layers["a"].iloc[:101], "b": layers["b"].iloc[100:]})
    assert network.edge_classes["edges"][1] == 0


def test_real_layers_with_missing_values_have_cross_edges_until_shuffled(shared):
    layers = {name: read_real_table(shared, f"cll_{name}") for name in ("drugs", "mutations")}
    layers["drugs"] = layers["drugs"].iloc[:, 2::5]  # one of each drug's five doses
    network = jaxpl.fit(layers)
    assert network.converged and network.edge_classes["edges"][1] > 0
    noise = jaxpl.fit({name: shuffle_columns(layer, len(name)) for name, layer in layers.items()})
    assert len(noise.edges) <= len(network.nodes) / 50 + 2


def test_compaction_preserves_node_moments():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((6, 500)).cumsum(axis=0)
    values[4] = values[3]
    values[5] = 0
    terms = np.vstack([np.ones(500), rng.random(500)])
    status = np.array([OK] * 5 + ["constant"], object)
    design = standardise(values, terms, Nodes.create_continuous(6), status, rng.uniform(0.2, 1, 500))
    design = design.exclude_cells(rng.random(values.shape) < 0.02)

    def compute_moments(design):
        columns = np.vstack([design.z, design.basis])
        return np.einsum("jn,an,bn->jab", design.get_node_weights(), columns, columns)

    assert compact(design).z.shape[1] < 100
    np.testing.assert_allclose(compute_moments(compact(design)), compute_moments(design), atol=1e-12)
