"""The parts of the report that depend on the kind of result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jaxpl.records.selection import DiscoverySelection, StabilitySelection
from jaxpl.report import sections
from jaxpl.report.content import CentralityStability, GroupComparison, ReportContent, StabilityCurves
from jaxpl.report.sections import Section

WHOLE_NETWORK_TESTS = (
    "The largest difference is that of any edge's shrunk weight, and total strength is the difference in the sums of "
    "absolute weights. A p-value is the share of random relabellings of the samples with a statistic as large."
)


@dataclass(frozen=True)
class PageKind:
    title: str
    sections: Sequence[Section | None]  # before the input, the diagnostics and the methods
    figures: Mapping[str, str] = field(default_factory=dict)  # beside the counts of samples, nodes and edges
    edge_columns: Mapping[str, str] = field(default_factory=dict)  # definitions, beyond those in glossary.py
    node_columns: Mapping[str, str] = field(default_factory=dict)
    edge_note: str = ""  # above the table of edges
    graph_title: str = ""  # of the drawing of `graph_edges`, beside those of `edge_sets`
    no_edge_note: str = "No edge was selected. That does not show that there is none."


def describe_kind(content: ReportContent) -> PageKind:
    classes = sections.build_edge_class_section(content)
    match content.details, content.metadata.selection:
        case GroupComparison() as comparison, _:
            return _describe_comparison(comparison, content.features.nodes.has_blocks)
        case _, DiscoverySelection(fdr=fdr):
            return PageKind(
                "Tested edges",
                [classes],
                figures={"false discovery rate": f"{fdr:g}"},
                edge_columns={
                    "lower": "The lower end of the weight's 95% confidence interval.",
                    "upper": "The upper end of that interval.",
                },
                no_edge_note="No pair passed its test. That does not show that there is no edge.",
            )
        case StabilityCurves() as curves, StabilitySelection(bound=bound):
            return PageKind(
                "Stable network",
                [classes, sections.build_penalty_section(content), sections.build_stability_section(curves)],
                figures={"bound on expected false edges": f"{bound:.3g}"},
            )
        case CentralityStability() as stability, _:
            return PageKind(
                "Bootstrapped network",
                [classes, sections.build_penalty_section(content), sections.build_case_dropping_section(stability)],
                figures={"resamples": f"{content.metadata.options.resample_count:,}"},
                edge_columns={
                    "lower": "The 2.5% quantile of the weight over the resamples.",
                    "upper": "The 97.5% quantile.",
                },
                node_columns={
                    "strength_lower": "The lower end of a 95% interval of its strength. It does not undo shrinkage.",
                    "strength_upper": "The upper end of that interval.",
                    "expected_influence_lower": "The 2.5% quantile of its expected influence over the resamples.",
                    "expected_influence_upper": "The 97.5% quantile.",
                },
                edge_note="Intervals show how much a weight varies. They are not tests: an interval that excludes 0 "
                "does not show that the edge is real.",
            )
    return PageKind("Network", [classes, sections.build_penalty_section(content)])


def _describe_comparison(comparison: GroupComparison, has_blocks: bool) -> PageKind:
    labels = list(comparison.sample_counts)
    tests = Section("Tests of the whole network", table=comparison.tests, note=WHOLE_NETWORK_TESTS)
    difference = "The first group's weight less the second's; with more groups, their range."
    if has_blocks:
        difference += " With a categorical end, it is the norm of the change in the block."
    return PageKind(
        "Comparison of groups",
        [] if comparison.tests.empty else [tests],
        figures={"groups": str(len(labels))},
        edge_columns={
            **{f"weight_{label}": f"The unshrunk weight in the group {label}." for label in labels},
            "difference": difference,
        },
        node_columns={
            **{f"strength_{label}": f"Its strength in the group {label}." for label in labels},
            "strength_difference": "How the groups' strengths differ.",
            "degree": "The number of its edges that differ.",
            "module": "Its Louvain community in the graph of differences: 1 is the largest, and 0 is none.",
            "strength": "The sum of its absolute differences.",
            "expected_influence": "The sum of its signed differences.",
        },
        edge_note="These are the pairs that differ between the groups.",
        graph_title="Differences",
        no_edge_note="No pair was found to differ. That does not show that the groups are alike.",
    )
