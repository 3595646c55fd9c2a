"""The default, EBIC, edge budgets, cross-validation, StARS and paths."""

import numpy as np
import pytest

import jaxpl
from tests.studies import (
    MODELS,
    N,
    P,
    assert_certified,
    assert_same_network,
    make_table,
    read_real_table,
    shuffle_columns,
    split_layers,
)


@pytest.mark.parametrize(
    ("family", "coupling", "n", "p"),
    [
        *(("gaussian", coupling, 60, 420) for coupling in ("or", "symmetric", "concord")),
        ("gaussian", "or", 30, 420),
        ("gaussian", "or", 400, 90),
        ("ising", "and", 150, 420),
        ("ising", "and", 400, 90),
        ("ising", "symmetric", 400, 90),
        ("mixed", "or", 400, 90),
    ],
)
def test_default_rule_bounds_edges_on_null_data(family, coupling, n, p):
    assert len(jaxpl.fit(make_table(family, n, p, 0, "empty"), coupling=coupling).edges) <= p / 50 + 2


@pytest.mark.parametrize(
    ("name", "coupling"),
    [
        ("all_leukaemia", "or"),
        ("all_leukaemia", "symmetric"),
        ("pbmc_lognorm", "or"),
        ("hnsc_mutations", "and"),
        ("hnsc_mutations", "symmetric"),
    ],
)
def test_default_rule_bounds_edges_on_permuted_real_data(shared, name, coupling):
    data = read_real_table(shared, name).iloc[:520, :420]
    noise = shuffle_columns(2**data if name == "all_leukaemia" else data)
    assert len(jaxpl.fit(noise, coupling=coupling).edges) <= 420 / 50 + 2


def test_default_rule_recovers_graphs():
    simulations = [jaxpl.simulate(400, 90, graph=graph) for graph in ("chain", "random", "hub", "scale-free")]
    assert np.mean([simulation.score(jaxpl.fit(simulation.data).edges).f1 for simulation in simulations]) > 0.85


@pytest.mark.filterwarnings("ignore:graphical_lasso")
def test_default_rule_matches_graphical_lasso_on_questionnaires():
    graphical_lasso = pytest.importorskip("sklearn.covariance").graphical_lasso
    actual = []
    reference = []
    for seed in range(2):
        simulation = jaxpl.simulate(500, 20, degree=3.8, seed=seed)
        correlation = simulation.data.corr().to_numpy()
        fits = []
        for alpha in np.geomspace(0.5, 0.02, 20):
            precision = graphical_lasso(correlation, alpha, max_iter=300)[1]
            pairs = np.argwhere(np.triu(precision, 1))
            deviance = 500 * (np.sum(correlation * precision) - np.linalg.slogdet(precision)[1])
            fits.append((deviance + len(pairs) * (np.log(500) + 2 * np.log(20)), pairs))
        names = simulation.data.columns.to_numpy()[min(fits, key=lambda fit: fit[0])[1]]
        reference.append(simulation.score(type(simulation.edges)(names, columns=["source", "target"])).f1)
        actual.append(simulation.score(jaxpl.fit(simulation.data).edges).f1)
    assert np.mean(actual) >= np.mean(reference)


@pytest.mark.parametrize("coupling", ["and", "symmetric"])
@pytest.mark.parametrize("gamma", [0, 1])
def test_ebic_chooses_its_minimum(coupling, gamma):
    data = make_table("ising", graph="random")
    grid = np.geomspace(0.5, 0.03, 8)
    criteria = np.array(
        [
            np.diff(network.coefficients.indptr) * (np.log(N) + 2 * gamma * np.log(P - 1))
            - 2 * network.score(data, per_node=True)
            for network in jaxpl.fit_path(data, grid, coupling=coupling)
        ]
    )
    network = jaxpl.fit(data, select="ebic", gamma=gamma, alphas=grid, coupling=coupling)
    chosen = np.abs(grid[:, None] - network.nodes["alpha"].to_numpy()).argmin(axis=0)
    best = criteria.min(axis=0).sum() if coupling == "and" else criteria.sum(axis=1).min()
    assert criteria[chosen, np.arange(P)].sum() == pytest.approx(best, abs=0.05)
    assert_certified(network, data)


@pytest.mark.parametrize("coupling", ["or", "symmetric", "concord"])
def test_ebic_does_not_interpolate_wide_data(coupling):
    simulation = jaxpl.simulate(60, 420, graph="chain")
    network = jaxpl.fit(simulation.data, select="ebic", coupling=coupling)
    assert_certified(network, simulation.data)
    assert simulation.score(network.edges).f1 > 0.6


@pytest.mark.parametrize("coupling", ["and", "or", "symmetric", "concord"])
def test_edge_budget_is_met(coupling):
    data = make_table(n=60, p=420)
    for expected in (0, 1, 600):
        network = jaxpl.fit(data, edges=expected, coupling=coupling)
        assert abs(len(network.edges) - expected) <= 0.02 * expected
        assert_certified(network, data)


@pytest.mark.parametrize("coupling", ["or", "symmetric"])
def test_budgets_by_edge_class(coupling):
    layers = split_layers(make_table(n=60, p=420), 70)
    expected = {("a", "a"): 50, ("b", "a"): 200, ("b", "b"): 100}
    network = jaxpl.fit(layers, edges=expected, coupling=coupling)
    np.testing.assert_allclose(network.edge_classes["edges"], list(expected.values()), rtol=0.02)
    assert_certified(
        network, layers, penalty_weights=dict(zip(expected, network.edge_classes["penalty_weight"], strict=True))
    )


def test_unreachable_edge_budget_is_reported():
    assert "No penalty tried gives 5,000 edges" in jaxpl.fit(make_table(n=10, p=120), edges=5000).summary()


@pytest.mark.parametrize(("family", "coupling"), MODELS)
def test_path_keeps_the_order_of_its_alphas(family, coupling):
    data = make_table(family)
    alphas = [0.1, 0.3, 0, 0.1, 0.03]
    for alpha, network in zip(alphas, jaxpl.fit_path(data, alphas, coupling=coupling), strict=True):
        assert set(network.nodes["alpha"].round(6)) == {alpha}
        assert_certified(network, data)
    assert jaxpl.fit_path(data, coupling=coupling)[0].edges.empty


def test_one_alpha_per_node():
    data = make_table("mixed")
    alphas = np.linspace(0, 0.3, P)
    network = jaxpl.fit(data, alpha=alphas)
    np.testing.assert_allclose(network.nodes["alpha"], alphas, atol=1e-7)
    assert_certified(network, data)


@pytest.mark.parametrize("coupling", ["or", "symmetric"])
def test_cross_validation_scores_held_out_groups(coupling):
    data = make_table("mixed")
    groups = np.arange(N) % 5
    grid = [0.3, 0.08, 0.005]
    expected = [
        sum(jaxpl.fit(data[groups != g], alpha=alpha, coupling=coupling).score(data[groups == g]) for g in range(5))
        for alpha in grid
    ]
    network = jaxpl.fit(data, select="cv", alphas=grid, groups=groups, coupling=coupling)
    np.testing.assert_allclose(network.run["selection"]["scores"], np.divide(expected, N), atol=1e-3)
    assert_same_network(network, jaxpl.fit(data, alpha=grid[np.argmax(expected)], coupling=coupling))


def test_stars_stops_and_refines_at_its_threshold():
    data = make_table(n=400, p=90)
    grid = np.geomspace(0.6, 0.02, 8)
    rng = np.random.default_rng(0)
    selection = jaxpl.fit(data, select="stars", alphas=grid).run["selection"]
    alphas = np.array(selection["alphas"])
    scores = np.array(selection["scores"])
    chosen = int(np.flatnonzero(alphas == selection["alpha"])[0])
    assert scores[: chosen + 1].max() < 0.1 <= scores[chosen + 1]
    assert alphas[chosen] / alphas[chosen + 1] < 1.2 and alphas.min() > grid[-1] * 1.01
    fits = [jaxpl.fit(data.sample(200, random_state=rng), alpha=selection["alpha"]) for _ in range(20)]
    frequency = np.mean([network.adjacency.toarray() != 0 for network in fits], axis=0)[np.triu_indices(90, 1)]
    assert 4 * np.mean(frequency * (1 - frequency)) == pytest.approx(scores[chosen], rel=0.15)


def test_stars_reports_unreachable_instability():
    network = jaxpl.fit(make_table(n=400, p=90), select="stars", alphas=[0.9, 0.5])
    assert f"the highest was {max(network.run['selection']['scores']):.3g}" in network.summary()
