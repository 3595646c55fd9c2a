"""The report's sections below its tables. A builder returns None if its section would be empty."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from jaxpl.analysis.centrality_stability import CS_CORRELATION
from jaxpl.errors import format_names
from jaxpl.graph.columns import get_node_mask
from jaxpl.records.annotations import get_annotation_notes
from jaxpl.records.messages import Topic
from jaxpl.records.selection import PenaltySelection
from jaxpl.records.sentences import describe_convergence, format_cs_coefficient
from jaxpl.report.chart import Chart, Line, build_chart
from jaxpl.report.colours import CATEGORIES, FOREGROUND, MUTED, POSITIVE
from jaxpl.report.content import CentralityStability, ReportContent, StabilityCurves
from jaxpl.report.glossary import CLASS_COLUMNS
from jaxpl.report.model_text import describe_penalty, list_families

MAX_EXCLUSION_REASONS = 20


class Section(NamedTuple):
    """The fields appear in this order. All text is escaped, and a table shows its first 100 rows."""

    title: str
    text: str = ""
    chart: Chart | None = None
    table: pd.DataFrame | None = None
    bullets: Sequence[str] = ()
    note: str = ""


def build_edge_class_section(content: ReportContent) -> Section | None:
    if (classes := content.edge_classes) is None:
        return None
    table = classes.drop(columns=["source_layer", "target_layer"])
    definitions = [f"{name.replace('_', ' ').capitalize()}: {CLASS_COLUMNS[name]}." for name in table]
    layers = classes["source_layer"] + " – " + classes["target_layer"]
    table.insert(0, "layers", layers if len(content.features.layers) > 1 else "all")
    return Section("Edges per pair of layers", table=table, note=" ".join(definitions))


def build_penalty_section(content: ReportContent) -> Section:
    chart = None
    match content.metadata.selection:
        case PenaltySelection(alphas=tuple(alphas), scores=tuple(scores), measure=str(measure), alpha=alpha):
            chart = build_chart(alphas, [Line(scores, POSITIVE)], ("alpha", measure), is_log_x=True, marked_x=alpha)
    note = "A pair enters the empty graph when its absolute correlation exceeds alpha times its penalty weight."
    if content.features.nodes.has_blocks:
        note += " With a categorical end, that is the root mean square of the correlations between the pair's columns."
    return Section(
        "How the penalty was chosen", describe_penalty(content.metadata, content.fitted_nodes), chart, note=note
    )


def build_stability_section(curves: StabilityCurves) -> Section | None:
    lines = [Line(row, MUTED, 0.5, "not stable") for row in curves.frequencies[~curves.is_stable]]
    lines += [Line(row, POSITIVE, 0.4, "stable") for row in curves.frequencies[curves.is_stable]]
    chart = build_chart(
        curves.alphas, lines, ("alpha", "selection frequency"), is_log_x=True, marked_y=curves.thresholds
    )
    note = "Each line is one of the leading pairs. The thresholds are dashed."
    return Section("Selection frequencies", chart=chart, note=note) if chart else None


def build_case_dropping_section(stability: CentralityStability) -> Section | None:
    title = "Stability of centralities"
    if stability.correlations.empty:
        return None
    if stability.correlations["strength"].isna().all():
        return Section(title, "It is undefined, since the full fit or every subsample has no edges.")
    means = stability.correlations.groupby("dropped").mean()
    lines = [
        Line(means[name], colour, name=f"CS of {format_cs_coefficient(name, coefficient)}")
        for (name, coefficient), colour in zip(
            stability.cs_coefficients.items(), (FOREGROUND, *CATEGORIES), strict=False
        )
    ]
    axis_titles = ("share of samples dropped", "mean correlation with the full fit")
    note = "CS is the largest share of samples that can go while over 95% of subsamples correlate above 0.7."
    return Section(title, chart=build_chart(means.index, lines, axis_titles, marked_y=[CS_CORRELATION]), note=note)


def build_input_section(content: ReportContent) -> Section:
    nodes = content.nodes
    is_node = get_node_mask(nodes)
    is_in_family = {
        family.adjective: is_node & (nodes["family"] == family.name) for family in list_families(nodes[is_node])
    }
    counts = pd.DataFrame({"features": 1, "nodes": is_node, **is_in_family, "set_aside": ~is_node})
    names_by_reason = nodes["name"][~is_node].groupby(nodes["status"][~is_node], sort=False)
    exclusions = [f"Set aside ({reason}): {format_names(names)}." for reason, names in names_by_reason]
    return Section(
        "What was read",
        f"{content.metadata.sample_count:,} samples of {len(nodes):,} features: {format_names(nodes['name'])}.",
        table=counts.groupby(nodes["layer"], sort=False).sum().reset_index(),
        bullets=[
            *exclusions[:MAX_EXCLUSION_REASONS],
            *content.metadata.get_message_texts(Topic.DATA),
            *get_annotation_notes(content.features),
        ],
    )


def build_diagnostics_section(content: ReportContent) -> Section:
    messages = content.metadata.get_message_texts(Topic.CONVERGENCE, Topic.RESULT, Topic.METHOD)
    caveat = "These checks use the samples that were fitted. None is a test." if content.findings else ""
    return Section(
        "Diagnostics", bullets=[describe_convergence(content.metadata), *messages, *content.findings], note=caveat
    )
