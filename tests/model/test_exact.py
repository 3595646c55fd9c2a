import itertools
import math

import numpy as np
import pytest
from scipy import sparse

from jaxpl.errors import InputError
from jaxpl.model import exact

CHAIN = np.array([[0, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0]]), np.full(3, -0.1)


def test_worked_values():
    assert exact.states(3)[-1].tolist() == [1, 1, 1]
    assert exact.potentials(*CHAIN)[-1] == pytest.approx(2.0138, abs=1e-4)
    assert exact.conditional_probability(*CHAIN, {0: 1, 2: 1}, {1: 1}) == pytest.approx(0.4761, abs=1e-4)
    assert exact.conditional_probability(*CHAIN, {0: 1}, {1: 1}) == pytest.approx(0.69, abs=1e-4)
    assert exact.conditional_probability(*CHAIN, {1: -1}, {1: 1}) == 0


def test_probabilities_match_explicit_enumeration():
    rng = np.random.default_rng(0)
    upper = np.triu(rng.normal(size=(5, 5)), 1)
    tau = rng.normal(size=5)
    all_states = np.array(list(itertools.product([-1, 1], repeat=5)))
    expected = np.array([math.exp(tau @ x + x @ upper @ x) for x in all_states])
    model = sparse.csr_array(upper + upper.T), tau
    np.testing.assert_array_equal(exact.states(5), all_states)
    np.testing.assert_allclose(exact.probabilities(*model), expected / expected.sum())
    assert exact.partition_function(*model) == pytest.approx(expected.sum())


def test_large_couplings_do_not_overflow():
    model = [[0, 1000], [1000, 0]], [0, 0]
    np.testing.assert_allclose(exact.probabilities(*model), [0.5, 0, 0, 0.5])
    assert exact.partition_function(*model, log=True) == pytest.approx(1000 + math.log(2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((21, 21)), np.zeros(21), {}), "1 to 20 nodes"),
        ((np.triu(CHAIN[0]), CHAIN[1], {}), "symmetric"),
        ((CHAIN[0], [0, 0], {}), "p x p"),
        ((*CHAIN, {0: 0}), "-1 or"),
        ((*CHAIN, {3: 1}), "no node 3"),
    ],
)
def test_invalid_model_raises_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        exact.conditional_probability(*arguments)
