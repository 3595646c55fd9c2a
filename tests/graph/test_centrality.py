from pathlib import Path

import networkx
import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl import InputError
from jaxpl.graph.centrality import Communities
from tests.sample_results import TableResult, make_numbered_result, make_table_result


def test_centralities_agree_with_qgraph(shared: Path) -> None:
    expected = pd.read_csv(shared / "reference" / "qgraph_adhd_centrality.csv")
    nodes = expected[["name"]].assign(layer="data", status="ok")
    actual = make_table_result(pd.read_csv(shared / "reference" / "isingfit_adhd_edges.csv"), nodes).centrality()
    pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False, rtol=1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_centralities_agree_with_networkx_with_ties_signs_and_separate_parts(
    seed: int, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("jaxpl.parallel.BLOCK_CELLS", 100)
    rng = np.random.default_rng(seed)
    graph = networkx.gnm_random_graph(40, 30 + 15 * seed, seed)
    weight = rng.choice([1, 0.5, -0.5, 0.25], len(graph.edges))
    networkx.set_edge_attributes(graph, dict(zip(graph.edges, 1 / np.abs(weight), strict=True)), "length")
    source, target = np.transpose(graph.edges)
    actual = make_numbered_result(40, source, target, weight).centrality()
    between = networkx.betweenness_centrality(graph, weight="length", normalized=False)
    np.testing.assert_allclose(actual["betweenness"], [2 * between[node] for node in range(40)], atol=1e-6)
    largest = graph.subgraph(max(networkx.connected_components(graph), key=len))
    close = {node: 1 / sum(far.values()) for node, far in networkx.shortest_path_length(largest, weight="length")}
    np.testing.assert_allclose(actual["closeness"], [close.get(node, np.nan) for node in range(40)])


@pytest.mark.parametrize(
    "communities",
    [
        "layer",
        list("aabbb"),
        np.array([1, 1, 2, 2, 2, 2]),
        pd.Series(list("aabbbb"))[::-1],
        {"D": 2, "C": 2, "protein:A": 2, "B": 1, "rna:A": 1},
    ],
)
def test_sums_and_bridges(layered: TableResult, communities: Communities) -> None:
    actual = layered.centrality(communities)
    np.testing.assert_array_equal(actual["strength"], [0.5, 0.75, 0.375, 0.125, 0, np.nan])
    np.testing.assert_array_equal(actual["expected_influence"], [0.5, 0.25, -0.125, 0.125, 0, np.nan])
    np.testing.assert_array_equal(actual["bridge_strength"], [0, 0.25, 0.25, 0, 0, np.nan])


@pytest.mark.parametrize(
    ("communities", "message"), [([1, 2], "2 communities for 6"), ({"A": 1}, "leave out 'B'"), ("kind", "no column")]
)
def test_bad_communities_raise_input_error(layered: TableResult, communities: Communities, message: str) -> None:
    with pytest.raises(InputError, match=message):
        layered.centrality(communities)


def test_predictability_is_the_variance_that_predictions_explain(
    chain: pd.DataFrame, network: jaxpl.Network, bootstrap: jaxpl.Bootstrap, stability: jaxpl.Stability
) -> None:
    expected = 1 - ((chain - network.predict(chain)) ** 2).mean() / chain.var(ddof=0)
    for result in (network, bootstrap):
        np.testing.assert_allclose(result.centrality()["predictability"], expected[chain.columns], atol=1e-5)
    assert stability.centrality()["predictability"].isna().all()


def test_network_refitted_after_loading_lacks_only_predictability(network: jaxpl.Network, tmp_path: Path) -> None:
    network.save(tmp_path)
    expected = network.refit().centrality().assign(predictability=np.nan)
    pd.testing.assert_frame_equal(jaxpl.load(tmp_path).refit().centrality(), expected)


def test_large_networks_find_paths_only_on_request(layered: TableResult, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("jaxpl.results.graph_result.MAX_NODES_WITH_PATHS", 3)
    with pytest.warns(UserWarning, match="paths=True"):
        assert layered.centrality()["betweenness"].isna().all()
    assert layered.centrality(paths=True)["betweenness"][1] == 4


def test_paths_use_the_stronger_of_reciprocal_edges() -> None:
    centralities = make_numbered_result(3, [0, 1, 1], [1, 0, 2], [0.25, -0.5, 0.2]).centrality()
    np.testing.assert_allclose(centralities["closeness"], [1 / (2 + 7), 1 / (2 + 5), 1 / (5 + 7)])
    np.testing.assert_array_equal(centralities["betweenness"], [0, 2, 0])
