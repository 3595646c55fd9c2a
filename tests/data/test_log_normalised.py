"""Depth makes no edges in log-normalised counts."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxpl
from jaxpl.data.new_samples import encode_samples
from jaxpl.data.preparation import prepare_dataset
from jaxpl.options import Options
from tests.cells import force_streaming, get_edge_pairs, get_true_pairs, simulate_counts

COUNTS = simulate_counts(p=200).astype(float)
LOGGED = np.log1p(1e4 * COUNTS.div(COUNTS.sum(axis=1), axis=0))


def test_default_fit_finds_planted_pairs_without_depth_edges():
    network = jaxpl.fit(LOGGED)
    assert get_true_pairs() <= get_edge_pairs(network)
    assert len(get_edge_pairs(network) - get_true_pairs()) <= 200 / 20
    assert "log-normalised" in network.summary()


def test_transform_none_leaves_values_unadjusted():
    np.testing.assert_array_equal(prepare_dataset(LOGGED, Options(transform="none")).values, LOGGED.T)


@pytest.mark.parametrize(
    "data",
    [LOGGED / np.log(2), LOGGED / np.log(10), LOGGED.round(2), LOGGED.iloc[:, :15], LOGGED.head(30)],
    ids=["base 2", "base 10", "rounded", "gene subset", "few cells"],
)
def test_variants_are_detected(data):
    assert prepare_dataset(data, Options()).features.layers[0].transform == "log_normalised"


def test_sparse_and_streamed_input_match_dense_input(monkeypatch):
    data = LOGGED.assign(once=LOGGED["g0"].max() * (np.arange(len(LOGGED)) == 5), never=0.0)
    dense = prepare_dataset(data, Options())
    matrix = sparse.csr_array(data.to_numpy(np.float32))
    np.testing.assert_allclose(prepare_dataset(matrix, Options()).values, dense.values, atol=1e-3)
    force_streaming(monkeypatch)
    streamed = prepare_dataset(matrix, Options())
    assert list(streamed.features.status[-2:]) == list(dense.features.status[-2:]) == ["seen once", "constant"]
    np.testing.assert_allclose(streamed.values.read_all(), dense.values, atol=1e-3)
    np.testing.assert_allclose(streamed.terms, dense.terms, atol=1e-4)


def test_new_samples_are_adjusted_as_in_the_fit():
    data = LOGGED.assign(treated=np.arange(len(LOGGED)) % 2)
    data.iloc[1, :200] = 0
    data.iloc[2, 7] = np.nan
    dataset = prepare_dataset(data, Options())
    values, terms, _ = encode_samples(data.head(4), None, dataset.features, np.empty((0, 4)))
    assert dataset.nodes.discrete[-1] and np.isfinite(terms).all()
    np.testing.assert_allclose(values, dataset.values[:, :4])
    np.testing.assert_allclose(terms, dataset.terms[:, :4])


@pytest.mark.parametrize(("low", "high"), [(18, 90), (-2, 2), (0.1, 3)])
def test_other_measurement_in_the_layer_is_rejected_by_name(low, high):
    other = pd.Series(np.random.default_rng(0).uniform(low, high, len(LOGGED)), LOGGED.index)
    with pytest.raises(jaxpl.InputError, match="'other' are on another scale"):
        prepare_dataset(LOGGED.assign(other=other), Options())
    assert prepare_dataset(LOGGED.assign(other=other), Options(covariates="other")).features.layers[0].depth_term_count
