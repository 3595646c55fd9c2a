"""The report: one HTML page that needs no other file and no network."""

from functools import cache

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from jaxpl.errors import format_names
from jaxpl.graph.columns import FAILED_STATUSES, LABEL, get_display_labels
from jaxpl.records.sentences import describe_conditioning
from jaxpl.report import glossary
from jaxpl.report.content import ReportContent
from jaxpl.report.kinds import describe_kind
from jaxpl.report.methods import describe_methods
from jaxpl.report.model_text import describe_weights
from jaxpl.report.numbers import format_column, is_numeric
from jaxpl.report.payload import build_payload, list_edge_columns, list_node_columns
from jaxpl.report.sections import build_diagnostics_section, build_input_section

SCRIPTS = ("data.js", "table.js", "marks.js", "picture.js", "gestures.js", "explorer.js")
NOSCRIPT_EDGE_COUNT = 20


def render_page(content: ReportContent, directory_name: str) -> str:
    """Return the page. `directory_name` is its title if neither the data nor its layers have a name."""
    metadata = content.metadata
    kind = describe_kind(content)
    edges = content.tables["edges"]
    layers = list(content.nodes["layer"].unique())
    counts = {"samples": metadata.sample_count, "nodes": len(content.fitted_nodes), "edges": len(content.graph_edges)}
    if len(layers) > 1:
        counts["layers"] = len(layers)
    weight_text = describe_weights(metadata, content.fitted_nodes)
    edge_definitions = {**glossary.EDGE_COLUMNS, "weight": weight_text, **kind.edge_columns}
    annotations = {name: glossary.ANNOTATION for name in content.annotation_names if name != LABEL}
    node_definitions = {**glossary.NODE_COLUMNS, **kind.node_columns, **annotations}
    payload = build_payload(content, kind.graph_title)
    return _load_template().render(
        metadata=metadata,
        kind=kind,
        data_name=metadata.data_name or (", ".join(layers) if content.features.layered else directory_name),
        conditioning=describe_conditioning(metadata),
        figures={**{name: f"{count:,}" for name, count in counts.items()}, **kind.figures},
        unconverged=None if metadata.converged else _describe_failures(content),
        weights=weight_text,
        has_edges=len(content.graph_edges) > 0,
        first_edges=edges.head(NOSCRIPT_EDGE_COUNT),
        flip_count=int(edges["sign_flips"].sum()) if "sign_flips" in edges else 0,
        edge_definitions={
            name: edge_definitions.get(name, "") for name in ["source", "target", *list_edge_columns(content)]
        },
        node_definitions={name: node_definitions.get(name, "") for name in list_node_columns(content)},
        sections=[*filter(None, kind.sections), build_input_section(content), build_diagnostics_section(content)],
        methods=describe_methods(content),
        payload=payload,
        scripts=SCRIPTS,
    )


def _describe_failures(content: ReportContent) -> list[str]:
    labels = get_display_labels(content.nodes)
    sentences = [
        f"{status.capitalize()}: {format_names(labels[has_status], 20)}."
        for status in FAILED_STATUSES
        if (has_status := content.nodes["status"] == status).any()
    ]
    if fit_count := content.metadata.unconverged_fit_count:
        sentences.append(f"Fits to resamples that did not converge: {fit_count:,}.")
    return sentences


def _format_rows(table: pd.DataFrame) -> list[tuple[tuple[str, bool], ...]]:
    """Return each cell's text, and whether it is a number."""
    columns = []
    for _, column in table.items():
        texts, codes = format_column(column)
        columns.append([(texts[code], is_numeric(column)) for code in codes])
    return list(zip(*columns, strict=True))


@cache
def _load_template() -> Template:
    loader = PackageLoader("jaxpl.report", "assets")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals["read_asset"] = lambda name: loader.get_source(environment, name)[0]
    environment.globals["format_rows"] = _format_rows
    environment.tests["numeric"] = is_numeric
    return environment.get_template("page.html")
