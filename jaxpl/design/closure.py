"""The negative correlations that normalising counts by their own total induces.

After such a transform a weighted sum of a layer's features is about zero in every sample. Independent features then
correlate by about -1 / p, which a large n detects, and each feature is a linear function of the others.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxpl.data.depth import compute_depth_weights
from jaxpl.data.features import Features


class Closure(NamedTuple):
    # Each sum's weights on the standardised nodes, with a norm of at most 1.
    directions: Float[np.ndarray, "count_layers p"]

    @classmethod
    def from_features(cls, features: Features, scale: np.ndarray) -> Self | None:
        """Return the closure for nodes with the standard deviations `scale`, or None if no layer holds counts."""
        is_node = np.isin(np.arange(len(features.names)), features.usable)
        directions = []
        for layer_index, layer in enumerate(features.layers):
            if layer.depth is None or layer.counted is None:
                continue
            members = np.flatnonzero(features.layer == layer_index)[layer.counted]
            if not (is_usable := is_node[members]).any():
                continue
            nodes = np.searchsorted(features.usable, members[is_usable])
            means = layer.depth["means"]
            weights = np.ones(len(means))
            if layer.transform != "clr":
                weights = compute_depth_weights(means) * (np.sqrt(means) if layer.transform == "pearson" else means)
            weights[is_usable] *= scale[nodes]
            weights[~is_usable] *= scale[nodes].min()  # the excluded features have the smaller variances
            directions.append(np.bincount(nodes, weights[is_usable] / np.linalg.norm(weights), len(scale)))
        return cls(np.array(directions)) if directions else None

    @property
    def max_correlation(self) -> Float[np.ndarray, " p"]:
        """Each node's largest absolute induced correlation."""
        return self.directions.max(axis=1) @ self.directions

    def correct_correlations(self, correlation: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the pairs' `correlation`, with negative values moved towards 0 by the induced correlation."""
        induced = np.einsum("lk,lk->k", self.directions[:, first], self.directions[:, second])
        return np.maximum(correlation, np.minimum(correlation + induced, 0))
