"""Agreement with R's results on the simulated tables in fixtures/, which write_fixtures.R generates."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxpl
from tests.sample_results import make_numbered_result

FIXTURES = Path(__file__).parent / "fixtures"


def read_samples(name):
    return pd.read_csv(FIXTURES / f"{name}.csv")


def read_reference(name):
    return pd.read_csv(FIXTURES / f"{name}.csv", index_col=0)


@pytest.mark.parametrize(("name", "glmnet_lambda"), [("gaussian", 0.1), ("binary", 0.05)])
def test_coefficients_match_glmnet(name, glmnet_lambda):
    data, expected = read_samples(name), read_reference(f"glmnet_{name}")
    network = jaxpl.fit(data, alpha=glmnet_lambda / data.std(ddof=0))
    np.testing.assert_allclose(network.coefficients.toarray(), expected[data.columns], atol=2e-3)
    np.testing.assert_allclose(network.nodes["intercept"], expected["intercept"], atol=2e-3)


def test_binary_default_matches_isingfit_rule():
    expected = read_reference("isingfit_rule").to_numpy()
    log_odds = 4 * jaxpl.fit(read_samples("binary")).adjacency.toarray()
    np.testing.assert_array_equal(log_odds != 0, expected != 0)
    np.testing.assert_allclose(log_odds, expected, atol=0.01)


def test_symmetric_ebic_approximates_ebicglasso():
    """The objectives differ, so only the strong edges and the approximate weights must agree."""
    expected = read_reference("qgraph_ebicglasso").to_numpy()
    weights = jaxpl.fit(read_samples("gaussian"), coupling="symmetric", select="ebic", gamma=1).adjacency.toarray()
    is_strong = np.abs(expected) > 0.1
    np.testing.assert_array_equal(np.sign(weights[is_strong]), np.sign(expected[is_strong]))
    np.testing.assert_allclose(weights, expected, atol=0.1)


def test_centralities_match_qgraph_with_negative_edges():
    weights, expected = read_reference("qgraph_ebicglasso").to_numpy(), read_reference("qgraph_centrality")
    assert weights.min() < 0
    source, target = np.nonzero(np.triu(weights))
    centralities = make_numbered_result(len(weights), source, target, weights[source, target]).centrality()
    np.testing.assert_allclose(centralities[expected.columns], expected, rtol=1e-8)
