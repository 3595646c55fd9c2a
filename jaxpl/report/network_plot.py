"""The network on matplotlib axes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import pandas as pd
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import is_color_like, to_rgba_array
from matplotlib.markers import MarkerStyle
from matplotlib.path import Path

from jaxpl.data.feature_index import FeatureIndex
from jaxpl.errors import InputError, format_names
from jaxpl.graph.layout import fill_missing_positions
from jaxpl.graph.matching import match_by_name
from jaxpl.graph.queries import TableSubset
from jaxpl.graph.view import MAX_DRAWN_EDGES, MAX_NODES_WITH_ISOLATES, GraphView, ModuleNumbers, Subgraph
from jaxpl.report.colours import (
    FAINT,
    FOREGROUND,
    NEGATIVE,
    NO_SIGN,
    POSITIVE,
    SHAPES,
    UNSIGNED,
    LegendEntry,
    assign_colours,
)
from jaxpl.report.plots import add_legend, create_legend_line, get_or_create_axes, get_sign_colours, validate_style

type Labels = bool | Iterable[str] | Mapping[str, str] | None
type Positions = pd.DataFrame | Mapping[str, Sequence[float]]
MAX_LABELLED_HUBS = 20
MARKERS = dict(zip(SHAPES, "os^Dv", strict=True))
RING_RADIUS = 1.45  # in node radii


class PlottedGraph(Protocol):
    """What `plot_network` reads of a result. Positions and modules are computed only if the plot needs them."""

    @property
    def nodes(self) -> pd.DataFrame: ...
    @property
    def graph_view(self) -> GraphView: ...
    @property
    def positions(self) -> pd.DataFrame: ...
    @property
    def module_numbers(self) -> ModuleNumbers: ...
    def get_node_column(self, name: str) -> pd.Series: ...


def plot_network(
    result: PlottedGraph,
    subset: TableSubset | None,
    ax: Axes | None = None,
    *,
    color: str = "layer",
    positions: Positions | None = None,
    predictability: bool = False,
    labels: Labels = None,
    core: bool = False,
    max_edges: int | None = None,
    node_size: float = 1.0,
    edge_width: float = 1.0,
    font_size: float = 9.0,
    legend: bool = True,
    **style: object,
) -> Axes:
    """Draw the `max_edges` strongest edges of `result` or of `subset` or, with `core`, its densest modules.

    `color` is a column of the nodes, and `predictability` rings each with the share of its variance explained.
    `labels` is True, False, a list of names, or texts by name; by default, nodes are labelled where labels fit.
    Sizes and widths are factors; other keywords go to the edges' lines.
    """
    if not isinstance(color, str) or (color not in result.nodes and is_color_like(color)):
        style = style | {"color": color}
        color = "layer"
    validate_style(style, LineCollection([]), plot_network)
    rows = slice(None) if subset is None else subset.node_indices
    nodes = result.nodes if subset is None else subset.nodes
    graph, is_labelled = _resolve_labels(
        result.graph_view if subset is None else GraphView.from_tables(subset.edges, nodes), nodes, labels
    )
    colour_entries, codes = assign_colours(result.get_node_column(color))
    fractions = result.get_node_column("predictability").to_numpy()[rows] if predictability else None
    if fractions is not None and np.isnan(fractions).all():
        raise InputError("this result has no predictability, which needs the samples: plot a result of jaxpl.fit")
    if core:
        subgraph = graph.select_core(result.module_numbers[rows], max_edges)
    else:
        subgraph = graph.select_overview(MAX_DRAWN_EDGES if max_edges is None else max_edges)
    if positions is not None:
        points, subgraph = _resolve_positions(positions, nodes, subgraph)
    elif core and len(graph.weight):
        points = graph.compute_core_positions(subgraph, result.module_numbers[rows])
    else:
        points = (result.positions if subset is None else graph.compute_positions()).reindex(graph.ids).to_numpy()

    ax = get_or_create_axes(ax, (8, 6))
    area = ax.bbox.width * ax.bbox.height * (72 / ax.figure.dpi) ** 2
    base_radius = min(9, 0.17 * np.sqrt(area / max(len(subgraph.nodes), 1)))  # a typical radius, in points
    radius = node_size * base_radius * (0.45 + 0.75 * np.sqrt(graph.degree / graph.degree.max(initial=1)))
    _draw_edges(ax, graph, subgraph, points, base_radius, edge_width).set(**style)
    drawn_codes = codes[rows][subgraph.nodes]
    _draw_nodes(
        ax, points[subgraph.nodes], radius[subgraph.nodes], [colour_entries[code] for code in drawn_codes], base_radius
    )
    if fractions is not None:
        radius = RING_RADIUS * radius
        _draw_rings(ax, points[subgraph.nodes], radius[subgraph.nodes], fractions[subgraph.nodes], base_radius)
    ax.margins(0.07)
    ax.autoscale_view()
    ax.set_axis_off()
    _draw_labels(ax, graph, subgraph, points, is_labelled, radius, font_size)
    if legend:
        shown = [colour_entries[code] for code in np.unique(drawn_codes)] if len(colour_entries) > 1 else []
        _draw_legend(ax, shown, "" if color in ("layer", "module") else color, predictability, graph.is_signed)
    if subgraph.caption:
        ax.set_title(subgraph.caption, fontsize=font_size, color=FOREGROUND)
    return ax


def _resolve_labels(graph: GraphView, nodes: pd.DataFrame, labels: Labels) -> tuple[GraphView, np.ndarray | None]:
    """Return `graph` with any texts of `labels`, and the mask of the nodes to label; None to label where they fit."""
    if labels is None:
        return graph, None
    if isinstance(labels, str) and labels in nodes and labels not in graph.ids:
        texts = nodes[labels]
    elif isinstance(labels, Mapping) or (isinstance(labels, pd.Series) and labels.index.dtype.kind not in "iu"):
        texts = match_by_name(labels, nodes, "the labels", "label")[0].iloc[:, 0]
    elif isinstance(labels, Iterable):
        names = [labels] if isinstance(labels, str) else list(map(str, labels))
        is_labelled, _ = FeatureIndex.from_node_table(nodes, graph.labels).select_features(names)
        if names and not is_labelled.any():
            raise InputError(
                f"labels names no node ({format_names(names)}): list names from `nodes`, or map them to texts"
            )
        return graph, is_labelled
    else:
        return graph, np.full(len(nodes), bool(labels))
    return replace(graph, labels=np.where(texts.notna(), texts.astype(object).map(str), graph.labels)), None


def _resolve_positions(positions: Positions, nodes: pd.DataFrame, subgraph: Subgraph) -> tuple[np.ndarray, Subgraph]:
    """Return `positions` in the order of `nodes`. Missing nodes go on the periphery, and the caption names them."""
    try:
        if isinstance(positions, Mapping):
            positions = pd.DataFrame(np.array(list(positions.values()), float), list(positions), ["x", "y"])
        points = match_by_name(positions, nodes, "the positions", "")[0][["x", "y"]].to_numpy(float)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError):
        raise InputError("positions must give x and y by node name, as another result's `positions` does") from None
    is_missing = np.isin(np.arange(len(nodes)), subgraph.nodes) & ~np.isfinite(points).all(axis=1)
    points = np.where(is_missing[:, None], np.nan, points)
    if is_missing.any():
        note = f"On the rim, for lack of a position: {format_names(nodes['name'][is_missing], 3)}.".replace("$", r"\$")
        subgraph = subgraph._replace(caption=f"{subgraph.caption}\n{note}".strip())
    return fill_missing_positions(points, is_missing), subgraph


def _draw_edges(
    ax: Axes, graph: GraphView, subgraph: Subgraph, points: np.ndarray, base_radius: float, edge_width: float
) -> LineCollection:
    shown = subgraph.edges[::-1]  # the strongest on top
    strength = np.abs(graph.weight[shown]) / np.abs(graph.weight).max(initial=1e-12)
    colours = get_sign_colours(graph.weight[shown], graph.is_signed[shown])
    colours[:, 3] = 0.3 + 0.6 * np.sqrt(strength)
    segments = np.stack([points[graph.source[shown]], points[graph.target[shown]]], axis=1)
    widths = edge_width * (0.15 + base_radius * (0.04 + 0.55 * strength))
    lines = LineCollection(list(segments), colors=colours, linewidths=widths, zorder=1)
    ax.add_collection(lines)
    return lines


def _draw_nodes(
    ax: Axes, points: np.ndarray, radius: np.ndarray, colour_entries: list[LegendEntry], base_radius: float
) -> None:
    styles = {shape: MarkerStyle(marker) for shape, marker in MARKERS.items()}
    paths = {shape: style.get_path().transformed(style.get_transform()) for shape, style in styles.items()}
    fills = to_rgba_array([entry.colour for entry in colour_entries])
    markers = ax.scatter(points[:, 0], points[:, 1], (2 * radius) ** 2, fills, ec="white", lw=base_radius / 8, zorder=2)
    markers.set_paths([paths[entry.shape] for entry in colour_entries])


def _draw_rings(ax: Axes, points: np.ndarray, radius: np.ndarray, fractions: np.ndarray, base_radius: float) -> None:
    """Draw a ring around each node, filled clockwise from the top by its fraction."""
    for colour, turns in ((FAINT, np.ones(len(fractions))), (FOREGROUND, np.nan_to_num(fractions).clip(0, 1))):
        angles = 2 * np.pi * turns[:, None] * np.linspace(0, 1, 40)
        rings = ax.scatter(points[:, 0], points[:, 1], radius**2, fc="none", ec=colour, lw=base_radius / 3.5, zorder=2)
        rings.set_paths([Path(arc) for arc in np.stack([np.sin(angles), np.cos(angles)], axis=-1)])
        rings.set_capstyle("butt")


def _draw_labels(
    ax: Axes,
    graph: GraphView,
    subgraph: Subgraph,
    points: np.ndarray,
    is_labelled: np.ndarray | None,
    radius: np.ndarray,
    font_size: float,
) -> None:
    rows = subgraph.nodes[np.argsort(-graph.degree[subgraph.nodes], kind="stable")]
    rows = (
        rows[is_labelled[rows]]
        if is_labelled is not None
        else rows
        if len(rows) <= MAX_NODES_WITH_ISOLATES
        else rows[:MAX_LABELLED_HUBS]
    )
    halo = [patheffects.withStroke(linewidth=2.5, foreground="white")]
    label_boxes = np.empty((0, 3))
    for row in rows:
        x, y = ax.transData.transform(points[row]) * 72 / ax.figure.dpi
        half_width = 0.29 * font_size * len(graph.labels[row])
        offset = radius[row] + 0.65 * font_size
        overlapping_boxes = label_boxes[np.abs(label_boxes[:, 0] - x) < label_boxes[:, 2] + half_width]
        free_offsets = [
            shift for shift in (offset, -offset) if (np.abs(overlapping_boxes[:, 1] - y - shift) > font_size).all()
        ]
        if free_offsets or is_labelled is not None:
            shift = free_offsets[0] if free_offsets else offset
            label_boxes = np.vstack([label_boxes, [x, y + shift, half_width]])
            text = ax.annotate(graph.labels[row], points[row], (0, shift), textcoords="offset points")
            text.set(ha="center", va="center", fontsize=font_size, path_effects=halo, parse_math=False)


def _draw_legend(
    ax: Axes, colour_entries: list[LegendEntry], title: str, has_rings: bool, is_signed: np.ndarray
) -> None:
    entries = [("positive", create_legend_line(POSITIVE)), ("negative", create_legend_line(NEGATIVE))]
    if not is_signed.all():
        entries = [*entries * bool(is_signed.any()), (NO_SIGN, create_legend_line(UNSIGNED))]
    if has_rings:
        entries.append(
            ("predictability", create_legend_line(FOREGROUND, marker="o", linestyle="", mfc="none", mew=2, ms=9))
        )
    entries += [
        (entry.text, create_legend_line(entry.colour, marker=MARKERS[entry.shape], linestyle=""))
        for entry in colour_entries
    ]
    columns = 5 if max(len(text) for text, _ in entries) < 16 else 3
    add_legend(ax, entries, title, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns)
