"""The input of the report. A result builds it, so this package does not depend on the result classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxpl.data.features import Features
from jaxpl.graph.columns import get_node_mask
from jaxpl.graph.view import GraphView, ModuleNumbers
from jaxpl.records.annotations import get_annotations
from jaxpl.records.run import RunMetadata


@dataclass(frozen=True, eq=False)
class StabilityCurves:
    """The selection frequencies of the leading pairs along the path."""

    alphas: Float[np.ndarray, " alphas"]
    frequencies: Float[np.ndarray, "pairs alphas"]
    is_stable: Bool[np.ndarray, " pairs"]
    thresholds: Float[np.ndarray, " thresholds"]

    @classmethod
    def from_tables(cls, path: pd.DataFrame, edge_classes: pd.DataFrame) -> Self:
        alphas = path["alpha"].unique()
        pair_count = len(path) // max(len(alphas), 1)
        frequencies = path["frequency"].to_numpy(float).reshape(len(alphas), pair_count).T
        is_stable = path["stable"].to_numpy(bool)[:pair_count]
        return cls(alphas, frequencies, is_stable, edge_classes["threshold"].dropna().unique())


@dataclass(frozen=True, eq=False)
class CentralityStability:
    correlations: pd.DataFrame  # `Bootstrap.case_dropping`
    cs_coefficients: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class GroupComparison:
    sample_counts: Mapping[str, int]  # by group label
    tests: pd.DataFrame  # of the whole network
    first_metadata: RunMetadata  # of the first group's network; all groups are fitted by the same rule
    first_nodes: pd.DataFrame


@dataclass(frozen=True, kw_only=True, eq=False)
class ReportContent:
    metadata: RunMetadata
    features: Features
    nodes: pd.DataFrame  # the result's, without centralities
    tables: Mapping[str, pd.DataFrame]  # as they are saved, by file stem
    graph_edges: pd.DataFrame
    edge_sets: Mapping[str, pd.DataFrame]  # further graphs, by title
    graph_view: GraphView
    positions: pd.DataFrame
    module_numbers: ModuleNumbers
    edge_classes: pd.DataFrame | None = None
    findings: Sequence[str] = ()  # of the diagnostics
    details: StabilityCurves | CentralityStability | GroupComparison | None = None

    @cached_property
    def annotation_names(self) -> list[str]:
        return list(get_annotations(self.features).columns)

    @cached_property
    def fitted_nodes(self) -> pd.DataFrame:
        """The rows that are nodes, without annotations, whose names could be mistaken for the result's columns."""
        return self.nodes[get_node_mask(self.nodes)].drop(columns=self.annotation_names)
