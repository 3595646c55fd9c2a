from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot, use
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import jaxpl
from jaxpl.graph.layout import compute_layout
from jaxpl.report.colours import SEQUENTIAL_COLOURS
from tests.sample_results import TableResult, make_numbered_result


def draw_result(result: Any, **style: Any) -> Any:
    ax = result.plot(Figure().subplots(), **style)
    ax.figure.savefig(BytesIO())  # fails if a name is typeset as mathematics
    return ax


@pytest.mark.parametrize("size", [40, 900])
def test_layout_is_repeatable_and_keeps_neighbours_close(size: int) -> None:
    graph = size, np.arange(size - 1), np.arange(1, size), np.ones(size - 1)
    positions = compute_layout(*graph)
    assert np.array_equal(positions, compute_layout(*graph))
    assert np.hypot(*np.diff(positions, axis=0).T).mean() < 2 / np.sqrt(size)


def test_plots_show_the_results(
    chain: pd.DataFrame, network: jaxpl.Network, stability: jaxpl.Stability, bootstrap: jaxpl.Bootstrap
) -> None:
    assert len(draw_result(network).collections[0].get_segments()) == 11
    assert draw_result(stability).lines[-1].get_ydata()[0] == stability.edge_classes["threshold"][0]
    assert draw_result(bootstrap).collections[1].get_offsets()[-1, 0] == bootstrap.edges["weight"].max()
    path = jaxpl.fit_path(chain, alphas=[0.99, 0.3])
    assert draw_result(path).lines[0].get_ydata().tolist() == [path[1].edges["weight"][0], 0]
    named = path.annotate(dict.fromkeys(chain, "gene"))
    assert draw_result(named).get_legend().get_texts()[0].get_text() == "gene – gene"
    assert draw_result(path[0]).get_title() == "No edge was selected."
    assert draw_result(path[:1]).get_legend() is None


def test_core_is_the_tightest_modules() -> None:
    # Chains of 30 nodes; the later ones are the stronger.
    linked = np.flatnonzero(np.arange(1200) % 30)
    ax = draw_result(make_numbered_result(1200, linked - 1, linked, 0.1 + linked / 2000), core=True, labels=True)
    assert {text.get_text() for text in ax.texts} == {f"n{i}" for i in range(840, 1200)}
    assert "348 of 1,160 edges; 360 of 1,200 nodes" in ax.get_title()


def get_node_markers(ax: Any) -> list[tuple[str, bytes]]:
    """Each node's colour and shape."""
    dots = ax.collections[1]
    return [(to_hex(fill), path.vertices.tobytes()) for fill, path in zip(dots.get_fc(), dots.get_paths(), strict=True)]


def test_many_layers_differ_and_keep_their_colours_in_a_neighbourhood() -> None:
    result = make_numbered_result(30, np.arange(29), np.arange(1, 30), 0.5, layer=[f"layer{i}" for i in range(30)])
    markers = get_node_markers(draw_result(result))
    assert len(set(markers)) == 30
    assert get_node_markers(draw_result(result.neighbourhood("n20"))) == markers[19:22]


def test_any_column_colours_the_nodes(network: jaxpl.Network) -> None:
    result = network.annotate(pd.DataFrame({"kind": ["a", "b", "a"], "size": [0.1, 5.5, 0.1]}, ["x7", "x8", "x9"]))
    for column in ("kind", "size", "module", "degree"):
        values = result.get_node_column(column)[:12]
        assert pd.factorize(pd.Series(get_node_markers(draw_result(result, color=column))))[0].tolist() == list(
            pd.factorize(values, use_na_sentinel=False)[0]
        )
    by_strength = pd.Series(get_node_markers(draw_result(result, color="strength")))[
        result.centrality()["strength"][:12].argsort()
    ]
    assert [colour for colour, _ in by_strength.drop_duplicates()] == list(SEQUENTIAL_COLOURS)
    assert to_hex(draw_result(network, color="red").collections[0].get_color()[0]) == "#ff0000"  # no column: the edges


def test_labels_come_from_annotations_or_a_mapping(network: jaxpl.Network, bootstrap: jaxpl.Bootstrap) -> None:
    def get_labels(ax: Axes) -> set[str]:
        return {text.get_text() for text in ax.texts or ax.get_yticklabels()}

    assert {"TP53", "x11"} < get_labels(draw_result(network, labels={"x12": "TP53"}))
    assert get_labels(draw_result(network.annotate({"x12": "TP53"}), labels=["TP53", "x7"])) == {"TP53", "x7"}
    assert "x11 – TP53" in get_labels(draw_result(bootstrap.annotate({"x12": "TP53"})))


def test_positions_are_taken_from_another_result(chain: pd.DataFrame, network: jaxpl.Network) -> None:
    other = jaxpl.fit(chain.iloc[:, ::-1], alpha=0.99)
    points = draw_result(other, positions=network.positions).collections[1].get_offsets()
    np.testing.assert_array_equal(points[::-1], network.positions)
    ax = draw_result(other, positions=network.positions.drop("x7"))
    assert "lack of a position: 'x7'" in ax.get_title()
    assert np.isfinite(ax.collections[1].get_offsets()).all()


def test_rings_show_predictability(network: jaxpl.Network) -> None:
    x, y = np.transpose(
        [path.vertices[-1] for path in draw_result(network, predictability=True).collections[3].get_paths()]
    )
    np.testing.assert_allclose(np.arctan2(x, y) / (2 * np.pi) % 1, network.centrality()["predictability"][:12])


def test_centrality_plot_ranks_the_nodes(layered: TableResult) -> None:
    use("Agg")
    axes = layered.plot_centrality("layer", max_nodes=3)
    assert [text.get_text() for text in axes[0].get_yticklabels()] == ["B", "rna:A", "protein:A"]
    assert axes[-1].get_title() == "bridge strength"
    assert np.asarray(axes[-1].collections[1].get_offsets())[:, 0].tolist() == [0.25, 0, 0.25]
    pyplot.close()


@pytest.mark.parametrize(
    ("kind", "style", "message"),
    [
        ("network", {"colour": "module"}, "no keyword 'colour': did you mean 'color'"),
        ("network", {"color": "modul"}, "no column 'modul'"),
        ("network", {"alpha": "faint"}, "cannot use alpha='faint'"),
        ("network", {"labels": {"nobody": "x"}}, "name no feature"),
        ("network", {"positions": [1, 2]}, "positions"),
        ("bootstrap", {"color": "module"}, "plot_network"),
        ("stability", {"core": True}, "plot_network"),
    ],
)
def test_wrong_keywords_raise_input_error(
    kind: str, style: dict[str, Any], message: str, request: pytest.FixtureRequest
) -> None:
    with pytest.raises(jaxpl.InputError, match=message):
        draw_result(request.getfixturevalue(kind), **style)
