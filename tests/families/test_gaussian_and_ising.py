"""Hand-derived derivatives against automatic differentiation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

from jaxpl.families import Ising
from jaxpl.families.gaussian import Concord, FreeGaussian, Gaussian, compute_gaussian_loss

FAMILIES = [Gaussian(), FreeGaussian(), Concord(), Ising()]
LOSSES_AT_DIAGONAL = {
    Gaussian(): lambda eta, y, w, d: jnp.sum(w * (y - eta) ** 2) / 2,
    FreeGaussian(): lambda eta, y, w, d: (d * jnp.sum(w * (y - eta / d) ** 2) - jnp.log(d)) / 2,
    Concord(): lambda eta, y, w, d: jnp.sum(w * (d * y - eta) ** 2) / 2 - jnp.log(d),
    Ising(): lambda eta, y, w, d: jnp.sum(w * (jnp.log1p(jnp.exp(eta)) - y * eta)),
}
each_family = pytest.mark.parametrize("family", FAMILIES, ids=repr)


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64(True):
        yield


def draw_node_inputs(family, seed=0):
    rng = np.random.default_rng(seed)
    eta, y = rng.normal(size=(2, 30))
    return 2 * eta, (y > 0) * 1.0 if family == Ising() else 1.3 * y + eta, rng.dirichlet(np.ones(30))


@each_family
def test_loss_residual_and_curvature_match_autodiff(family):
    arguments = draw_node_inputs(family)
    reference_loss = LOSSES_AT_DIAGONAL[family]
    diagonal = family.compute_diagonal(*arguments)
    np.testing.assert_allclose(family.compute_loss(*arguments), reference_loss(*arguments, diagonal))
    np.testing.assert_allclose(family.compute_residual(*arguments), -jax.jit(jax.grad(family.compute_loss))(*arguments))
    hessian = jax.jit(jax.hessian(reference_loss))(*arguments, diagonal)
    np.testing.assert_allclose(np.diag(family.compute_curvature(*arguments)), hessian, atol=1e-14)


@pytest.mark.parametrize("family", [FreeGaussian(), Concord()], ids=repr)
def test_diagonal_minimises_loss(family):
    arguments = draw_node_inputs(family)
    optimum = optimize.minimize_scalar(lambda d: float(LOSSES_AT_DIAGONAL[family](*arguments, d)), bounds=(0.01, 20))
    assert float(family.compute_diagonal(*arguments)) == pytest.approx(optimum.x, abs=1e-4)


def test_gaussian_loss_is_the_normal_density():
    expected = -jax.scipy.stats.norm.logpdf(0.7, 0.3 / 2.5, 2.5**-0.5) - np.log(2 * np.pi) / 2
    np.testing.assert_allclose(compute_gaussian_loss(np.array(0.3), 0.7, 2.5), expected)


@each_family
def test_curvature_rate_bounds_change_in_log_curvature(family):
    rng = np.random.default_rng(1)
    y, column, other = rng.normal(size=(3, 4000, 8))
    y = (y > 0) * 1.0 if family == Ising() else y / np.sqrt(np.mean(y**2, axis=1, keepdims=True))
    column += rng.uniform(-6, 6, (4000, 1)) * y
    column /= np.sqrt(np.mean(column**2, axis=1, keepdims=True))
    eta = rng.normal(0, 2, (4000, 1)) * column + rng.exponential(0.3, (4000, 1)) * other

    def compute_rate(eta, y, column):
        curvature = jax.grad(jax.grad(lambda t: family.compute_loss(eta + t * column, y, jnp.full(8, 1 / 8))))
        return jnp.abs(jax.grad(curvature)(0.0)) / curvature(0.0)

    rates = jax.jit(jax.vmap(compute_rate))(eta, y, column)
    assert (rates <= family.compute_curvature_rate(np.abs(column).max(axis=1)) + 1e-9).all()


def test_extreme_log_odds_stay_finite():
    eta = jnp.array([-800.0, 800.0])
    y = jnp.array([1.0, 1.0])
    weights = jnp.full(2, 0.5)
    assert float(Ising().compute_loss(eta, y, weights)) == pytest.approx(400)
    np.testing.assert_allclose(Ising().compute_residual(eta, y, weights), [0.5, 0])
