import numpy as np
import pytest
from scipy import sparse

from jaxpl.model import exact
from jaxpl.model.gibbs import iterate_colour_classes, sample_gaussian_ising

N = 40_000
PRECISION = np.array([[2, -0.8, 0.4], [-0.8, 1, 0.3], [0.4, 0.3, 1.5]])
MEAN = np.array([1.0, -2.0, 0.5])


def draw_gaussian(start, **options):
    slopes = np.eye(3) - PRECISION / PRECISION.diagonal()[:, None]
    model = sparse.csr_array(slopes), (MEAN - slopes @ MEAN)[:, None], PRECISION.diagonal() ** -0.5
    return sample_gaussian_ising(start, *model, np.zeros(3, bool), sweeps=20, rng=np.random.default_rng(0), **options)


@pytest.mark.parametrize("masked", [False, True])
def test_ising_matches_exact_probabilities(masked):
    rng = np.random.default_rng(1)
    upper = np.triu(rng.normal(0, 0.4, (4, 4)), 1)
    tau = rng.normal(0, 0.3, 4)
    omega = upper + upper.T
    model = sparse.csr_array(4 * omega), (2 * tau - 2 * omega.sum(axis=1))[:, None], np.full(4, np.nan)
    free = np.ones((4, N), bool) if masked else None
    draws = sample_gaussian_ising(np.zeros((4, N)), *model, np.ones(4, bool), sweeps=30, rng=rng, free=free)
    frequencies = np.bincount(([8, 4, 2, 1] @ draws).astype(int), minlength=16) / N
    np.testing.assert_allclose(frequencies, exact.probabilities(omega, tau), atol=0.008)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gaussian_matches_closed_form(dtype):
    draws = draw_gaussian(np.zeros((3, N), dtype))
    assert draws.dtype == dtype
    np.testing.assert_allclose(draws.mean(axis=1), MEAN, atol=0.03)
    np.testing.assert_allclose(np.cov(draws), np.linalg.inv(PRECISION), atol=0.05)


def test_free_cells_follow_conditional_and_others_are_unchanged():
    start = np.full((3, N), 2.0, order="F")
    free = np.zeros((3, N), bool)
    free[:2, ::2] = True
    draws = draw_gaussian(start, free=free)
    assert (start == 2).all() and (draws[~free] == 2).all()
    covariance = np.linalg.inv(PRECISION[:2, :2])
    mean = MEAN[:2] - covariance @ PRECISION[:2, 2] * (2 - MEAN[2])
    np.testing.assert_allclose(draws[:2, ::2].mean(axis=1), mean, atol=0.03)
    np.testing.assert_allclose(np.cov(draws[:2, ::2]), covariance, atol=0.05)
    np.testing.assert_array_equal(draw_gaussian(start, free=np.zeros_like(free)), start)


@pytest.mark.parametrize("free", [None, np.array([[True, False, True], [True, True, True]])])
def test_offsets_per_cell_and_limits_on_continuous_nodes_only(free):
    model = sparse.csr_array((2, 2)), [[-5, 0, 0.25], [50, -50, 50]], [0, 0], [False, True]
    limits = [-1, 0.4], [1, 0.6]
    draws = sample_gaussian_ising(
        np.zeros((2, 3)), *model, sweeps=1, rng=np.random.default_rng(0), free=free, limits=limits
    )
    assert draws.tolist() == [[-1, 0, 0.25], [1, 0, 1]]


def test_colour_classes_partition_requested_nodes_into_independent_sets():
    rng = np.random.default_rng(2)
    slopes = sparse.csr_array(rng.random((300, 300)) < 0.02)
    is_requested = rng.random(300) < 0.8
    slopes = sparse.csr_array(sparse.triu(slopes, 1) + sparse.tril(slopes, -1))
    classes = list(iterate_colour_classes(slopes, is_requested))
    np.testing.assert_array_equal(np.sort(np.concatenate(classes)), np.flatnonzero(is_requested))
    assert all(slopes[nodes][:, nodes].nnz == 0 for nodes in classes)
    assert len(classes) < 12
