"""The features' leading principal components: as covariates on request, and as a diagnostic."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float

from jaxpl.data.dataset import MIN_SAMPLES
from jaxpl.design.design import Design
from jaxpl.errors import InputError
from jaxpl.families.nodes import Nodes
from jaxpl.stats.components import compute_principal_components, estimate_largest_eigenvalue

MIN_DOMINANT_FRACTION = 0.1  # of the variance; such a first component determines the hubs of a large network
MIN_FEATURES = 50  # for that note; fewer regulators also count as this many


@dataclass(frozen=True)
class Factors:
    """A sample's scores are `projection @ (values - baseline @ terms)`, in which a missing value counts as 0.

    The class name and the field names are part of the saved format.
    """

    projection: Float[np.ndarray, "count columns"]
    baseline: Float[np.ndarray, "columns terms"]  # each feature's mean given the covariates
    shares: Float[np.ndarray, " count"]  # the fractions of the variance

    @classmethod
    def from_design(cls, design: Design, count: int) -> Self:
        """Return the first `count` components of the standardised features, after adjusting for the covariates."""
        max_count = min(design.p - 2, design.n - len(design.basis) - MIN_SAMPLES)
        if count > max_count:
            raise InputError(f"factors={count} would leave nothing to fit: ask for at most {max(max_count, 0)}")
        variances, directions = compute_principal_components(design.source, count)
        projection = directions @ design.build_standardising_map()
        return cls(projection, design.loadings @ design.to_basis, variances / design.in_use.sum())

    def take_columns(self, columns: np.ndarray) -> Self:
        return type(self)(self.projection[:, columns], self.baseline[columns], self.shares)

    def append_scores(self, nodes: Nodes, values: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Return the covariate `terms`, followed by the factor scores of `values`."""
        return np.vstack([terms, self.projection @ np.nan_to_num(nodes.expand(values) - self.baseline @ terms)])

    def describe(self, n: int) -> list[str]:
        """Return the notes on this adjustment for `n` samples."""
        count, p = self.projection.shape
        subject = "the leading principal component" if count == 1 else f"the {count} leading principal components"
        notes = [f"Adjusted for {subject} ({self.shares.sum():.0%} of the variance)."]
        if count * np.sqrt(n) > p:
            notes.append(
                f"Components of only {p:,} features include much of each feature's noise, so removing them creates "
                "spurious negative edges. Use factors only where there are many features."
            )
        return notes


def describe_dominant_component(design: Design) -> list[str]:
    """Return a note if one component has much of the variance, and twice what independent features would give."""
    if design.p < MIN_FEATURES:
        return []
    total_variance = design.source.size - int(np.count_nonzero(~design.in_use))
    fraction = estimate_largest_eigenvalue(design.source) / max(total_variance, MIN_FEATURES)
    if fraction < max(MIN_DOMINANT_FRACTION, 2 * (design.p**-0.5 + design.n**-0.5) ** 2):
        return []
    return [
        f"One principal component holds about {fraction:.0%} of the variance, and the hubs may mostly be features that "
        "follow it. If it is a batch, a cell type or sample quality, adjust for that, or pass factors=1 (--factors 1)."
    ]
