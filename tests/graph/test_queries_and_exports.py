from collections.abc import Callable
from pathlib import Path

import networkx
import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl import InputError
from jaxpl.report.graphml import format_graphml
from jaxpl.results.result import Result
from tests.sample_results import TableResult, make_table_result
from tests.studies import get_edge_weights, make_table


def round_trip_graphml(result: Result) -> networkx.Graph:
    return networkx.parse_graphml(format_graphml(result.edges, result.nodes, result.positions))


@pytest.mark.parametrize("export", [TableResult.to_networkx, round_trip_graphml])
def test_exports_are_typed_and_skip_what_is_missing(
    layered: TableResult, export: Callable[[Result], networkx.Graph]
) -> None:
    graph = export(layered.annotate(pd.DataFrame({'a "<b>"': [2**40, None]}, ["B", "C"])))
    assert list(graph) == ["rna:A", "B", "protein:A", "C", "D"]
    assert graph.edges["B", "protein:A"] == {"weight": -0.25}
    assert graph.edges["C", "protein:A"] == {"weight": 0.125, "log_odds": 0.5}
    assert graph.nodes["B"].items() >= {"name": "B", "layer": "rna", "degree": 2, 'a "<b>"': 2**40}.items()
    assert 'a "<b>"' not in graph.nodes["C"]


def test_graphml_keeps_special_names_and_the_layout(layered: TableResult) -> None:
    result = make_table_result(
        *(part.replace({"B": '<b>&"\n', "C": "bell\x07"}) for part in (layered.edges, layered.nodes))
    )
    graph = round_trip_graphml(result)
    assert {'<b>&"\n', "bell\\x07"} < set(graph)
    points = np.array([[node["x"], node["y"]] for node in graph.nodes.values()])
    np.testing.assert_allclose(points / np.abs(points).max(), result.positions, atol=1e-3)


def test_refitted_weights_are_in_every_export(
    network: jaxpl.Network, bootstrap: jaxpl.Bootstrap, tmp_path: Path
) -> None:
    expected = get_edge_weights(network.refit().edges)
    for name, result in {"network": network, "bootstrap": bootstrap}.items():
        result.save(tmp_path / name)
        for graph in (result.to_networkx(), networkx.read_graphml(tmp_path / name / "network.graphml")):
            assert get_edge_weights(networkx.to_pandas_edgelist(graph), "weight_refit") == pytest.approx(
                expected, rel=1e-5
            )


def test_signs_that_flip_on_refit_are_flagged(network: jaxpl.Network) -> None:
    # x1 and x2 correlate strongly through x3 and x4; given those, their association is slightly negative.
    rng = np.random.default_rng(0)
    data = make_table()
    causes = rng.normal(size=(2, len(data)))
    noise = rng.multivariate_normal([0, 0], [[1, -0.3], [-0.3, 1]], len(data))
    data = data.assign(
        x1=causes.sum(0) + noise[:, 0] / 2, x2=causes.sum(0) + noise[:, 1] / 2, x3=causes[0], x4=causes[1]
    )
    flipped = jaxpl.fit(data, alpha=0.3)
    edges = flipped.edges_with_refit()
    assert edges.loc[edges["sign_flips"], ["source", "target"]].to_numpy().tolist() == [["x1", "x2"]]
    assert "reversed the sign of 'x1 – x2'" in flipped.refit().summary()
    assert "sign_flips" not in network.edges_with_refit()


def test_neighbourhoods_and_separation(layered: TableResult) -> None:
    assert list(layered.neighbourhood("rna:A").to_networkx().edges) == [("rna:A", "B")]
    assert layered.neighbourhood("rna:A", 2).edges["weight"].tolist() == [0.5, -0.25]
    assert layered.separates("rna:A", {"C", "D"}, "protein:A")
    assert not layered.separates("rna:A", {"C", "D"})
    assert layered.annotate({"C": "TP53"}).neighbourhood("TP53").nodes["name"].tolist() == ["A", "C"]


@pytest.mark.parametrize(("name", "message"), [("A", "'rna:A', 'protein:A'"), ("E", "set aside")])
def test_bad_names_raise_input_error(layered: TableResult, name: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        layered.neighbourhood(name)
