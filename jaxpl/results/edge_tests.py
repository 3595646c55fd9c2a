"""The result of `edge_tests`."""

from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from jaxpl.data.features import Features
from jaxpl.records.archive import Fields
from jaxpl.records.run import RunMetadata
from jaxpl.records.selection import DiscoverySelection
from jaxpl.report.content import ReportContent
from jaxpl.results.result import TabularResult
from jaxpl.results.summaries import format_summary


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EdgeTests(TabularResult):
    """What `edge_tests` returns.

    Attributes
    ----------
    edges : DataFrame
        The discoveries, most significant first, with an unshrunk `weight`, its 95% interval (`lower`, `upper`),
        `p_value`, and `q_value` over all tested pairs. With a categorical end, a weight has no sign.
    nodes : DataFrame
        A row per input feature.
    edge_classes : DataFrame
        The discoveries and the tested pairs of each class that had any tested.
    """

    edges: pd.DataFrame
    nodes: pd.DataFrame
    edge_classes: pd.DataFrame

    def summary(self) -> str:
        selection = self.metadata.get_selection(DiscoverySelection)
        lines = [
            f"{len(self.edges):,} of {selection.tested_pairs:,} pairs have a q-value of at most {selection.fdr:g} "
            f"(false discovery rate), from {self.metadata.sample_count:,} samples.",
            "Weights are not shrunk. A 95% interval is for its pair alone, and does not allow for selection.",
        ]
        return format_summary(lines, self.metadata, self.edge_classes if len(self.features.layers) > 1 else None)

    def get_graph_edges(self) -> pd.DataFrame:
        return self.edges[self.edges["weight"].notna()]

    def build_report_content(self) -> ReportContent:
        return replace(super().build_report_content(), edge_classes=self.edge_classes)

    def to_archive(self) -> Fields:
        return {"edges": self.edges, "nodes": self.nodes, "edge_classes": self.edge_classes}

    @classmethod
    def from_archive(cls, features: Features, metadata: RunMetadata, content: Fields) -> Self:
        return cls(features=features, metadata=metadata, **content)
