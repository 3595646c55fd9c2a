"""A table that is too large for memory is rejected before it is allocated."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import jaxpl
from jaxpl.data.preparation import prepare_dataset
from jaxpl.options import Options


@pytest.fixture(autouse=True)
def limit_available_memory(monkeypatch):
    monkeypatch.setattr("jaxpl.memory.get_available_memory", lambda: 3e9)


def simulate_noise(n, p):
    return np.random.default_rng(0).normal(size=(n, p))


def make_barcodes(n):
    return [f"cell{row % 30_000}" for row in range(n)]


@pytest.mark.parametrize(
    ("make_input", "message"),
    [
        (lambda: (np.broadcast_to(1.0, (4_000_000, 60)), None), "4,000,000 x 60 needs about"),
        (lambda: (sparse.csr_array((500_000, 30_000)), None), r"500,000 x 30,000 \(made dense\) needs about"),
        (lambda: (simulate_noise(30_000, 4), make_barcodes(30_000)), "29,999 degrees of freedom"),
        (lambda: (simulate_noise(60_000, 4), make_barcodes(60_000)), "covariates needs about.*29,999 terms"),
    ],
)
def test_oversized_input_is_rejected_before_allocation(make_input, message):
    data, covariates = make_input()
    tracemalloc.start()
    try:
        with pytest.raises(jaxpl.InputError, match=message):
            prepare_dataset(data, Options(covariates=covariates, transform="rank"))
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_estimate_accounts_for_missing_values_and_top_variance(monkeypatch):
    monkeypatch.setattr("jaxpl.memory.get_available_memory", lambda: 4e6)
    data = simulate_noise(1000, 100)
    assert prepare_dataset(data, Options()).n == 1000
    data[0, 0] = np.nan
    with pytest.raises(jaxpl.InputError, match="with missing values.*top_variance"):
        prepare_dataset(data, Options())
    assert len(prepare_dataset(data, Options(top_variance=20)).names) == 20
