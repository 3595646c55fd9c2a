"""The result of `fit_path`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxpl.graph.matching import ByFeature
from jaxpl.results.network import Network

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Path(Sequence[Network]):
    """What `fit_path` returns: `path[i]` is the network at `alphas[i]`."""

    alphas: Float[np.ndarray, " networks"]
    networks: tuple[Network, ...]

    def __len__(self) -> int:
        return len(self.networks)

    @overload
    def __getitem__(self, index: int) -> Network: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Network | Self:
        return (
            type(self)(self.alphas[index], self.networks[index]) if isinstance(index, slice) else self.networks[index]
        )

    @property
    def converged(self) -> bool:
        """Whether every network converged."""
        return all(network.converged for network in self)

    def table(self) -> pd.DataFrame:
        """Summarise the networks.

        Returns
        -------
        DataFrame
            Each `alpha`, its number of `edges`, and whether it `converged`.
        """
        edge_counts = [len(network.edges) for network in self]
        converged = [network.converged for network in self]
        return pd.DataFrame({"alpha": self.alphas, "edges": edge_counts, "converged": converged})

    def annotate(self, table: ByFeature, label: str | None = None) -> Self:
        """Annotate every network.

        Parameters
        ----------
        table, label
            As for `Network.annotate`.

        Returns
        -------
        Path
            A new path.
        """
        return type(self)(self.alphas, tuple(network.annotate(table, label) for network in self))

    def plot(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw the strongest edges' weights against alpha.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.
        **style
            `max_edges` (50). Other keywords go to the lines.

        Returns
        -------
        matplotlib Axes
        """
        from jaxpl.report.plots import plot_path

        return plot_path(self.alphas, [network.edges for network in self], ax, **style)

    def __repr__(self) -> str:
        return f"Path of {len(self)} networks\n{self.table().to_string()}"
