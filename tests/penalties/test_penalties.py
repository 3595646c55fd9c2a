"""Each penalty's methods against one another and against a numerical minimum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

from jaxpl.penalties.group import GroupNorm, compute_size_factor
from jaxpl.penalties.l1 import L1

THRESHOLD = np.array([0.3, 0.3, 0.0, 0.9, 0.9, 0.2])
GROUP = np.array([0, 0, 2, 1, 1, 2])
SIZE = np.array([4.0, 4, 2, 4, 4, 2])


def compute_group_norm(x):
    return sum(
        THRESHOLD[slots[0]] * np.sqrt(2 * len(slots)) * np.linalg.norm(x[:, slots]) for slots in ([0, 1], [3, 4], [5])
    )


@pytest.mark.parametrize(
    ("penalty", "reference_value"),
    [
        (L1(THRESHOLD), lambda x: np.sum(THRESHOLD * np.abs(x))),
        (GroupNorm(THRESHOLD, GROUP, 2, SIZE), compute_group_norm),
    ],
)
def test_value_prox_and_violation(penalty, reference_value):
    point = np.random.default_rng(0).normal(size=(2, 6))
    step_size = 1.2
    with jax.enable_x64(True):
        proximal_point = np.asarray(penalty.apply_prox(jnp.asarray(point), step_size))
        assert penalty.compute_value(point) == pytest.approx(reference_value(point))
        assert penalty.compute_increase(point, proximal_point) == pytest.approx(
            reference_value(proximal_point) - reference_value(point)
        )
        gradient = (proximal_point - point) / step_size
        assert (
            penalty.compute_violation(proximal_point, gradient).max()
            < 1e-12
            < 0.01
            < penalty.compute_violation(proximal_point, 1.1 * gradient).max()
        )
        assert ((penalty.compute_dual_norm(point / step_size) <= THRESHOLD) == (proximal_point == 0)).all()

    def compute_objective(x):
        return np.sum((x - point.ravel()) ** 2) / (2 * step_size) + reference_value(x.reshape(2, 6))

    assert 0 < np.count_nonzero(proximal_point) < 12
    assert (
        compute_objective(proximal_point.ravel())
        <= optimize.minimize(compute_objective, point.ravel(), method="Powell").fun + 1e-9
    )


@pytest.mark.parametrize("null_probability", [1e-2, 1e-5])
def test_size_factor_equalises_null_selection_probability(null_probability):
    size = np.array([1, 2, 4, 9, 25, 100])
    z = stats.norm.isf(null_probability / 2)
    probability = stats.chi2.sf(size * (z * compute_size_factor(size, 1 / z)) ** 2, size)
    assert (probability < 1.5 * null_probability).all() and (probability > null_probability / 7).all()
