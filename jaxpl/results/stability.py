"""The result of `stability_selection`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from jaxpl.data.features import Features
from jaxpl.records.archive import Fields
from jaxpl.records.run import RunMetadata
from jaxpl.records.selection import StabilitySelection
from jaxpl.records.sentences import describe_assumption
from jaxpl.report.content import ReportContent, StabilityCurves
from jaxpl.results.result import TabularResult
from jaxpl.results.summaries import format_summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Stability(TabularResult):
    """What `stability_selection` returns.

    Attributes
    ----------
    frequencies : DataFrame
        Every pair that any half-sample selected, with the columns of `edges`, `stable` and `indirect`.
    nodes : DataFrame
        A row per input feature.
    edge_classes : DataFrame
        Per class, the mean number `selected`, the `threshold` and the `bound`.
    path : DataFrame
        The frequencies of the leading pairs at larger alphas, for the plot.
    """

    frequencies: pd.DataFrame
    nodes: pd.DataFrame
    edge_classes: pd.DataFrame
    path: pd.DataFrame

    @cached_property
    def edges(self) -> pd.DataFrame:
        """The stable edges, with `frequency`, `sign`, and `weight` (the mean shrunk weight where selected)."""
        stable = self.frequencies[self.frequencies["stable"]]
        return stable.drop(columns=["stable", "indirect"]).reset_index(drop=True)

    @property
    def bound(self) -> float:
        """The bound on the expected number of false edges, under `run["selection"]["assumption"]`."""
        return self.metadata.get_selection(StabilitySelection).bound

    def summary(self) -> str:
        selection = self.metadata.get_selection(StabilitySelection)
        lines = [
            f"{len(self.edges):,} stable edges, from {selection.pairs} complementary pairs of half-samples.",
            f"At most {selection.bound:.3g} false edges are expected (pfer={selection.pfer:g}), if the false edges are "
            f"{describe_assumption(selection.assumption)}.",
            "Weights are means of shrunk weights, over the half-samples that selected the edge.",
        ]
        return format_summary(lines, self.metadata, self.edge_classes if len(self.features.layers) > 1 else None)

    def plot(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw the leading pairs' selection frequencies against alpha.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.
        **style
            Keywords of the lines.

        Returns
        -------
        matplotlib Axes
        """
        from jaxpl.report.plots import plot_stability

        return plot_stability(StabilityCurves.from_tables(self.path, self.edge_classes), ax, **style)

    def build_tables(self) -> dict[str, pd.DataFrame]:
        return super().build_tables() | {"frequencies": self.frequencies}

    def build_report_content(self) -> ReportContent:
        curves = StabilityCurves.from_tables(self.path, self.edge_classes)
        return replace(super().build_report_content(), edge_classes=self.edge_classes, details=curves)

    def to_archive(self) -> Fields:
        return {
            "frequencies": self.frequencies,
            "nodes": self.nodes,
            "edge_classes": self.edge_classes,
            "path": self.path,
        }

    @classmethod
    def from_archive(cls, features: Features, metadata: RunMetadata, content: Fields) -> Self:
        return cls(features=features, metadata=metadata, **content)
