"""GraphML, written as plain text: an XML library takes longer than the fit on a large network."""

import re
from html import escape

import numpy as np
import pandas as pd

from jaxpl.graph.columns import END_COLUMNS, get_node_ids, get_node_mask, is_directed, locate_edge_ends

# An undirected graph has no source and target for these to belong to.
PER_END_COLUMNS = ["weight_from_source", "weight_from_target", "source_label", "target_label"]
ATTRIBUTE_TYPES = {"b": "boolean", "i": "int", "u": "int", "f": "double"}
MAX_INT32 = 2**31 - 1
SPACING = 40  # viewers take coordinates as pixels; this is the typical distance between nodes
INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
WHITESPACE_ENTITIES = str.maketrans({"\t": "&#9;", "\n": "&#10;", "\r": "&#13;"})


def format_graphml(edges: pd.DataFrame, nodes: pd.DataFrame, positions: pd.DataFrame) -> str:
    """Return the graph with the tables' columns as typed attributes. A missing value is an absent attribute."""
    ids = np.array([_escape_text(name) for name in get_node_ids(nodes)], object)
    source, target = locate_edge_ends(edges, nodes)
    is_node = get_node_mask(nodes)
    x, y = (positions.to_numpy().T * SPACING * np.sqrt(len(positions))).round(2)
    node_keys, node_cells = _format_attributes(nodes[is_node].assign(x=x, y=y), "node")
    edge_keys, edge_cells = _format_attributes(
        edges.drop(columns=END_COLUMNS + PER_END_COLUMNS, errors="ignore"), "edge"
    )
    return "".join(
        [
            '<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n',
            *node_keys,
            *edge_keys,
            f'<graph id="network" edgedefault="{"directed" if is_directed(nodes) else "undirected"}">\n',
            _join_elements([('<node id="' + ids + '">')[is_node], *node_cells], "</node>\n"),
            _join_elements(
                [('<edge source="' + ids)[source], ('" target="' + ids + '">')[target], *edge_cells],
                "</edge>\n",
            ),
            "</graph>\n</graphml>\n",
        ]
    )


def _format_attributes(table: pd.DataFrame, element: str) -> tuple[list[str], list[np.ndarray]]:
    keys = []
    cells = []
    for index, (name, column) in enumerate(table.items()):
        key = f"{element[0]}{index}"
        attribute_type = ATTRIBUTE_TYPES.get(column.dtype.kind, "string")
        if attribute_type == "int" and (column.abs() > MAX_INT32).any():
            attribute_type = "long"
        keys.append(
            f'<key id="{key}" for="{element}" attr.name="{_escape_text(name)}" attr.type="{attribute_type}"/>\n'
        )
        cells.append(_format_values(column, f'<data key="{key}">'))
    return keys, cells


def _format_values(column: pd.Series, start_tag: str) -> np.ndarray:
    if column.dtype.kind == "f":
        values = column.to_numpy(float)
        cells = np.full(len(column), "", object)
        is_finite = np.isfinite(values)
        cells[is_finite] = (
            f"{start_tag}%.9g</data>\n" * is_finite.sum() % tuple(values[is_finite].tolist())
        ).splitlines()
        return cells
    codes, distinct = pd.factorize(column)
    texts = (str(value).lower() if column.dtype.kind == "b" else _escape_text(str(value)) for value in distinct)
    return np.array([*(f"{start_tag}{text}</data>" for text in texts), ""], object)[codes]


def _join_elements(columns: list[np.ndarray], end_tag: str) -> str:
    return "".join(np.column_stack([*columns, np.full(len(columns[0]), end_tag, object)]).ravel().tolist())


def _escape_text(text: str) -> str:
    """XML cannot hold most control characters, even escaped, so they are spelled out."""
    if text.isprintable():
        return escape(text)
    return escape(INVALID_XML_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)).translate(WHITESPACE_ENTITIES)
