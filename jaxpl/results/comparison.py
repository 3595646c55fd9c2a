"""The result of `compare`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxpl.data.features import Features
from jaxpl.errors import InputError
from jaxpl.graph.matching import ByFeature
from jaxpl.records.archive import Fields
from jaxpl.records.run import RunMetadata
from jaxpl.records.selection import DiscoverySelection
from jaxpl.report.content import GroupComparison, ReportContent
from jaxpl.results.network import Network
from jaxpl.results.result import Result, TabularResult
from jaxpl.results.summaries import format_summary

PANEL_SIZE = 5.5  # inches


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(TabularResult):
    """What `compare` returns.

    Attributes
    ----------
    edges : DataFrame
        The pairs that differ, with each group's unshrunk weight, their `difference`, `p_value` and `q_value`.
    nodes : DataFrame
        Each group's strength, their `strength_difference`, and its `p_value` and `q_value`.
    tests : DataFrame
        The permutation tests of the whole network.
    networks : mapping of str to Network
        Each group's network, by label.
    """

    edges: pd.DataFrame
    nodes: pd.DataFrame
    tests: pd.DataFrame
    networks: Mapping[str, Network]

    def summary(self) -> str:
        selection = self.metadata.get_selection(DiscoverySelection)
        groups = [f"{label!r} ({network.metadata.sample_count:,} samples)" for label, network in self.networks.items()]
        definition = "{!r} less {!r}".format(*self.networks) if len(groups) == 2 else "the largest less the smallest"
        lines = [
            f"Compared {', '.join(groups)}{', paired by subject' if selection.paired else ''}.",
            f"{len(self.edges):,} of {selection.tested_pairs:,} pairs differ at a false discovery rate of "
            f"{selection.fdr:g}. Their weights are not shrunk, and a difference is {definition}.",
        ]
        if self.features.nodes.has_blocks:
            lines.append(
                "With a categorical end, a difference is the norm of the change in the pair's block. It has no sign."
            )
        lines.append("Do not compare the groups' networks by eye: a larger group shows more edges, and stronger ones.")
        if self.tests.empty:
            return format_summary([*lines, "The whole networks were not tested."], self.metadata)
        count = self.metadata.options.permutation_count
        lines.append(f"The least possible p-value is {1 / (1 + count):.2g}, with permutations={count}.")
        return format_summary(lines, self.metadata, self.tests)

    def plot(self, ax: Any = None, **style: Any) -> Any:
        """Draw each group's network, then the differences, on one layout.

        Parameters
        ----------
        ax : matplotlib Axes or array of Axes, optional
            One per group and one more, or a single one for the differences alone; by default, a new figure.
        **style
            The keywords of `plot_network`.

        Returns
        -------
        matplotlib Axes or array of Axes
        """
        from matplotlib import pyplot

        panels: list[tuple[str, Result]] = [*self.networks.items(), ("Differences", self)]
        if ax is None:
            ax = pyplot.subplots(1, len(panels), figsize=(PANEL_SIZE * len(panels), PANEL_SIZE), layout="constrained")[
                1
            ]
        if np.size(ax) == 1:
            return self.plot_network(np.ravel(ax)[0], **style)
        if np.size(ax) != len(panels):
            raise InputError(
                f"ax must be {len(panels)} axes, for each group and the differences, or one for those alone"
            )
        for axes, (title, result) in zip(np.ravel(ax), panels, strict=True):
            result.plot_network(axes, **({"positions": self.positions} | style))
            axes.set_title(title, parse_math=False)
        return ax

    def annotate(self, table: ByFeature, label: str | None = None) -> Self:
        networks = {group: network.annotate(table, label) for group, network in self.networks.items()}
        return replace(super().annotate(table, label), networks=networks)

    def get_graph_edges(self) -> pd.DataFrame:
        return self.edges.assign(weight=self.edges["difference"]).dropna(subset="weight")

    def get_edge_sets(self) -> dict[str, pd.DataFrame]:
        return {label: network.edges for label, network in self.networks.items()}

    def build_tables(self) -> dict[str, pd.DataFrame]:
        group_edges = pd.concat(self.get_edge_sets(), names=["group"]).reset_index("group")
        return super().build_tables() | {"tests": self.tests, "networks": group_edges}

    def build_report_content(self) -> ReportContent:
        first = next(iter(self.networks.values()))
        sample_counts = {label: network.metadata.sample_count for label, network in self.networks.items()}
        details = GroupComparison(sample_counts, self.tests, first.metadata, first.nodes)
        return replace(super().build_report_content(), details=details)

    def to_archive(self) -> Fields:
        networks = {
            label: {
                "features": network.features,
                "run": network.complete_analyses().run,
                "stored": network.to_archive(),
            }
            for label, network in self.networks.items()
        }
        return {"edges": self.edges, "nodes": self.nodes, "tests": self.tests, "networks": networks}

    @classmethod
    def from_archive(cls, features: Features, metadata: RunMetadata, content: Fields) -> Self:
        networks = {
            label: Network.from_archive(group["features"], RunMetadata.from_dict(group["run"]), group["stored"])
            for label, group in content["networks"].items()
        }
        return cls(
            features=features,
            metadata=metadata,
            edges=content["edges"],
            nodes=content["nodes"],
            tests=content["tests"],
            networks=networks,
        )
