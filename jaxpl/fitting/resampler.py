"""Draw the row indices of resamples. A resample depends only on the seed and on its index."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jaxpl.data.dataset import MIN_SAMPLES, Dataset
from jaxpl.errors import InputError

HALF_STREAM, BOOTSTRAP_STREAM, SUBSAMPLE_STREAM, FOLD_STREAM = range(4)  # ids of random streams


@dataclass(frozen=True)
class Resampler:
    """Draws whole units (samples, or groups of them) within each stratum."""

    unit: np.ndarray  # (n,) each row's unit
    strata: list[np.ndarray]  # the units of each stratum
    seed: int

    @classmethod
    def from_dataset(cls, dataset: Dataset, seed: int, purpose: str) -> Self:
        dataset.require_samples(purpose)
        unit = np.arange(dataset.n) if dataset.groups is None else np.unique(dataset.groups, return_inverse=True)[1]
        unit_count = unit.max() + 1
        if unit_count < 2 or dataset.n < 2 * MIN_SAMPLES:
            raise InputError(f"{purpose} needs at least {2 * MIN_SAMPLES} samples in at least 2 groups")
        if dataset.strata is None:
            return cls(unit, [np.arange(unit_count)], seed)
        # A group that spans strata is drawn among the groups that span the same ones.
        spans = np.zeros((unit_count, dataset.strata.max() + 1), bool)
        spans[unit, dataset.strata] = True
        stratum = np.unique(spans, axis=0, return_inverse=True)[1].ravel()
        if np.bincount(stratum).max() < 2:
            raise InputError("strata gives every sample or group a class of its own: pass a label with few levels")
        return cls(unit, [np.flatnonzero(stratum == value) for value in range(stratum.max() + 1)], seed)

    def draw_half(self, resample_index: int) -> np.ndarray:
        """Return the rows of a half-sample. Halves 2k and 2k + 1 are disjoint and have equally many units."""
        order = self._shuffle_units(HALF_STREAM, resample_index // 2)
        return self._list_rows(order[resample_index % 2 : len(order) // 2 * 2 : 2])

    def draw_bootstrap(self, resample_index: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, BOOTSTRAP_STREAM, resample_index])
        return self._list_rows(np.concatenate([rng.choice(units, len(units)) for units in self.strata]))

    def draw_subsample(self, resample_index: int, fraction: float) -> np.ndarray:
        order = self._shuffle_units(SUBSAMPLE_STREAM, resample_index)
        unit_count = max(int(fraction * len(order) + 1e-9), 1)
        return self._list_rows(order[((np.arange(unit_count) + 0.5) * len(order) / unit_count).astype(int)])

    def draw_folds(self, fold_count: int) -> list[np.ndarray]:
        """Return the held-out rows of each fold."""
        order = self._shuffle_units(FOLD_STREAM, 0)
        return [self._list_rows(order[fold::fold_count]) for fold in range(min(fold_count, len(order)))]

    def _shuffle_units(self, stream_id: int, resample_index: int) -> np.ndarray:
        """Concatenate the shuffled units of each stratum, so that evenly spaced indices keep the proportions."""
        rng = np.random.default_rng([self.seed, stream_id, resample_index])
        return np.concatenate(
            [rng.permutation(self.strata[stratum_index]) for stratum_index in rng.permutation(len(self.strata))]
        )

    def _list_rows(self, units: np.ndarray) -> np.ndarray:
        return np.repeat(np.arange(len(self.unit)), np.bincount(units, minlength=self.unit.max() + 1)[self.unit])
