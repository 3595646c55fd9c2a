"""Agreement with worked values, other solvers and R's results."""

import numpy as np
import pandas as pd
import pytest

import jaxpl
from tests.studies import N, P, get_edge_weights, make_pair, make_table, read_real_table

EXACT = ["and", "or", "symmetric"]


@pytest.mark.parametrize("coupling", EXACT)
def test_three_samples_have_closed_form_precision(coupling):
    net = jaxpl.fit(np.array([[1, 1], [-1, 0], [0, -1]]), alpha=0, coupling=coupling)
    np.testing.assert_allclose(net.precision.toarray(), [[2, -1], [-1, 2]], atol=1e-3)
    np.testing.assert_allclose(net.coefficients.toarray(), [[0, 0.5], [0.5, 0]], atol=2e-4)
    np.testing.assert_allclose(net.nodes["residual_variance"], 0.5, atol=2e-4)
    np.testing.assert_allclose(net.edges["weight"], [0.5], atol=2e-4)


def test_soft_thresholded_slope():
    x, z = np.array([[1, -1, 1, -1], [1, 1, -1, -1]])
    net = jaxpl.fit(np.c_[x, z, 0.4 * x + 0.84**0.5 * z], alpha=0.15, family="gaussian")
    assert net.coefficients[2, 0] == pytest.approx(0.25, abs=2e-4)


def test_two_binary_nodes_have_closed_form_slopes():
    counts = [83, 22, 17, 78]
    net = jaxpl.fit(np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], counts, axis=0), alpha=0)
    log_odds = np.log(83 * 78 / (22 * 17))
    np.testing.assert_allclose(net.coefficients.data, log_odds, atol=2e-3)
    np.testing.assert_allclose(net.edges[["log_odds", "weight"]], [[log_odds, log_odds / 4]], atol=2e-3)
    np.testing.assert_allclose(net.nodes["intercept"], np.log([17 / 83, 22 / 83]), atol=2e-3)


def test_a_chain_has_no_edge_between_its_ends():
    covariance = jaxpl.Covariance(np.array([[1.0, 1, 1], [1, 2, 2], [1, 2, 6]]), n=1000)
    np.testing.assert_allclose(jaxpl.fit(covariance, alpha=0).coefficients.toarray()[0], [0, 0.5, 0], atol=2e-4)
    assert set(get_edge_weights(jaxpl.fit(covariance, alpha=0.05).edges)) == {make_pair("0", "1"), make_pair("1", "2")}


@pytest.mark.parametrize("coupling", EXACT)
def test_no_penalty_gives_the_inverse_covariance(coupling):
    data = make_table()
    net = jaxpl.fit(data, alpha=0, coupling=coupling)
    np.testing.assert_allclose(net.precision.toarray(), np.linalg.inv(data.cov(ddof=0)), atol=1e-3)


def test_published_correlations(shared):
    matrix = pd.read_csv(shared / "data/doosje_correlations.csv", index_col=0)
    inverse = np.linalg.inv(matrix)
    partial = np.eye(len(matrix)) - inverse / np.sqrt(np.outer(np.diag(inverse), np.diag(inverse)))
    net = jaxpl.fit(jaxpl.Covariance(matrix, n=131), alpha=0)
    np.testing.assert_allclose(net.adjacency.toarray(), partial, atol=2e-4)


@pytest.mark.parametrize(("n", "p", "alpha"), [(N, P, 0.05), (60, 420, 0.3)])
def test_scikit_learn_lasso(n, p, alpha):
    lasso = pytest.importorskip("sklearn.linear_model").Lasso(alpha, tol=1e-10, max_iter=100_000)
    x = make_table(n=n, p=p).to_numpy()
    net, sd = jaxpl.fit(x, alpha=alpha, tol=1e-5), x.std(axis=0)
    for node in range(0, p, p // 12):
        rest = np.arange(p) != node
        lasso.fit(x[:, rest] / sd[rest], x[:, node] / sd[node])
        slopes = net.coefficients[[node]].toarray()[0, rest]
        np.testing.assert_allclose(slopes * sd[rest] / sd[node], lasso.coef_, atol=2e-4)
        residual = x[:, node] - net.nodes["intercept"][node] - x[:, rest] @ slopes
        assert np.mean(residual**2) == pytest.approx(net.nodes["residual_variance"][node], rel=1e-4)


@pytest.mark.parametrize("coupling", ["or", "symmetric"])
@pytest.mark.parametrize("family", ["gaussian", "ising", "mixed"])
def test_convex_solver(family, coupling):
    cp = pytest.importorskip("cvxpy")
    data = make_table(family).to_numpy()
    binary, sd = np.isin(data, (0, 1)).all(axis=0), data.std(axis=0)
    x, s = np.where(binary, data, (data - data.mean(axis=0)) / sd), np.where(binary, sd, 1.0)
    theta, c, d = cp.Variable((P, P), symmetric=coupling == "symmetric"), cp.Variable(P), cp.Variable(P)
    total = 0.08 * cp.sum(cp.multiply(np.outer(s, s), cp.abs(theta)))
    for j in range(P):
        eta = c[j] + x @ theta[j]
        if binary[j]:
            total += (cp.sum(cp.logistic(eta)) - x[:, j] @ eta) / N
        else:
            total += cp.quad_over_lin(d[j] * x[:, j] - eta, d[j]) / (2 * N) - cp.log(d[j]) / 2
    held = np.flatnonzero(binary | (coupling == "or"))
    cp.Problem(cp.Minimize(total), [cp.diag(theta) == 0, *(d[j] == 1 for j in held)]).solve(cp.CLARABEL)
    net, unit = jaxpl.fit(data, alpha=0.08, coupling=coupling, tol=1e-5), np.where(binary, 1.0, sd)
    slopes = theta.value / d.value[:, None]
    np.testing.assert_allclose(net.coefficients.toarray() * unit / unit[:, None], slopes, atol=1e-3)
    variance = 1 / d.value if coupling == "symmetric" else np.var(x - x @ slopes.T, axis=0)
    u = np.where(binary, 0.5, np.sqrt(variance))
    directed = slopes / np.where(binary, 1.0, variance)[:, None] * np.outer(u, u)
    np.testing.assert_allclose(net.adjacency.toarray(), (directed + directed.T) / 2, atol=1e-3)


def test_convex_solver_for_concord():
    cp = pytest.importorskip("cvxpy")
    data, omega = make_table(), cp.Variable((P, P), symmetric=True)
    loss = cp.sum_squares(omega @ np.linalg.cholesky(data.corr())) / 2 - cp.sum(cp.log(cp.diag(omega)))
    cp.Problem(cp.Minimize(loss + 0.08 * cp.sum(cp.multiply(1 - np.eye(P), cp.abs(omega))))).solve(cp.CLARABEL)
    root, net = np.sqrt(np.diag(omega.value)), jaxpl.fit(data, alpha=0.08, coupling="concord")
    np.testing.assert_allclose(net.adjacency.toarray(), np.eye(P) - omega.value / np.outer(root, root), atol=1e-3)
    residual = data.to_numpy() @ (np.eye(P) - net.coefficients.toarray()).T
    np.testing.assert_allclose(net.nodes["residual_variance"], residual.var(axis=0), rtol=1e-4)


def test_glmnet(shared):
    data = read_real_table(shared, "adhd").drop(columns="group")
    listed = pd.read_csv(shared / "reference/glmnet_adhd_coefficients.csv")
    expected = listed.pivot(index="response", columns="predictor", values="coefficient").fillna(0).loc[data.columns]
    net = jaxpl.fit(data, alpha=0.05 / data.std(ddof=0))
    np.testing.assert_allclose(net.coefficients.toarray(), expected[data.columns], atol=5e-3)
    np.testing.assert_allclose(net.nodes["intercept"], expected["(Intercept)"], atol=5e-3)
    assert len(net.edges) == 69


@pytest.mark.parametrize("name", ["adhd", "wenchuan_binary", "spi_binary", "news20_w100"])
def test_isingfit(shared, name):
    data = read_real_table(shared, name).drop(columns="group", errors="ignore")
    found = get_edge_weights(jaxpl.fit(data, missing="drop").edges, "log_odds")
    expected = get_edge_weights(pd.read_csv(shared / f"reference/isingfit_{name}_edges.csv"))
    common = found.keys() & expected.keys()
    assert len(common) / len(found.keys() | expected.keys()) >= 0.95
    assert np.median([abs(found[edge] - expected[edge]) for edge in common]) <= 0.01


def test_couplings_approach_the_truth():
    errors = []
    for n in (N, 20_000):
        study = jaxpl.simulate(n, P, graph="chain", family="ising")
        found, truth = get_edge_weights(jaxpl.fit(study.data, alpha=0).edges), get_edge_weights(study.edges)
        errors.append(max(abs(weight - truth.get(edge, 0)) for edge, weight in found.items()))
    assert errors[1] < min(0.04, errors[0] / 4)
