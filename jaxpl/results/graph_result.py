"""The methods that treat a result as a graph: modules, centralities, queries and plots."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxpl.analysis.module_scores import Modules
from jaxpl.data.dataset import Dataset
from jaxpl.errors import InputError, format_names
from jaxpl.graph.centrality import (
    CENTRALITIES,
    MAX_NODES_WITH_PATHS,
    Communities,
    compute_bridge_strength,
    compute_centralities,
    encode_communities,
)
from jaxpl.graph.columns import select_identity_columns
from jaxpl.graph.modules import find_modules
from jaxpl.graph.queries import NodeNames, is_separated, select_neighbourhood
from jaxpl.graph.view import GraphView, ModuleNumbers
from jaxpl.results.subnetwork import Subnetwork

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class GraphResult(ABC):
    """The base of `Result`. Plots import matplotlib on first use, since that import takes longer than a small fit."""

    if TYPE_CHECKING:  # a subclass has each as a field or as a cached property

        @property
        def edges(self) -> pd.DataFrame: ...
        @property
        def nodes(self) -> pd.DataFrame: ...

    @abstractmethod
    def get_dataset(self) -> Dataset | None:
        """Return the data of the fit; None for a loaded result."""

    @abstractmethod
    def compute_predictability(self) -> Float[np.ndarray, " features"] | None:
        """Return the fraction of each feature's variance that its conditional explains; None without a full fit."""

    def get_graph_edges(self) -> pd.DataFrame:
        """Return the rows of `edges` that are edges of the graph, with their index and a `weight`."""
        return self.edges

    def get_edge_sets(self) -> Mapping[str, pd.DataFrame]:
        """Return further graphs on the same nodes, by title. They share the layout, and the report draws them."""
        return {}

    @cached_property
    def graph_view(self) -> GraphView:
        return GraphView.from_tables(self.get_graph_edges(), self.nodes)

    @cached_property
    def module_numbers(self) -> ModuleNumbers:
        """The module of each row of `nodes`, with the defaults of `modules`."""
        return find_modules(self.graph_view)

    @cached_property
    def positions(self) -> pd.DataFrame:
        """Where each node is drawn: `x` and `y`, by name. Pass it to another result's `plot`."""
        edges = pd.concat([self.get_graph_edges(), *self.get_edge_sets().values()])
        return GraphView.from_tables(edges, self.nodes).compute_positions()

    def modules(self, resolution: float = 1.0, seed: int = 0) -> Modules:
        """Find Louvain communities by absolute weight.

        Parameters
        ----------
        resolution : float
            A higher value gives smaller modules.
        seed : int
            The seed of the search.

        Returns
        -------
        Modules
            Each node's module and membership, and each sample's scores.
        """
        if not (isinstance(resolution, Real) and 0 < resolution < np.inf):
            raise InputError(f"resolution must be a positive number, not {resolution!r}")
        if not isinstance(seed, Integral):
            raise InputError(f"seed must be a whole number, not {seed!r}")
        is_default = (resolution, seed) == (1, 0)
        module = self.module_numbers if is_default else find_modules(self.graph_view, resolution, int(seed))
        return Modules.from_numbers(self.nodes, module, self.get_dataset())

    def centrality(self, communities: Communities | None = None, *, paths: bool | None = None) -> pd.DataFrame:
        """Compute each node's centralities.

        Parameters
        ----------
        communities : str, sequence, mapping or Series, optional
            A label per node, or a column's name such as "layer" or "module". It adds bridge strength.
        paths : bool, optional
            Whether to compute closeness and betweenness; by default, up to 3,000 linked nodes.

        Returns
        -------
        DataFrame
            Strength, expected influence, closeness, betweenness and predictability, in the order of `nodes`.
            Expected influence omits the edges with a categorical end, which have no sign.
        """
        graph = self.graph_view
        if paths is None and not (paths := graph.linked_node_count <= MAX_NODES_WITH_PATHS):
            warnings.warn(
                f"closeness and betweenness are left empty above {MAX_NODES_WITH_PATHS:,} linked nodes, where they "
                "can take minutes: pass paths=True to compute them, or paths=False to skip them",
                stacklevel=2,
            )
        table = self._compute_centralities(bool(paths)).reindex(columns=CENTRALITIES)
        if communities is not None:
            community = self._encode_communities(communities)
            bridge_strength = compute_bridge_strength(community, graph.source, graph.target, graph.weight)
            table["bridge_strength"] = np.where(graph.is_node, bridge_strength, np.nan)
        return select_identity_columns(self.nodes).join(table)

    def get_node_column(self, name: str) -> pd.Series:
        """Return a column of `nodes`, a centrality, or "module"."""
        if name in self.nodes:
            return self.nodes[name]
        if name == "module":
            return pd.Series(self.module_numbers, name=name)
        if name in CENTRALITIES:
            return self.centrality(paths=name in ("closeness", "betweenness"))[name]
        choices = dict.fromkeys([*self.nodes, "module", *CENTRALITIES])
        raise InputError(f"the nodes have no column {name!r}: choose from {format_names(choices, 50)}")

    def neighbourhood(self, node: NodeNames, steps: int = 1) -> Subnetwork:
        """Select the nodes near a node, and the edges among them.

        Parameters
        ----------
        node : str or iterable of str
            A name, "layer:name" or a unique label.
        steps : int
            The largest distance from `node`, in edges.

        Returns
        -------
        Subnetwork
            It has `edges`, `nodes`, `plot` and `to_networkx`.
        """
        subset = select_neighbourhood(self.get_graph_edges(), self.nodes, node, steps)
        return Subnetwork(subset.edges, subset.nodes, subset.node_indices, self)

    def separates(self, first: NodeNames, second: NodeNames, given: NodeNames = ()) -> bool:
        """Check separation in the estimated graph. It is not a test of independence.

        Parameters
        ----------
        first, second, given : str or iterable of str
            Disjoint sets of nodes.

        Returns
        -------
        bool
            Whether every path between `first` and `second` passes through `given`.
        """
        return is_separated(self.get_graph_edges(), self.nodes, first, second, given)

    def plot(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw the graph.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.
        **style
            The keywords of `plot_network`.

        Returns
        -------
        matplotlib Axes
        """
        return self.plot_network(ax, **style)

    def plot_network(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw the graph, whatever the kind of result.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.
        **style
            color, positions, predictability, labels, core, max_edges, node_size, edge_width, font_size and legend.
            Other keywords go to the lines of the edges.

        Returns
        -------
        matplotlib Axes
        """
        from jaxpl.report.network_plot import plot_network

        return plot_network(self, None, ax, **style)

    def plot_centrality(
        self, communities: Communities | None = None, *, measures: Iterable[str] | None = None, max_nodes: int = 40
    ) -> "list[Axes]":
        """Draw a panel for each centrality, on a new figure.

        Parameters
        ----------
        communities : str, sequence, mapping or Series, optional
            As for `centrality`.
        measures : iterable of str, optional
            The columns of `centrality` to draw; by default, all.
        max_nodes : int
            How many nodes to draw, by decreasing value of the first measure.

        Returns
        -------
        list of matplotlib Axes
        """
        from jaxpl.report.plots import plot_centrality

        table = self.centrality(communities, paths=self.graph_view.linked_node_count <= MAX_NODES_WITH_PATHS)
        return plot_centrality(table, measures, max_nodes)

    def _compute_centralities(self, include_paths: bool) -> pd.DataFrame:
        table = compute_centralities(self.graph_view, include_paths)
        predictability = self.compute_predictability()
        return table if predictability is None else table.assign(predictability=predictability)

    def _encode_communities(self, communities: Communities) -> Int[np.ndarray, " features"]:
        labels = self.get_node_column(communities) if isinstance(communities, str) else communities
        return encode_communities(labels, self.nodes)
