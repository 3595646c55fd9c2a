"""The validated input of a fit: the nodes' values, with the metadata of the samples and the features."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxpl.data.array_types import FeatureMask, IndexPairs, Indices, Names, SampleIntegers, Terms
from jaxpl.data.chunk_source import ChunkSource, wrap_source
from jaxpl.data.depth import LOG_NORMALISED
from jaxpl.data.features import OK, Features
from jaxpl.data.inestimable_pairs import find_inestimable_pairs
from jaxpl.data.screening import describe_exclusions
from jaxpl.data.stream import Stream
from jaxpl.errors import InputError
from jaxpl.families.nodes import Nodes

MIN_SAMPLES = 3
MIN_ABUNDANT_MEAN = 3  # a mean count at which zeros are rare
MIN_ABUNDANT_SHARE = 0.25  # of a log-normalised layer's features


@dataclass(frozen=True)
class Dataset:
    """Arrays with a feature axis have one entry per node, except within `features` and `absent_counts`."""

    features: Features
    values: Any  # (nodes, n), an array or a Stream: NaN if missing, discrete features as codes, not yet ranked
    terms: Terms  # the constant, any depth terms and the covariates
    ids: pd.Index | None  # None for a Covariance, whose `values` only reproduce its matrix
    n: int
    notes: list[str]
    groups: SampleIntegers | None = None
    strata: SampleIntegers | None = None
    is_complete: bool = False  # known to have no missing values
    by: pd.Categorical | None = None  # the label that `compare` splits the samples by, as text
    absent_counts: dict[str, FeatureMask] | None = None  # per label of `by`, the input features without counts

    @property
    def source(self) -> ChunkSource:
        return wrap_source(self.values)

    @property
    def is_streamed(self) -> bool:
        return isinstance(self.values, Stream)

    @property
    def nodes(self) -> Nodes:
        return self.features.nodes

    @cached_property
    def names(self) -> Names:
        return self.features.labels[self.features.usable]

    @cached_property
    def ranked(self) -> FeatureMask:
        return self.features.ranked[self.features.usable]

    @cached_property
    def regulators(self) -> FeatureMask | None:
        return None if self.features.regulators is None else self.features.regulators[self.features.usable]

    @cached_property
    def is_used_for_outliers(self) -> FeatureMask:
        """The nodes that measure a sample's spread. The transform of a zero count depends only on the depth."""
        is_used = ~self.features.discrete
        for layer_index, layer in enumerate(self.features.layers):
            if layer.depth and layer.counted is not None:
                is_abundant = layer.depth["means"] >= MIN_ABUNDANT_MEAN
                if layer.transform == LOG_NORMALISED:  # a few abundant genes would make a cell type look like outliers
                    is_abundant &= is_abundant.mean() >= MIN_ABUNDANT_SHARE
                is_used[np.flatnonzero(self.features.layer == layer_index)[layer.counted]] = is_abundant
        return is_used[self.features.usable]

    @cached_property
    def inestimable_pairs(self) -> IndexPairs:
        """The pairs of nodes of which one is constant in the samples that have both."""
        if self.is_complete or self.ids is None:
            return np.empty((0, 2), int)
        return find_inestimable_pairs(self.values)

    def require_samples(self, purpose: str) -> pd.Index:
        """Return the sample ids. For a Covariance, raise InputError that names `purpose`."""
        if self.ids is None:
            raise InputError(f"{purpose} needs the samples, and a Covariance has none: pass the table itself")
        return self.ids

    def select_samples(self, rows: Indices) -> Self:
        """Return the samples `rows`, each with its labels."""
        return replace(
            self,
            ids=self.require_samples("resampling")[rows],
            values=self.values[:, rows],
            terms=self.terms[:, rows],
            n=len(rows),
            groups=None if self.groups is None else self.groups[rows],
            strata=None if self.strata is None else self.strata[rows],
            by=None if self.by is None else self.by[rows],
        )

    def resample(self, rows: Indices) -> Self:
        """Return `select_samples(rows)`, in which the repeats of a sample form a group so that no split parts them."""
        resample = self.select_samples(rows)
        return replace(resample, groups=rows) if self.groups is None else resample

    def compute_group_indices(self, samples: Indices) -> Indices | None:
        """Return the group of each of `samples`, numbered from 0. A group that was drawn twice counts as two."""
        if self.groups is None:
            return None
        repetition = pd.Series(samples).groupby(samples).cumcount().to_numpy()
        return np.unique(self.groups[samples] + repetition * (self.groups.max() + 1), return_inverse=True)[1]

    def exclude_nodes(self, status: Names) -> Self:
        """Return the dataset without the nodes whose `status` is not OK, and with notes that list them."""
        is_kept = status == OK
        if is_kept.all():
            return self
        notes = self.notes + describe_exclusions(self.names, status)
        if is_kept.sum() < 2:
            raise InputError(f"a network needs at least 2 usable features, and fewer are left. {' '.join(notes)}")
        if self.regulators is not None and not self.regulators[is_kept].any():
            raise InputError(f"none of the regulators is usable. {' '.join(notes)}")
        feature_status = self.features.status.copy()
        feature_status[self.features.usable] = status
        features = replace(self.features, status=feature_status)
        return replace(self, features=features, values=self.values[is_kept], notes=notes)


def require_enough_samples(sample_count: int, description: str) -> None:
    if sample_count < MIN_SAMPLES:
        raise InputError(f"{description} has {sample_count} samples (rows), and a network needs at least {MIN_SAMPLES}")
