import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxpl
from jaxpl.model.objectives import concord_objective, ising_conditional, ising_objective, symmetric_objective
from tests.studies import P, make_table

CHAIN = 0.5 * (np.eye(3, k=1) + np.eye(3, k=-1))
THRESHOLDS = np.full(3, -0.1)


def test_gaussian_worked_value():
    precision = np.linalg.inv([[1, 0.5], [0.5, 1]])
    assert float(jaxpl.gaussian_log_pseudolikelihood(precision, [[1.0, 0.0]])) == pytest.approx(-2.384, abs=5e-4)


def test_gaussian_terms_are_ratios_of_joint_to_marginal_densities():
    x = np.random.default_rng(0).normal(size=(9, 4))
    covariance = np.cov(x.T)
    joint = stats.multivariate_normal(cov=covariance).logpdf(x).sum()
    other_nodes = [np.delete(np.arange(4), j) for j in range(4)]
    expected = sum(
        joint - stats.multivariate_normal(cov=covariance[np.ix_(others, others)]).logpdf(x[:, others]).sum()
        for others in other_nodes
    )
    rows = jax.jit(jax.vmap(jaxpl.gaussian_log_pseudolikelihood, (None, 0)))(np.linalg.inv(covariance), x[:, None])
    assert float(rows.sum()) == pytest.approx(expected, rel=1e-5)


def test_ising_terms_are_ratios_of_potentials():
    def compute_potential(x):
        return np.exp(THRESHOLDS @ x + x @ CHAIN @ x / 2)

    assert compute_potential(np.ones(3)) == pytest.approx(2.0138, abs=1e-4)
    states = np.array(list(itertools.product([-1.0, 1.0], repeat=3)))[1:]
    expected = sum(
        np.log(compute_potential(x) / (compute_potential(x) + compute_potential(x * flip)))
        for x in states
        for flip in 1 - 2 * np.eye(3)
    )
    value = jax.jit(jaxpl.ising_log_pseudolikelihood)(CHAIN, THRESHOLDS, states)
    assert float(value) == pytest.approx(expected, rel=1e-5)
    probability = jax.nn.sigmoid(ising_conditional(CHAIN, THRESHOLDS, jnp.ones((1, 3))))[0]
    assert float(probability[0] * probability[2]) == pytest.approx(0.4761, abs=1e-4)


def assert_stationary(objective, matrix):
    """The gradient along symmetric changes vanishes on the support."""
    gradient = np.asarray(jax.jit(jax.grad(objective))(matrix))
    assert np.count_nonzero(matrix) > 2 * P
    np.testing.assert_allclose((gradient + gradient.T)[matrix != 0] / 2, 0, atol=3e-4)


def make_standardised_table():
    data = make_table().to_numpy()
    return (data - data.mean(axis=0)) / data.std(axis=0)


def test_the_symmetric_fit_is_stationary_for_its_public_objective():
    z = make_standardised_table()
    precision = jaxpl.fit(z, alpha=0.08, coupling="symmetric").precision.toarray()
    assert_stationary(lambda matrix: symmetric_objective(matrix, z, 0.08), precision)


def test_the_concord_fit_is_stationary_for_its_public_objective():
    z = make_standardised_table()
    rows = np.eye(P) - jaxpl.fit(z, alpha=0.08, coupling="concord").coefficients.toarray()
    omega = rows / np.sqrt(np.diag(rows @ np.corrcoef(z.T)))[:, None]
    assert_stationary(lambda matrix: concord_objective(matrix, z, 0.08), omega)


def test_the_ising_fit_is_stationary_for_its_public_objective():
    x = 2 * make_table("ising").to_numpy() - 1
    network = jaxpl.fit(x, alpha=0.08, coupling="symmetric")
    packed = network.adjacency.toarray() + np.diag(network.nodes["threshold"])
    assert_stationary(lambda matrix: ising_objective(matrix, jnp.diagonal(matrix), x, 0.08), packed)
