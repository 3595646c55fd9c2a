"""Sparse counts of the edges that resamples select."""

from typing import Self

import numpy as np
import pandas as pd

from jaxpl.analysis.keyed_edges import KeyedEdges


class SelectionCounter:
    """How often each pair was selected, and the sum of its weights. Only pairs that occur take memory."""

    def __init__(self) -> None:
        self.keys = np.empty(0, np.int64)
        self.sums = np.empty((2, 0))
        self.fit_count = 0
        self._pending: list[KeyedEdges] = []

    def add(self, selected: KeyedEdges) -> None:
        self._pending.append(selected)
        self.fit_count += 1
        if sum(len(pending.keys) for pending in self._pending) > len(self.keys):
            self.merge()

    def merge(self) -> Self:
        """Add the pending fits to the counts. Deferring this keeps the total cost near linear in the fits."""
        weights = np.concatenate([np.empty(0), *(pending.weights for pending in self._pending)])
        self.keys, inverse = np.unique(
            np.concatenate([self.keys, *(pending.keys for pending in self._pending)]), return_inverse=True
        )
        terms = np.hstack([self.sums, [np.ones(len(weights)), weights]])
        self.sums = np.array([np.bincount(inverse, row, len(self.keys)) for row in terms], float)
        self._pending = []
        return self

    @property
    def counts(self) -> np.ndarray:
        """The number of fits that selected each of `keys`, as of the last `merge`."""
        return self.sums[0]

    @property
    def frequencies(self) -> np.ndarray:
        return self.counts / self.fit_count

    @property
    def mean_weights(self) -> np.ndarray:
        """Over the fits that selected the pair."""
        return self.sums[1] / self.counts

    def get_frequencies(self, keys: np.ndarray) -> np.ndarray:
        return pd.Series(self.frequencies, self.keys).reindex(keys, fill_value=0.0).to_numpy()
