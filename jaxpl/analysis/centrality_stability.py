"""Correlations between the centralities of subsamples and of the full fit (Epskamp, Borsboom and Fried, 2018)."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxpl.analysis.keyed_edges import KeyedEdges, PairKeys
from jaxpl.data.features import Features
from jaxpl.families.nodes import Nodes
from jaxpl.graph.centrality import NodeValues, compute_bridge_strength
from jaxpl.records.messages import Message

CS_CORRELATION = 0.7
CS_PROBABILITY = 0.95


class Subsamples(NamedTuple):
    """The concatenated edges of all subsamples. The field names are part of the saved format."""

    dropped: Float[np.ndarray, " subsamples"]  # the fraction of samples that each omits
    starts: Int[np.ndarray, " subsamples+1"]
    keys: PairKeys
    weights: Float[np.ndarray, " pairs"]

    @classmethod
    def from_fits(cls, dropped: list[float], fits: list[KeyedEdges]) -> Self:
        return cls(
            np.array(dropped, float),
            np.cumsum([0, *(len(fit.keys) for fit in fits)]),
            np.concatenate([np.empty(0, np.int64), *(fit.keys for fit in fits)]),
            np.concatenate([np.empty(0), *(fit.weights for fit in fits)]).astype(np.float32),
        )

    def correlate_centralities(
        self, full_fit: KeyedEdges, nodes: Nodes, community: Int[np.ndarray, " nodes"] | None
    ) -> pd.DataFrame:
        """Return each subsample's correlations with `full_fit`. With `community`, bridge strength is included."""

        def compute_measures(edges: KeyedEdges) -> list[NodeValues]:
            measures = list(edges.compute_centralities(nodes))
            if community is not None:
                source, target = np.divmod(edges.keys, nodes.p)
                measures.append(compute_bridge_strength(community, source, target, edges.weights))
            return measures

        reference = compute_measures(full_fit)
        spans = map(slice, self.starts[:-1], self.starts[1:])
        fits = (KeyedEdges(self.keys[span], self.weights[span]) for span in spans)
        rows = [list(map(_compute_correlation, compute_measures(fit), reference)) for fit in fits]
        names = ["strength", "expected_influence", "bridge_strength"][: len(reference)]
        table = pd.DataFrame(rows, columns=names, dtype=float)
        table.insert(0, "dropped", self.dropped)
        return table


@dataclass(frozen=True, eq=False)
class CaseDropping:
    """The outcome of the case-dropping bootstrap."""

    subsamples: Subsamples | None  # None if a saved result has only `correlations`
    correlations: pd.DataFrame  # with layers, also of the bridge strength between them
    messages: tuple[Message, ...] = ()
    unconverged_fit_count: int = 0

    @classmethod
    def from_subsamples(cls, subsamples: Subsamples, full_fit: KeyedEdges, features: Features) -> Self:
        layer = features.layer[features.usable]
        community = layer if np.ptp(layer) else None
        return cls(subsamples, subsamples.correlate_centralities(full_fit, features.nodes, community))


def compute_cs_coefficients(correlations: pd.DataFrame) -> dict[str, float]:
    """Return the CS coefficient per centrality. A NaN correlation counts as too low, unless all are NaN."""
    table = correlations.set_index("dropped")
    is_stable = (table > CS_CORRELATION).groupby("dropped").mean() > CS_PROBABILITY
    return {
        name: float(max(is_stable.index[is_stable[name]], default=0.0)) if table[name].notna().any() else np.nan
        for name in table
    }


def _compute_correlation(first: NodeValues, second: NodeValues) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else np.nan
