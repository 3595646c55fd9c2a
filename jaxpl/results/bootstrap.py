"""The result of `bootstrap`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxpl.analysis.centrality_stability import CaseDropping, Subsamples, compute_cs_coefficients
from jaxpl.analysis.intervals import Draws, build_difference_table
from jaxpl.data.dataset import Dataset
from jaxpl.data.features import Features
from jaxpl.errors import InputError
from jaxpl.graph.centrality import Communities
from jaxpl.graph.columns import END_COLUMNS
from jaxpl.graph.matching import ByFeature
from jaxpl.options import require_choice
from jaxpl.records.archive import Fields
from jaxpl.records.run import RunMetadata
from jaxpl.records.sentences import format_cs_coefficient
from jaxpl.report.content import CentralityStability, ReportContent
from jaxpl.results.network import Network
from jaxpl.results.result import Result
from jaxpl.results.summaries import format_summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CENTRALITIES = ("strength", "expected_influence")


class DeferredCaseDropping:
    """Runs `compute` once, on first use. Annotated copies of a bootstrap share it, and pickling does not run it."""

    def __init__(self, compute: Callable[[], CaseDropping]) -> None:
        self._compute = compute

    @cached_property
    def outcome(self) -> CaseDropping:
        return self._compute()

    @property
    def has_run(self) -> bool:
        return "outcome" in vars(self)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Bootstrap(Result):
    """What `bootstrap` returns.

    Attributes
    ----------
    edges : DataFrame
        The full fit's `weight`, with `lower` and `upper` (2.5% and 97.5%) and the inclusion `frequency`.
    nodes : DataFrame
        `strength` and `expected_influence`, each with its interval.
    network : Network
        The fit on all samples.
    """

    network: Network
    edges: pd.DataFrame
    nodes: pd.DataFrame
    draws: Mapping[str, Draws] | None  # of each centrality and of the full fit's edges; None if they were not saved
    subsample_fits: DeferredCaseDropping | CaseDropping  # the latter once `metadata` has its messages

    @property
    def case_dropping(self) -> pd.DataFrame:
        """The correlation of each subsample's centralities with the full fit's; NaN where either has no edges.

        With layers, it has their bridge strength too. First use costs as many fits as the bootstrap.
        """
        return self._get_case_dropping().correlations

    def cs_coefficient(self, communities: Communities | None = None) -> dict[str, float]:
        """Compute the correlation stability coefficient of each centrality.

        Parameters
        ----------
        communities : str, sequence, mapping or Series, optional
            As for `centrality`. It adds bridge strength.

        Returns
        -------
        dict of str to float
            The largest fraction of samples that can be dropped while the centrality correlates above 0.7 with the
            full fit's in over 95% of subsamples. It is NaN if the centrality is constant in the full fit.
        """
        if communities is None:
            return compute_cs_coefficients(self.case_dropping)
        community = self._encode_communities(communities)[self.features.usable]
        if (subsamples := self._get_case_dropping().subsamples) is None:
            raise InputError("this bootstrap was saved without its subsamples: run it again")
        correlations = subsamples.correlate_centralities(self.network.keyed_edges, self.features.nodes, community)
        return compute_cs_coefficients(correlations)

    def differences(self, statistic: str = "strength") -> pd.DataFrame:
        """Compare every two nodes' centralities, or every two edges' weights.

        Parameters
        ----------
        statistic : {"strength", "expected_influence", "edge"}
            What to compare.

        Returns
        -------
        DataFrame
            Each `difference` with its 95% interval. `differs` says that the interval excludes 0; as in bootnet, that
            is not corrected for the number of comparisons.
        """
        require_choice("statistic", statistic, (*CENTRALITIES, "edge"))
        if self.draws is None:
            raise InputError("this bootstrap was saved without its resamples: run it again")
        edges = self.network.keyed_edges
        names = self.features.labels[self.features.usable]
        if statistic == "edge":
            source, target = np.divmod(edges.keys, len(names))
            return build_difference_table(names[source] + " -- " + names[target], edges.weights, self.draws[statistic])
        estimates = edges.compute_centralities(self.features.nodes)[CENTRALITIES.index(statistic)]
        return build_difference_table(names, estimates, self.draws[statistic])

    def summary(self) -> str:
        lines = [
            f"Bootstrap of {self.metadata.options.resample_count:,} resamples. Intervals of penalised weights show how "
            "much they vary. They are not tests, and need not cover the true values: for that, pass alpha=0, or use "
            "edge_tests.",
            *self.network.describe_fit(),
        ]
        if isinstance(self.subsample_fits, CaseDropping) or self.subsample_fits.has_run:
            coefficients = (format_cs_coefficient(name, value) for name, value in self.cs_coefficient().items())
            lines.append(f"CS coefficients: {', '.join(coefficients)}")
            metadata = self._merge_case_dropping()
        else:
            metadata = self.metadata
        return format_summary(lines, metadata, self.network.edge_classes if len(self.features.layers) > 1 else None)

    def plot(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw the strongest edges' weights with their intervals.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.
        **style
            `max_edges` (40). Other keywords go to the markers.

        Returns
        -------
        matplotlib Axes
        """
        from jaxpl.report.plots import plot_intervals

        return plot_intervals(self.edges, ax, **style)

    def annotate(self, table: ByFeature, label: str | None = None) -> Self:
        return replace(super().annotate(table, label), network=self.network.annotate(table, label))

    def edges_with_refit(self) -> pd.DataFrame:
        edges = self.edges.copy()
        refit = edges.filter(END_COLUMNS).merge(self.network.edges_with_refit(), how="left").set_axis(edges.index)
        edges.insert(3, "weight_refit", refit["weight_refit"])
        return edges.assign(sign_flips=refit["sign_flips"].eq(True)) if "sign_flips" in refit else edges

    def get_graph_edges(self) -> pd.DataFrame:
        return self.edges[self.edges["weight"] != 0]

    def get_dataset(self) -> Dataset | None:
        return self.network.get_dataset()

    def compute_predictability(self) -> Float[np.ndarray, " features"]:
        return self.network.compute_predictability()

    def complete_analyses(self) -> Self:
        network = self.network.complete_analyses()
        metadata = self._merge_case_dropping().add_outcome(network.metadata.messages)
        return replace(self, network=network, metadata=metadata, subsample_fits=self._get_case_dropping())

    def build_tables(self) -> dict[str, pd.DataFrame]:
        return self.network.build_tables() | super().build_tables() | {"case_dropping": self.case_dropping}

    def build_report_content(self) -> ReportContent:
        return replace(
            super().build_report_content(),
            edge_classes=self.network.edge_classes,
            findings=self.network.list_findings(),
            details=CentralityStability(self.case_dropping, self.cs_coefficient()),
        )

    def to_archive(self) -> Fields:
        subsamples = self._get_case_dropping().subsamples
        return {
            "edges": self.edges,
            "nodes": self.nodes,
            "case_dropping": self.case_dropping,
            "draws": self.draws,
            "subsamples": subsamples and subsamples._asdict(),
            "network": self.network.to_archive(),
            "network_run": self.network.run,
        }

    @classmethod
    def from_archive(cls, features: Features, metadata: RunMetadata, content: Fields) -> Self:
        subsamples = content["subsamples"] and Subsamples(**content["subsamples"])
        return cls(
            features=features,
            metadata=metadata,
            network=Network.from_archive(features, RunMetadata.from_dict(content["network_run"]), content["network"]),
            edges=content["edges"],
            nodes=content["nodes"],
            draws=content["draws"],
            subsample_fits=CaseDropping(subsamples, content["case_dropping"]),
        )

    def _get_case_dropping(self) -> CaseDropping:
        return self.subsample_fits if isinstance(self.subsample_fits, CaseDropping) else self.subsample_fits.outcome

    def _merge_case_dropping(self) -> RunMetadata:
        """Return the metadata with the messages and the unconverged fits of case dropping."""
        if isinstance(self.subsample_fits, CaseDropping):
            return self.metadata
        outcome = self.subsample_fits.outcome
        return self.metadata.add_outcome(outcome.messages, outcome.unconverged_fit_count)
