"""No output gives a sign to an edge with a categorical end."""

from pathlib import Path
from typing import Any

import networkx
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import jaxpl
from jaxpl.report.colours import UNSIGNED
from jaxpl.report.plots import plot_intervals, plot_path
from tests.report.browser import Browser


@pytest.fixture(scope="module")
def mixed() -> jaxpl.Network:
    layers = jaxpl.simulate(500, 8, family=["gaussian", "ising", "ordinal", "categorical"], degree=4, seed=3).data
    network = jaxpl.fit(pd.concat(layers.values(), axis=1), alpha=0.1)
    has_categorical_end = network.edges[["source", "target"]].isin(["x7", "x8"]).any(axis=1)
    assert (network.edges["signed"] != has_categorical_end).all() and 0 < has_categorical_end.mean() < 1
    return network


@pytest.fixture(scope="module")
def saved_directory(mixed: jaxpl.Network, tmp_path_factory: pytest.TempPathFactory) -> Path:
    mixed.save(directory := tmp_path_factory.mktemp("mixed"))
    return directory


def get_legend_texts(ax: Any) -> list[str]:
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_expected_influence_omits_unsigned_edges(mixed: jaxpl.Network) -> None:
    signed = mixed.edges[mixed.edges["signed"]]
    table = mixed.centrality()
    sums = [signed["weight"][(signed["source"] == name) | (signed["target"] == name)].sum() for name in table["name"]]
    np.testing.assert_allclose(table["expected_influence"], sums)
    resampled = mixed.keyed_edges.compute_centralities(mixed.features.nodes)
    np.testing.assert_allclose(resampled, [table["strength"], sums])
    assert (table["strength"][-2:] > 0).all()


def test_plots_distinguish_unsigned_edges(mixed: jaxpl.Network) -> None:
    unsigned = (~mixed.edges["signed"]).sum()
    graph = mixed.plot(Figure().subplots())
    intervals = plot_intervals(mixed.edges.assign(lower=0, upper=1), Figure().subplots())
    axes: list[Any] = [graph, intervals]
    for ax in axes:
        assert list(map(to_hex, ax.collections[0].get_colors())).count(
            UNSIGNED
        ) == unsigned and "no sign" in get_legend_texts(ax)
    path = plot_path(np.array([0.1, 0.2]), [mixed.edges, mixed.edges.head(3)], Figure().subplots())
    assert [line.get_linestyle() for line in path.lines].count("--") == unsigned and "no sign" in get_legend_texts(path)


def test_graphs_and_tables_mark_unsigned_edges(mixed: jaxpl.Network, saved_directory: Path) -> None:
    for graph in (mixed.to_networkx(), networkx.read_graphml(saved_directory / "network.graphml")):
        assert [graph.edges[ends]["signed"] for ends in mixed.edges[["source", "target"]].values] == [
            *mixed.edges["signed"]
        ]
    pairs = mixed.diagnostics().disagreements
    assert pairs is not None
    assert (~pairs["signed"]).any() and not pairs["opposite_signs"][~pairs["signed"]].any()


def test_anndata_marks_unsigned_edges(mixed: jaxpl.Network, tmp_path: Path) -> None:
    anndata = pytest.importorskip("anndata")
    mixed.to_anndata(adata := anndata.AnnData(np.zeros((2, 8)), var=pd.DataFrame(index=mixed.nodes["name"].tolist())))
    adata.write_h5ad(tmp_path / "mixed.h5ad")
    expected = mixed.adjacency.toarray() != 0
    expected[:6, :6] = False
    np.testing.assert_array_equal(adata.varp["jaxpl_unsigned"].toarray(), expected)


def test_saved_blocks_are_those_of_the_network(mixed: jaxpl.Network, saved_directory: Path) -> None:
    blocks = pd.read_csv(saved_directory / "blocks.csv", keep_default_na=False)
    unsigned = mixed.edges[~mixed.edges["signed"]]
    assert set(map(frozenset, blocks[["node", "partner"]].values)) == set(
        map(frozenset, unsigned[["source", "target"]].values)
    )
    for (node, partner), rows in blocks.groupby(["node", "partner"]):
        expected = mixed.block(node, partner)
        assert len(rows) == expected.size
        for row in rows.itertuples():
            slope = expected.loc[row.node_level or node, row.partner_level or partner]
            assert row.slope == pytest.approx(slope, rel=1e-5)
    pd.testing.assert_frame_equal(jaxpl.load(saved_directory).blocks, mixed.blocks)


def test_page_filters_and_explains_unsigned_edges(
    mixed: jaxpl.Network, saved_directory: Path, browser: Browser
) -> None:
    browser.open_file(saved_directory / "report.html")
    edges = mixed.edges
    for option, rows in (("1", edges["signed"] & (edges["weight"] > 0)), ("2", ~edges["signed"])):
        browser.evaluate(f"(signField.value = {option}, signField.oninput())")
        assert browser.read_table("edges")["source"].tolist() == edges["source"][rows].tolist()
    assert browser.evaluate("[...new Set(buildLayers().flatMap((s) => s.lines ?? []).map((l) => l.colour))]") == [
        UNSIGNED
    ]
    assert "no sign" in browser.read_text("#legend")
    assert browser.evaluate("[...document.querySelectorAll('[data-column] dd')].every((dd) => dd.textContent)")
    methods = browser.read_text("#methods")
    for words in ("2 continuous, 2 binary, 2 ordinal and 2 categorical", "Marsman", "Lee and Hastie", "Yuan and Lin"):
        assert words in methods
    assert browser.read_errors() == []
