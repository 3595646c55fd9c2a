"""A source in memory and a streamed one both give the statistics that NumPy computes from the whole table."""

import numpy as np
import pytest
from scipy import sparse, stats

from jaxpl.data.preparation import prepare_dataset
from jaxpl.design.build import make_design
from jaxpl.model.edges import encode_pair_keys
from jaxpl.options import Options
from jaxpl.runtime.devices import DeviceContext
from jaxpl.solver.all_pairs import PairFilter
from jaxpl.stats import components
from jaxpl.stats.pair_screen import screen_pairs
from jaxpl.stats.pairs.linear import LinearPairs
from jaxpl.stats.residuals import Residuals
from jaxpl.stats.sample_sums import sum_nodes
from tests.cells import force_streaming

N, P = 1203, 80
GROUPS = np.random.default_rng(0).permutation(N) // 4
PAIRS = np.array(np.triu_indices(P, 1))


def simulate_values():
    """Return (N, P) values with a common factor, a skewed feature and an effect per group."""
    rng = np.random.default_rng(1)
    values = rng.normal(size=(N, P)) + 0.3 * rng.normal(size=(N, 1)) + rng.normal(size=(N, P))[GROUPS]
    values[:, 3] = np.exp(values[:, 3] / 3)
    return values


VALUES = simulate_values()
Z = stats.zscore(VALUES).T


def build_design(groups=GROUPS):
    return make_design(prepare_dataset(VALUES, Options(groups=groups)))


def build_residuals(design, density):
    """Return residuals of random slopes, and the same as an array (P, N)."""
    rng = np.random.default_rng(2)
    slopes = 0.2 * rng.normal(size=(P, P)) * (rng.random((P, P)) < density) * (1 - np.eye(P))
    rows = Z - slopes @ Z
    return Residuals(design, sparse.csr_array(slopes), rows.var(axis=1)), rows


@pytest.fixture(params=["in memory", "streamed", "streamed on a device"])
def storage(request, monkeypatch):
    if request.param != "in memory":
        force_streaming(monkeypatch)
    if request.param == "streamed on a device":
        request.getfixturevalue("accelerator_profile")
        monkeypatch.setattr("jaxpl.data.device_chunks.MAX_CHUNK_SAMPLES", 256)
    return request.param


def test_source_returns_standardised_values_and_moments(storage):
    source = build_design().source
    assert source.is_resident == (storage == "in memory")
    np.testing.assert_allclose(source.read_all(), Z, atol=1e-4)
    np.testing.assert_allclose(source.get_correlations(*PAIRS), np.corrcoef(Z)[*PAIRS], atol=1e-5)
    np.testing.assert_allclose(source.shape_moments, [stats.skew(VALUES), stats.kurtosis(VALUES)], atol=1e-3)


@pytest.mark.parametrize("max_gram_size", [0, P])
def test_principal_components_equal_eigendecomposition(storage, monkeypatch, max_gram_size):
    monkeypatch.setattr(components, "MAX_GRAM_SIZE", max_gram_size)
    variances, directions = components.compute_principal_components(build_design().source, 2)
    expected_variances, expected_directions = np.linalg.eigh(np.corrcoef(Z))
    np.testing.assert_allclose(variances, expected_variances[:-3:-1], rtol=1e-4)
    np.testing.assert_allclose(np.abs(directions @ expected_directions[:, :-3:-1]), np.eye(2), atol=1e-2)


def exceeds_limit(products, row_values, column_values, limit):
    return abs(products[0]) > limit


@pytest.mark.parametrize("density", [0.01, 0.1], ids=["sparse", "dense"])
def test_screen_and_group_sums_equal_numpy(storage, density):
    residuals, rows = build_residuals(build_design(), density)
    keys = screen_pairs(DeviceContext.find(None, "float32"), [residuals.scores], PairFilter(exceeds_limit, None, 0.2))
    expected_keys = encode_pair_keys(*PAIRS, P)[np.abs(np.corrcoef(rows)[*PAIRS]) > 0.2]
    assert len(keys) > 10
    np.testing.assert_array_equal(keys, expected_keys)
    scores = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    expected_sums = [np.bincount(GROUPS, score) for score in scores]
    np.testing.assert_allclose(sum_nodes(residuals.scores, GROUPS).by_group, expected_sums, atol=1e-5)


@pytest.mark.parametrize("groups", [None, GROUPS], ids=["independent", "grouped"])
def test_pair_correlations_and_variances_equal_numpy(storage, groups):
    residuals, rows = build_residuals(build_design(groups), 0.01)
    first, second = PAIRS
    slopes = residuals.coefficients.toarray()
    x = stats.zscore(rows[first] + slopes[first, second, None] * rows[second], axis=1)
    y = stats.zscore(rows[second] + slopes[second, first, None] * rows[first], axis=1)
    correlation = np.mean(x * y, axis=1)
    units = np.arange(N) if groups is None else groups
    unit_sums = np.array([np.bincount(units, terms) for terms in (x * y - correlation[:, None]) / N])
    pairs = LinearPairs(residuals, residuals.coefficients)
    pairs.measure_correlations(second[::7], first[::7])  # fills the cache with some of the pairs
    measured_correlation, variance = pairs.measure_correlations(first, second)
    np.testing.assert_allclose(measured_correlation, correlation, atol=1e-5)
    np.testing.assert_allclose(variance, unit_sums.shape[1] * unit_sums.var(axis=1, ddof=1), rtol=1e-3)
    np.testing.assert_allclose(pairs.predict_correlations(encode_pair_keys(first, second, P)), correlation, atol=1e-5)


def test_streamed_variance_inflation_equals_in_memory_inflation(monkeypatch):
    expected = build_residuals(build_design(), 0.01)[0].inflation
    force_streaming(monkeypatch)
    actual = build_residuals(build_design(), 0.01)[0].inflation
    assert np.median(expected.intraclass) == pytest.approx(0.48, abs=0.03)
    assert actual.pooled == pytest.approx(expected.pooled, abs=1e-3)
    np.testing.assert_allclose(actual.intraclass, expected.intraclass, atol=1e-4)
    monkeypatch.setattr("jaxpl.design.stream_source.MAX_GROUP_SUM_CELLS", 150 * (P + 200))
    subsampled = build_residuals(build_design(), 0.01)[0].inflation
    assert subsampled.typical_factor != actual.typical_factor
    assert subsampled.typical_factor == pytest.approx(expected.typical_factor, rel=0.1)
