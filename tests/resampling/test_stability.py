"""`python -m benchmarks.accuracy stability resampling` repeats these simulations on more graphs and seeds."""

import numpy as np
import pandas as pd
import pytest

import jaxpl
from benchmarks import hard_cases as hard
from jaxpl.data.preparation import prepare_dataset
from jaxpl.fitting.resampler import Resampler
from jaxpl.options import Options
from jaxpl.resampling.bounds import compute_false_edge_bound
from tests.studies import N, get_edge_weights, make_covariates, make_pair_weights, make_table, split_layers


@pytest.mark.parametrize("graph", ["hub", "empty"])
def test_false_edges_are_bounded_and_true_ones_found(graph):
    simulation = jaxpl.simulate(300, 200, graph=graph)
    stable = jaxpl.stability_selection(simulation.data, pfer=5)
    assert len(get_edge_weights(stable.edges).keys() - get_edge_weights(simulation.edges).keys()) <= 5
    assert simulation.score(stable.edges).recall >= 0.6
    selected = stable.frequencies["frequency"].sum()
    threshold = stable.edge_classes["threshold"][0]
    assert stable.bound == pytest.approx(compute_false_edge_bound(selected, 19900, threshold, 50, "unimodal"))
    assert stable.bound <= 5 and "unimodal" in stable.summary() and "not the data" not in stable.summary()


@pytest.mark.parametrize(
    ("family", "coupling", "n", "p"),
    [
        ("mixed", "or", N, 12),
        ("mixed", "symmetric", N, 12),
        ("gaussian", "or", 120, 420),
        ("gaussian", "concord", 120, 420),
    ],
)
def test_frequencies_match_separate_fits(family, coupling, n, p):
    data = make_table(family, n, p)
    options = {"coupling": coupling, "transform": "rank", "covariates": make_covariates(data)}
    stable = jaxpl.stability_selection(data, pairs=3, assumption="none", **options)
    resampler = Resampler.from_dataset(prepare_dataset(data, Options()), 0, "halves")
    alpha = stable.run["selection"]["alpha"]
    fits = pd.DataFrame(
        [get_edge_weights(jaxpl.fit(data.iloc[resampler.draw_half(i)], alpha=alpha, **options).edges) for i in range(6)]
    )
    found = stable.frequencies.assign(total=lambda edges: 6 * edges["weight"] * edges["frequency"])
    totals = get_edge_weights(found, "total")
    expected = fits.sum().to_dict()
    assert max(abs(totals.get(edge, 0) - expected.get(edge, 0)) for edge in totals | expected) < 3e-3
    assert 6 * found["frequency"].sum() == pytest.approx(fits.count().sum(), rel=0.01)


def test_layer_count_does_not_reduce_power():
    case = hard.simulate_clear_pairs(np.random.default_rng(500))
    stable = jaxpl.stability_selection(hard.split_layers(case.data, 20))
    true, false, _ = case.count_edges(stable.edges)
    assert true >= 90 and false <= 2
    assert stable.bound == pytest.approx(stable.edge_classes["bound"].sum()) and stable.bound <= 2


def test_dense_layer_does_not_exhaust_cross_layer_budget():
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(N, 100)) + 3 * rng.normal(size=(N, 10)).repeat(10, axis=1)
    other = rng.normal(size=(N, 100))
    other[:, :10] += 0.3 * dense[:, ::10]
    stable = jaxpl.stability_selection({"a": dense, "b": other}, pairs=10)
    assert stable.edge_classes["penalty_weight"][1] < 1 and stable.edge_classes["edges"][1] >= 3


def test_prior_weights_keep_the_bound():
    priors = make_pair_weights(*((i, i + 1, 0.3) for i in range(0, 100, 2)))
    noise = hard.simulate_clear_pairs(np.random.default_rng(0), 0).data
    stable = jaxpl.stability_selection(noise, penalty_weights=priors)
    assert len(stable.edges) <= 2 and stable.bound <= 2 and "were raised" in stable.summary()


def test_indirect_pairs_are_unstable_and_binding_bound_is_reported():
    case = hard.simulate_mediators(np.random.default_rng(500))
    stable = jaxpl.stability_selection(case.data, pfer=1)
    indirect = stable.frequencies[stable.frequencies["indirect"]]
    assert len(indirect) and not case.get_true_weights(indirect).any() and case.count_edges(stable.edges)[1] <= 1
    assert "The bound, not the data" in stable.summary()


def test_forbidden_class_has_no_edges_and_zero_bound():
    stable = jaxpl.stability_selection(split_layers(make_table()), penalty_weights={("a", "b"): np.inf})
    assert (stable.frequencies["source_layer"] == stable.frequencies["target_layer"]).all()
    assert stable.edge_classes["bound"][1] == 0 and len(stable.edges) >= 4


def test_rare_item_exclusions_are_counted():
    data = make_table("ising").assign(x12=np.arange(N) < 3)
    stable = jaxpl.stability_selection(data)
    assert list(stable.nodes["left_out"]) == [0] * 11 + [50]
    assert "'x12' (50)" in stable.summary() and stable.converged


@pytest.mark.parametrize("coupling", ["and", "symmetric"])
def test_tiny_sparse_binary_table_has_no_stable_edges(coupling):
    data = (np.random.default_rng(0).random((11, 8)) < 0.2) * 1
    stable = jaxpl.stability_selection(data, coupling=coupling)
    assert stable.bound <= 2 and stable.edges.empty and len(stable.nodes) == 8
    assert "Halves of 11 samples can show nothing" in stable.summary()
