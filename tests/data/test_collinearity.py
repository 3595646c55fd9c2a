"""Linear combinations of other features are set aside by name."""

import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl.data.preparation import prepare_dataset
from jaxpl.options import Options
from tests.cells import force_streaming
from tests.studies import N, get_edge_weights, make_table, mask_at_random


def simulate_items(item_count=9):
    rng = np.random.default_rng(0)
    latent = 0.7 * rng.normal(size=(N, 1)) + 0.7 * rng.normal(size=(N, item_count))
    return pd.DataFrame((latent + 2).round().clip(0, 4)).add_prefix("item")


def list_combinations(data, **options):
    features = prepare_dataset(data, Options(**options)).features
    return list(features.names[features.status == "linear combination"])


def test_total_is_reported_and_changes_no_edge():
    data = make_table()
    network = jaxpl.fit(data.assign(total=data["x1"] + data["x5"] + data["x9"]))
    assert network.nodes["status"].iloc[-1] == "linear combination"
    assert "'total' (of 'x1', 'x5', 'x9')" in network.summary()
    assert get_edge_weights(network.edges) == pytest.approx(get_edge_weights(jaxpl.fit(data).edges))


@pytest.mark.parametrize("options", [{}, {"family": "ordinal"}, {"transform": "rank"}], ids=str)
def test_total_in_first_column_is_found(options):
    items = simulate_items(6)
    assert list_combinations(items.sum(axis=1).to_frame("total").join(items), **options) == ["total"]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_subscales_rounded_means_and_differences_are_found(is_streamed, monkeypatch):
    if is_streamed:
        force_streaming(monkeypatch)
    items = simulate_items()
    derived = {
        "subscale": items.iloc[:, :4].sum(axis=1),
        "mean": items.mean(axis=1).round(2),
        "change": items["item8"] - items["item7"],
    }
    assert list_combinations(items.assign(**derived)) == list(derived)


@pytest.mark.parametrize("item_count", [9, 60])
def test_total_is_found_with_missing_values(item_count):
    items = mask_at_random(simulate_items(item_count), 0.03)
    assert list_combinations(items.assign(total=items.iloc[:, :9].sum(axis=1, skipna=False))) == ["total"]


def test_total_is_found_beside_a_wide_layer():
    items = simulate_items()
    genes = pd.DataFrame(np.random.default_rng(1).normal(size=(N, 2 * N)))
    assert list_combinations({"genes": genes, "items": items.assign(total=items.sum(axis=1))}) == ["total"]


@pytest.mark.parametrize(
    "simulate",
    [
        lambda rng: make_table().assign(copy=lambda data: 2 * data["x1"]),
        lambda rng: make_table().assign(noisy=lambda data: data["x1"] + data["x2"] + 0.2 * rng.normal(size=N)),
        lambda rng: rng.dirichlet(np.ones(8), N),
        lambda rng: (rng.random((150, 120)) < 0.02) * 1,
        lambda rng: rng.normal(size=(30, 40))[rng.integers(30, size=N)],
        lambda rng: rng.normal(size=(N, 5)) @ rng.normal(size=(5, 40)),
    ],
    ids=["duplicate", "noisy sum", "shares", "rare binary", "repeated samples", "low rank"],
)
def test_other_collinearity_keeps_all_features(simulate):
    assert not list_combinations(simulate(np.random.default_rng(0)), transform="none")
