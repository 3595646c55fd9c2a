"""The bias that latent factors leave in the correlations of the residuals.

A few neighbours cannot represent a factor, so it biases each pair's statistic by the product of the two loadings.
The tails of a normal statistic with a bias b lie within those of an unbiased one with a variance of 1 + b^2.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float

from jaxpl.stats.components import compute_principal_components
from jaxpl.stats.constants import CONSTANTS
from jaxpl.stats.residuals import Residuals

FACTOR_COUNTS = (1, 4, 16)  # tried in turn, until the last component is below the limit


@dataclass(frozen=True)
class Confounding:
    loadings: Float[np.ndarray, "p factors"]  # a pair's inner product is its bias in standard errors

    @classmethod
    def create_empty(cls, p: int) -> Self:
        return cls(np.empty((p, 0)))

    @classmethod
    def from_residuals(cls, residuals: Residuals) -> Self:
        """Return the principal components, each scaled by its excess over what edges and noise would give."""
        design = residuals.design
        sample_size = np.median(design.degrees_of_freedom) / residuals.inflation.pooled
        limit = (np.sqrt(CONSTANTS.max_local_eigenvalue) + np.sqrt(design.p / sample_size)) ** 2
        for count in FACTOR_COUNTS:
            variances, directions = compute_principal_components(residuals.scores, count, tolerance=1e-3)
            if variances[-1] <= limit:
                break
        is_factor = variances > limit
        return cls(directions[is_factor].T * np.sqrt((variances[is_factor] - limit) * np.sqrt(sample_size)))

    @property
    def factor_count(self) -> int:
        return self.loadings.shape[1]

    @property
    def notes(self) -> list[str]:
        note = (
            f"The residuals follow hidden factors ({self.factor_count}), so the pairs that load on them have larger "
            "standard errors. If you know such a factor, such as a batch, give it in covariates for more power."
        )
        return [note] if self.factor_count else []

    def compute_standard_error_inflation(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return the factor on each pair's standard error that covers its bias."""
        return np.hypot(1, sum(loading[source] * loading[target] for loading in self.loadings.T))
