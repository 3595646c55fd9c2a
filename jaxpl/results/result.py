"""What every result has: metadata, annotations, exports and saving."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxpl.analysis.anndata_export import ExportedResult, validate_target, write_anndata
from jaxpl.data.dataset import Dataset
from jaxpl.data.features import Features
from jaxpl.graph.matching import ByFeature
from jaxpl.graph.queries import convert_to_networkx
from jaxpl.records.annotations import add_end_labels, annotate_features, get_annotation_notes
from jaxpl.records.archive import Fields
from jaxpl.records.run import RunDict, RunMetadata
from jaxpl.records.saving import write_result
from jaxpl.report.content import ReportContent
from jaxpl.report.graphml import format_graphml
from jaxpl.results.graph_result import GraphResult

if TYPE_CHECKING:
    from networkx import Graph

MAX_SAVED_PATH_COST = 1_500_000  # nodes times edges; above it, saving omits closeness and betweenness


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(GraphResult):
    """An immutable record. A method that changes something returns a new result."""

    features: Features
    metadata: RunMetadata

    @abstractmethod
    def summary(self) -> str:
        """Describe the result.

        Returns
        -------
        str
            What was found and how to read it, then the notes on this run.
        """

    @abstractmethod
    def to_archive(self) -> Fields:
        """Return what `from_archive` needs beside the features and the metadata."""

    @classmethod
    @abstractmethod
    def from_archive(cls, features: Features, metadata: RunMetadata, content: Fields) -> Self:
        """Return the result of a saved archive in the current format."""

    @property
    def run(self) -> RunDict:
        """The options, versions, selection and notes of the run, as in run.json. Each access returns a new dict."""
        return self.metadata.to_dict()

    @property
    def converged(self) -> bool:
        """Whether every usable node met `tol`, in every fit behind the result."""
        return self.metadata.converged

    @property
    def is_directed(self) -> bool:
        """Whether edges lead from the regulators that the user named."""
        return self.features.regulators is not None

    @property
    def inestimable_pairs(self) -> pd.DataFrame:
        """The pairs whose edge is unknown, because one feature is constant in the samples that have both."""
        return pd.DataFrame(list(self.metadata.inestimable_pairs), columns=["source", "target"])

    def compute_predictability(self) -> Float[np.ndarray, " features"] | None:
        return None

    def edges_with_refit(self) -> pd.DataFrame:
        """Add unpenalised weights to the edges, which costs a second fit.

        Returns
        -------
        DataFrame
            `edges`; for a network or a bootstrap with `weight_refit`, and with `sign_flips` if any sign is reversed.
        """
        return self.edges

    def annotate(self, table: ByFeature, label: str | None = None) -> Self:
        """Add columns about the features to `nodes`, and to all that is drawn, exported or saved.

        Parameters
        ----------
        table : DataFrame, Series or mapping
            Its rows are matched by feature name, from the index or any column.
        label : str, optional
            The column that names the nodes in plots.

        Returns
        -------
        Result
            A new result of the same kind.
        """
        features = annotate_features(self.features, self.nodes, table, label)
        nodes = self.nodes.assign(**dict(features.annotations.items()))
        changes: dict[str, Any] = {"features": features}
        for name in (field.name for field in fields(self)):
            value = getattr(self, name)
            if name == "nodes":
                changes[name] = nodes
            elif isinstance(value, pd.DataFrame) and "source" in value:
                changes[name] = add_end_labels(value, nodes)
        return replace(self, **changes)

    def with_data_name(self, name: str) -> Self:
        """Return the result with the name of its input, which is the title of the report."""
        return replace(self, metadata=replace(self.metadata, data_name=name))

    def complete_analyses(self) -> Self:
        """Run the deferred analyses that are saved, and return the result with their messages in its metadata."""
        return self

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the tables, network.graphml, report.html, run.json and what `load` needs. No samples are written.

        A loaded result has no samples, so saving first runs what needs them, unless it has already run: the refit and
        the checks of residuals, and a bootstrap's case dropping. The result itself does not change.

        Parameters
        ----------
        folder : str or path
            A new or empty directory, or one that holds an unchanged result of the same kind.
        """
        from jaxpl.report.page import render_page

        directory = Path(folder)
        result = self.complete_analyses()
        content = result.build_report_content()
        tables = content.tables
        edges = _join_new_columns(content.graph_edges, tables["edges"])
        documents = {
            "report.html": render_page(content, directory.resolve().name),
            "network.graphml": format_graphml(edges, tables["nodes"], content.positions),
        }
        write_result(
            directory, result.metadata, tables, documents, {"features": result.features, **result.to_archive()}
        )

    def to_networkx(self) -> "Graph":
        """Export the graph.

        Returns
        -------
        networkx.Graph
            With the columns of `nodes` and `edges_with_refit()` as attributes; a DiGraph with regulators.
        """
        return convert_to_networkx(_join_new_columns(self.get_graph_edges(), self.edges_with_refit()), self.nodes)

    def to_anndata(self, adata: Any, key: str = "jaxpl") -> None:
        """Write the weights to `varp[key]`, node columns to `var`, and the edges and the run to `uns[key]`.

        A result that holds its samples adds `obsm[key + "_module_scores"]`, matched by `obs_names`. With categorical
        nodes, `varp[key + "_unsigned"]` marks the weights that have no sign.

        Parameters
        ----------
        adata : AnnData or MuData
            It is modified in place. Features are matched by name, so it may have others too.
        key : str
            The name of the entries, and the prefix of the columns.
        """
        validate_target(adata, key)
        result = self.complete_analyses()
        exported = ExportedResult(
            metadata=result.metadata,
            summary=result.summary(),
            tables=result.build_saved_tables(),
            graph_edges=result.get_graph_edges(),
            module_numbers=result.module_numbers,
            dataset=result.get_dataset(),
        )
        write_anndata(exported, adata, key)

    def build_tables(self) -> dict[str, pd.DataFrame]:
        """Return this kind of result's tables by file stem. "edges" and "nodes" have the rows of the attributes."""
        return {"edges": self.edges_with_refit(), "nodes": self.nodes}

    def build_saved_tables(self) -> dict[str, pd.DataFrame]:
        """Return `build_tables`, with each node's centralities and module."""
        tables = self.build_tables()
        graph = self.graph_view
        columns = self._compute_centralities(graph.linked_node_count * len(graph.weight) <= MAX_SAVED_PATH_COST)
        return tables | {"nodes": _join_new_columns(tables["nodes"], columns.assign(module=self.module_numbers))}

    def build_report_content(self) -> ReportContent:
        return ReportContent(
            metadata=self.metadata,
            features=self.features,
            nodes=self.nodes,
            tables=self.build_saved_tables(),
            graph_edges=self.get_graph_edges(),
            edge_sets=self.get_edge_sets(),
            graph_view=self.graph_view,
            positions=self.positions,
            module_numbers=self.module_numbers,
        )

    def __repr__(self) -> str:
        return "\n".join([self.summary(), *get_annotation_notes(self.features)])

    def _repr_html_(self) -> str:
        strongest = self.edges.head(5).to_html(index=False, float_format="{:.3f}".format)
        return f'<pre style="white-space: pre-wrap">{escape(repr(self))}</pre>{strongest}'


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TabularResult(Result):
    """A result whose tables are computed with it, and that has no single fit on all samples."""

    dataset: Dataset | None = None  # for module scores; None in a loaded result

    def get_dataset(self) -> Dataset | None:
        return self.dataset


@dataclass(frozen=True)
class OutputDirectory:
    """A path for `out=`, with a function that adds the caller's metadata to the result before it is saved."""

    path: str
    annotate_result: Callable[[Any], Any]

    def __fspath__(self) -> str:
        return self.path


def _join_new_columns(table: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with the columns of `other` that it lacks."""
    return table.join(other.drop(columns=table.columns, errors="ignore"))
