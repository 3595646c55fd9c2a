"""Outlier weights by layer, and the `outliers` option."""

import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl.fitting.context import FitContext
from jaxpl.options import Options
from tests.cells import force_streaming
from tests.studies import assert_certified, make_table, split_layers


def simulate_with_outlier():
    data = make_table()
    data.loc["s8"] += 40 * np.random.default_rng(0).normal(size=data.shape[1])
    return data


@pytest.mark.parametrize("seed", range(3))
def test_partial_layer_is_evaluated_on_its_observed_samples(seed):
    rng = np.random.default_rng(seed)
    protein = pd.DataFrame(rng.normal(size=(100, 4)) @ rng.normal(size=(4, 140)) + rng.normal(size=(100, 140)))
    protein.iloc[7] *= 10
    layers = {"rna": pd.DataFrame(rng.normal(size=(220, 30))), "protein": protein}
    layers = {name: layer.rename(index="s{}".format) for name, layer in layers.items()}
    joined = FitContext.from_data(layers, Options(), robust=True)
    alone = FitContext.from_data(layers["protein"], Options(), robust=True)
    assert "s7" in alone.sample_weights
    assert joined.sample_weights == pytest.approx(alone.sample_weights)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_outlier_note_names_the_layer(is_streamed, monkeypatch):
    if is_streamed:
        force_streaming(monkeypatch)
    layers = {"a": split_layers(make_table())["a"], "b": split_layers(simulate_with_outlier())["b"]}
    context = FitContext.from_data(layers, Options(), robust=True)
    (note,) = (note for note in context.collect_notes() if "less weight" in note)
    assert context.dataset.is_streamed == is_streamed
    assert "layer 'b'" in note and "'s8'" in note


def test_outliers_option_overrides_the_default_of_each_rule():
    data = simulate_with_outlier()
    assert list(jaxpl.fit(data).sample_weights.index) == ["s8"]
    assert jaxpl.fit(data, outliers="keep").sample_weights.empty
    network = jaxpl.fit(data, alpha=0.2, outliers="downweight")
    assert list(network.sample_weights.index) == ["s8"]
    assert_certified(network, data)


@pytest.mark.parametrize(("outliers", "expected_count"), [(None, 1), ("keep", 0)])
def test_outliers_option_applies_to_subsets_of_samples(outliers, expected_count):
    context = FitContext.from_data(simulate_with_outlier(), Options(outliers=outliers), robust=True)
    assert len(context.restrict_to(context.dataset, np.arange(100)).sample_weights) == expected_count
