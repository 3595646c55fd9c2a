"""The result of `neighbourhood`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jaxpl.errors import format_names
from jaxpl.graph.columns import get_display_labels
from jaxpl.graph.queries import TableSubset, convert_to_networkx

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from networkx import Graph

    from jaxpl.report.network_plot import PlottedGraph


@dataclass(frozen=True, repr=False, eq=False)
class Subnetwork(TableSubset):
    """Some rows of a result's `edges` and `nodes`. Weights and degrees are those of the full network."""

    parent: "PlottedGraph"

    def plot(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw the subnetwork in the colours of the full network.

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
        from jaxpl.report.network_plot import plot_network

        return plot_network(self.parent, self, ax, **style)

    def to_networkx(self) -> "Graph":
        """Export the subnetwork.

        Returns
        -------
        networkx.Graph
            With the tables' columns as attributes; a DiGraph with regulators.
        """
        return convert_to_networkx(self.edges, self.nodes)

    def __repr__(self) -> str:
        names = format_names(get_display_labels(self.nodes), 10)
        return f"Subnetwork of {len(self.nodes):,} nodes and {len(self.edges):,} edges: {names}"
