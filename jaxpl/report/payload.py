"""The tables and drawings as JSON for the page's script, truncated to a size that can be sent by mail.

A column is its distinct texts and a code per row. Codes and coordinates are little-endian arrays in base64.
"""

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxpl.errors import format_names
from jaxpl.graph import columns
from jaxpl.graph.columns import LABEL, EdgeEnds, EdgeWeights
from jaxpl.graph.layout import Points
from jaxpl.graph.view import MAX_DRAWN_EDGES, MAX_NODES_WITH_ISOLATES, Indices, Subgraph
from jaxpl.report.colours import MAX_CATEGORIES, NEGATIVE, POSITIVE, UNSIGNED, assign_colours
from jaxpl.report.content import ReportContent
from jaxpl.report.glossary import LEADING_NODE_COLUMNS, TRAILING_NODE_COLUMNS
from jaxpl.report.numbers import MAX_TEXT_LENGTH, format_column, is_numeric

MAX_BYTES = 4_500_000  # the rest of the page is far smaller than what this leaves of 5 MB
MAX_EDGES = 150_000
MAX_OVERVIEW_NODES = 1000  # with more, the page opens on the core

type PageIndices = Int[np.ndarray, " features"]  # each feature's row in the page's node table; -1 if it is omitted


class Payload(NamedTuple):
    json: str  # safe inside a script element
    truncation_note: str  # empty if nothing was omitted


@dataclass(frozen=True)
class EdgeSet:
    title: str
    source: EdgeEnds
    target: EdgeEnds
    weight: EdgeWeights  # 0 for a listed pair that is not an edge
    is_signed: Bool[np.ndarray, " edges"]

    @classmethod
    def from_tables(cls, title: str, edges: pd.DataFrame, nodes: pd.DataFrame, weight: pd.Series) -> Self:
        return cls(
            title, *columns.locate_edge_ends(edges, nodes), weight.to_numpy(float), columns.get_signed_mask(edges)
        )

    def select_rows(self, page_index: PageIndices, max_edges: int) -> Indices:
        """Return the first `max_edges` rows whose ends are both on the page."""
        return np.flatnonzero((page_index[self.source] >= 0) & (page_index[self.target] >= 0))[:max_edges]

    def encode_rows(self, page_index: PageIndices, max_edges: int) -> dict[str, object]:
        rows = self.select_rows(page_index, max_edges)
        return {
            "title": self.title,
            "total": int(np.count_nonzero(self.weight)),
            "source": _encode_codes(page_index[self.source[rows]]),
            "target": _encode_codes(page_index[self.target[rows]]),
            "weight": _encode_array(self.weight[rows], "<f4"),
            "signed": None if self.is_signed.all() else _encode_array(self.is_signed[rows], "<u1"),
        }


def list_edge_columns(content: ReportContent) -> list[str]:
    """Return the columns of the page's edge table, beside the ends."""
    return [name for name in content.tables["edges"] if name not in ("source", "target", *columns.END_LABEL_COLUMNS)]


def list_node_columns(content: ReportContent) -> list[str]:
    """Return the columns of the page's node table, the most informative first."""
    nodes = content.tables["nodes"]
    remaining = sorted(nodes, key=lambda name: name in TRAILING_NODE_COLUMNS)
    ordered = dict.fromkeys([*LEADING_NODE_COLUMNS, *content.annotation_names, *remaining])
    return [name for name in ordered if name in nodes and (name != "layer" or nodes["layer"].nunique() > 1)]


def build_payload(content: ReportContent, graph_title: str) -> Payload:
    """Return the JSON. To meet `MAX_BYTES`, it omits edges, then annotations, then features."""
    edges = content.tables["edges"]
    nodes = content.tables["nodes"]
    edge_sets = _list_edge_sets(content, graph_title)
    is_node = columns.get_node_mask(nodes)
    # Nodes have the priority of their first edge, and excluded features come last.
    ends = np.column_stack([edge_sets[0].source, edge_sets[0].target]).ravel()
    rows_by_priority = pd.unique(np.concatenate([ends, np.flatnonzero(is_node), np.arange(len(nodes))]))
    points = np.full((len(nodes), 2), np.nan)
    points[is_node] = content.positions
    core = _lay_out_core(content)
    family_columns = ["family"] if nodes["family"].nunique() > 1 else []
    coloured_columns = {"layer", "module", *family_columns, *content.annotation_names} - {LABEL}
    max_edges = MAX_EDGES
    dropped_columns: list[str] = []
    while True:
        rows = np.sort(rows_by_priority)
        page_index = np.full(len(nodes), -1)
        page_index[rows] = np.arange(len(rows))
        edge_rows = edge_sets[0].select_rows(page_index, max_edges)
        edge_parts = {
            "edgeColumns": _dump_json(
                [_encode_column(edges[name].iloc[edge_rows]) for name in list_edge_columns(content)]
            ),
            "edgeSets": _dump_json([edge_set.encode_rows(page_index, max_edges) for edge_set in edge_sets]),
        }
        node_columns = {
            name: _dump_json(_encode_column(nodes[name], rows, name in coloured_columns))
            for name in list_node_columns(content)
            if name not in dropped_columns
        }
        pictures = {"points": _encode_array(points[rows], "<f4"), "core": core and _encode_core(*core, page_index)}
        node_parts = {"nodeColumns": f"[{','.join(node_columns.values())}]", "pictures": _dump_json(pictures)}
        edge_bytes = sum(map(len, edge_parts.values()))
        node_bytes = sum(map(len, node_parts.values()))
        if (excess_bytes := edge_bytes + node_bytes - MAX_BYTES) <= 0:
            break
        optional_columns = ({*content.annotation_names} & {*node_columns}) - {LABEL, "module"}
        if edge_bytes > node_bytes:
            edge_count = min(max_edges, max(len(edge_set.weight) for edge_set in edge_sets))
            max_edges = _reduce_count(edge_count, excess_bytes / edge_bytes)
        elif optional_columns:
            column_bytes = {name: len(node_columns[name]) for name in optional_columns}
            dropped_columns += _select_largest(column_bytes, min(excess_bytes, node_bytes - edge_bytes))
        else:
            rows_by_priority = rows_by_priority[: _reduce_count(len(rows), excess_bytes / node_bytes)]
    parts = edge_parts | node_parts | {"settings": _dump_json(_build_settings(content))}
    has_truncated_sets = any(
        len(other.select_rows(page_index, max_edges)) < len(other.weight) for other in edge_sets[1:]
    )
    return Payload(
        "{" + ",".join(f'"{name}":{text}' for name, text in parts.items()) + "}",
        _describe_truncation(content, len(edge_rows), len(rows), has_truncated_sets, dropped_columns),
    )


def _list_edge_sets(content: ReportContent, graph_title: str) -> list[EdgeSet]:
    edges = content.tables["edges"]
    weight = content.graph_edges["weight"].reindex(edges.index, fill_value=0.0)
    return [
        EdgeSet.from_tables(graph_title, edges, content.nodes, weight),
        *(
            EdgeSet.from_tables(title, table, content.nodes, table["weight"])
            for title, table in content.edge_sets.items()
        ),
    ]


def _reduce_count(count: int, excess_fraction: float) -> int:
    return int(count * max(0.5, 0.98 - excess_fraction))


def _select_largest(column_bytes: Mapping[str, int], byte_count: int) -> list[str]:
    """Return the fewest columns that together have `byte_count` bytes, or all."""
    names = sorted(column_bytes, key=lambda name: (-column_bytes[name], name))
    return names[: np.searchsorted(np.cumsum([column_bytes[name] for name in names]), byte_count) + 1]


def _build_settings(content: ReportContent) -> dict[str, object]:
    return {
        "positive": POSITIVE,
        "negative": NEGATIVE,
        "unsigned": UNSIGNED,
        "drawnEdges": MAX_DRAWN_EDGES,
        "everyNode": MAX_NODES_WITH_ISOLATES,
        "nodeTotal": len(content.positions),
        "searched": ["name", *content.annotation_names],
    }


def _describe_truncation(
    content: ReportContent, edge_count: int, node_count: int, has_truncated_sets: bool, dropped_columns: Sequence[str]
) -> str:
    parts = []
    if edge_count < (total := len(content.tables["edges"])):
        parts.append(f"the first {edge_count:,} of {total:,} rows of edges.csv")
    if has_truncated_sets:
        parts.append("the stronger edges of its other pictures")
    if node_count < len(content.nodes):
        parts.append(f"{node_count:,} of the {len(content.nodes):,} rows of nodes.csv")
    if dropped_columns:
        parts.append(f"nodes.csv without the columns {format_names(dropped_columns)}")
    return f"To stay under 5 MB, this page holds only {' and '.join(parts)}." if parts else ""


def _lay_out_core(content: ReportContent) -> tuple[Subgraph, Points] | None:
    """Return the core and its positions, if the overview has too many nodes to read."""
    graph = content.graph_view
    if len(graph.select_overview().nodes) <= MAX_OVERVIEW_NODES:
        return None
    core = graph.select_core(content.module_numbers)
    return core, graph.compute_core_positions(core, content.module_numbers)


def _encode_core(core: Subgraph, points: Points, page_index: PageIndices) -> dict[str, object]:
    nodes = core.nodes[page_index[core.nodes] >= 0]
    return {"nodes": page_index[nodes].tolist(), "points": _encode_array(points[nodes], "<f4"), "caption": core.caption}


def _encode_column(
    column: pd.Series, rows: Indices | slice = slice(None), is_coloured: bool = False
) -> dict[str, object]:
    texts, codes = format_column(column.iloc[rows])
    encoded: dict[str, object] = {"name": column.name, "numeric": is_numeric(column), "texts": texts}
    is_identifier = not is_numeric(column) and len(texts) > max(MAX_CATEGORIES, column.count() / 2)
    if is_coloured and (column.name == "layer" or not is_identifier):
        entries, entry_indices = assign_colours(column)
        encoded["keys"] = [entry._replace(text=entry.text[:MAX_TEXT_LENGTH]) for entry in entries]
        encoded["shades"] = _encode_codes(entry_indices[rows])
    return encoded | {"codes": _encode_codes(codes)}


def _encode_codes(codes: Int[np.ndarray, " rows"]) -> dict[str, str]:
    return _encode_array(codes, f"<u{np.min_scalar_type(codes.max(initial=0)).itemsize}")


def _encode_array(values: np.ndarray, dtype: str) -> dict[str, str]:
    return {"type": dtype[1:], "bytes": b64encode(values.astype(dtype).tobytes()).decode()}


def _dump_json(value: object) -> str:
    """Return JSON in which no text can close the script element that contains it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
