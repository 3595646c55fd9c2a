"""Stepwise selection, against least squares and between NumPy and JAX."""

import jax
import numpy as np
import pytest

from jaxpl.stats.stepwise import Candidates, eliminate_backward, select_stepwise


def test_backward_elimination_equals_repeated_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 8)) + rng.normal(size=(80, 1))
    y = x[:, :3] @ [1, -0.5, 0.3] + rng.normal(size=80)
    kept = list(range(8))
    while True:
        slopes, (rss,), *_ = np.linalg.lstsq(x[:, kept], y)
        t = np.abs(slopes) / np.sqrt(np.diagonal(np.linalg.inv(x[:, kept].T @ x[:, kept])) * rss / (80 - len(kept)))
        if t.min() >= 2.5:
            break
        del kept[t.argmin()]
    columns = np.column_stack([x, y])
    candidates = Candidates(np.full((1, 8), 2.5), np.zeros((1, 8)), None, np.array([80]))
    refit = eliminate_backward((columns.T @ columns / 80)[None], candidates)
    assert list(np.flatnonzero(refit.slopes)) == kept
    np.testing.assert_allclose([refit.slopes[0, kept, 0], refit.abs_t[0, kept]], [slopes, t], rtol=1e-5)


def test_forward_selection_keeps_cause_that_elimination_drops_for_proxies():
    rng = np.random.default_rng(0)
    cause = rng.normal(size=(200, 1, 150))
    effects = cause + rng.normal(size=(200, 41, 150))
    columns = np.concatenate([cause, effects], axis=1)  # the last effect is the response
    moments = columns @ columns.mT / 150
    candidates = Candidates(np.full((200, 41), 3.5), np.zeros((200, 41)), None, np.full(200, 150))
    dropped = eliminate_backward(moments, candidates).abs_t[:, 0] == 0
    abs_t = select_stepwise(moments, candidates).abs_t
    assert dropped.mean() > 0.1 and (abs_t[:, 0] > 0).all()
    assert (abs_t[abs_t > 0] >= 3.5).all()


@pytest.mark.parametrize("output_count", [1, 2])
def test_compiled_stepwise_selection_equals_numpy(output_count):
    rng = np.random.default_rng(0)
    cause = rng.normal(size=(60, 1, 50))
    columns = np.concatenate([cause, cause + rng.normal(size=(60, 11 + output_count, 50))], axis=1)
    critical_t = np.where(rng.random((60, 6)) < 0.2, np.nan, 2.5).repeat(2, axis=1)
    group = None if output_count == 1 else np.tile(np.arange(12) // 2, (60, 1))
    arguments = columns @ columns.mT / 50, Candidates(critical_t, rng.random((60, 12)), group, np.full(60, 50))
    expected = select_stepwise(*arguments)
    assert (expected.abs_t != eliminate_backward(*arguments).abs_t).any()
    with jax.enable_x64(True):
        for actual, reference in zip(jax.jit(select_stepwise)(*arguments), expected, strict=True):
            np.testing.assert_allclose(actual, reference, rtol=1e-8, atol=1e-10)
