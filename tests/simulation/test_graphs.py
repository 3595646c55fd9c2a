import networkx as nx
import numpy as np
import pytest

from jaxpl.simulation import graphs


@pytest.mark.parametrize("name", graphs.GRAPHS)
@pytest.mark.parametrize(("p", "degree"), [(2, 1), (7, 6), (300, 0.5), (300, 10)])
def test_graphs_are_simple_and_give_a_precision_matrix(name, p, degree):
    rng = np.random.default_rng(0)
    endpoints = graphs.GRAPHS[name](p, degree, rng)
    assert ((endpoints[0] >= 0) & (endpoints[0] < endpoints[1]) & (endpoints[1] < p)).all()
    assert np.unique(endpoints, axis=1).shape == endpoints.shape
    weights = graphs.draw_weights(endpoints, p, 0.9, rng).toarray()
    assert np.abs(np.linalg.eigvalsh(weights)).max() < 0.901
    assert np.abs(weights).max() <= 0.45


@pytest.mark.parametrize("name", ["random", "scale-free", "cluster"])
@pytest.mark.parametrize("degree", [1, 3, 10])
def test_mean_degree_matches_request(name, degree):
    endpoints = graphs.GRAPHS[name](2000, degree, np.random.default_rng(0))
    assert endpoints.size / 2000 == pytest.approx(degree, rel=0.04)


def test_each_graph_has_its_topology():
    def build_graph(name, p):
        return nx.Graph(graphs.GRAPHS[name](p, 2, np.random.default_rng(0)).T.tolist())

    assert nx.is_isomorphic(build_graph("chain", 9), nx.path_graph(9))
    assert nx.is_isomorphic(build_graph("hub", 25), nx.disjoint_union(nx.star_graph(19), nx.star_graph(4)))
    assert max(map(len, nx.connected_components(build_graph("cluster", 200)))) <= 20
    tree = build_graph("scale-free", 5000)
    assert nx.is_tree(tree)
    # Preferential attachment has 4 / (k (k + 1) (k + 2)) of its nodes at degree k.
    np.testing.assert_allclose(np.divide(nx.degree_histogram(tree)[1:3], 5000), [2 / 3, 1 / 6], atol=0.02)


def test_large_hub_does_not_weaken_other_edges():
    star = np.stack([np.full(2000, 100), np.arange(101, 2101)])
    rng = np.random.default_rng(0)
    weights = graphs.draw_weights(np.hstack([graphs.build_chain_graph(100, 2, rng), star]), 2101, 0.9, rng)
    assert abs(weights[50, 51]) == pytest.approx(0.45, abs=0.01)
