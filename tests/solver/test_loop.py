"""The operators' gradients against autodiff, and the loop's promise of descent."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpl.families import Ising
from jaxpl.families.gaussian import Concord, FreeGaussian, Gaussian
from jaxpl.penalties.l1 import L1
from jaxpl.solver import loop, operators

ROUTES = [
    *((family, "build_sample_operator") for family in (Gaussian(), FreeGaussian(), Concord(), Ising())),
    (Gaussian(), "build_gram_operator"),
    (Gaussian(), "build_correlation_operator"),
    (Ising(), "build_modelled_operator"),
]
each_route = pytest.mark.parametrize(("family", "route"), ROUTES, ids=str)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def first_node(family, route, start):
    """Node 0 on 8 heavy-tailed, correlated predictors: its operator, and its loss written out."""
    rng = np.random.default_rng(0)
    x = rng.standard_t(2, (9, 40)) + 3 * rng.normal(size=40)
    if family == Ising():
        x[0] = x[0] > np.quantile(x[0], 0.9)
    z = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    response, spread = (x, x.std(axis=1)) if family == Ising() else (z, np.ones(9))
    weights = np.full((1, 40), 1 / 40)
    parts = (z, response, weights, spread, np.abs(z).max(axis=1), np.zeros(9), z @ z.T / 40)
    data, index = operators.Data(*map(jnp.asarray, parts)), jnp.arange(1, 9)
    if route == "build_modelled_operator":  # it takes all columns, so the node's own is left out
        others = {"z": data.z[1:], "peak": data.peak[1:], "skew": data.skew[1:]}
        data, index = data._replace(**others, correlation=data.correlation[1:, 1:]), None
    operator = getattr(operators, route)(operators.Regression(family, data, jnp.int32(0), index, None), start)
    return operator.smooth, lambda b: family.compute_loss(b @ z[1:] / spread[0], response[0], weights[0])


@each_route
def test_gradient_matches_autodiff(family, route):
    @jax.jit
    def both(at):
        smooth, loss = first_node(family, route, at)
        return smooth.gradient(at), jax.grad(loss)(at)

    np.testing.assert_allclose(*both(np.linspace(-0.4, 0.5, 8)), atol=1e-12)


@each_route
def test_descent_from_bad_starts(family, route):
    threshold = jnp.full(8, 0.02)

    def run(start):
        smooth, loss = first_node(family, route, start)

        def step(state, _):
            ceiling = loss(state.x) + threshold @ jnp.abs(state.x) + state.slack
            return loop.take_proximal_step(smooth, L1(threshold), 0.0, state), (ceiling, state.slack, state.error)

        return jax.lax.scan(step, loop.minimise(smooth, L1(threshold), start, 0.0, 0), length=1500)[1]

    starts = np.random.default_rng(0).normal(size=(20, 8)) * np.geomspace(0.01, 10, 20)[:, None]
    ceiling, slack, error = map(np.asarray, jax.jit(jax.vmap(run))(starts))
    # The objective stays under a ceiling that starts at its first value and never rises.
    assert np.diff(ceiling).max() <= 1e-10
    assert slack.min() >= 0
    assert error.min(axis=1).max() < 1e-6
