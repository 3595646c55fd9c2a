"""Categorical nodes. A feature's columns are its levels' indicators, and a pair has a block of parameters."""

from dataclasses import dataclass

import numpy as np

from jaxpl.errors import InputError
from jaxpl.families.discrete import MAX_LEVELS, Discrete
from jaxpl.families.family import Family, Wording
from jaxpl.families.ising import Ising


@dataclass(frozen=True)
class Categorical(Discrete):
    name = "categorical"
    unit = 1.0
    wording = Wording(
        model="a categorical Markov random field",
        weights="the norms of blocks of parameters on whitened indicators, and have no sign",
        unit="none, since the parameter is then the norm of a block on whitened indicators, and has no sign",
        method="Categorical nodes had multinomial conditionals (Lee and Hastie, 2015), and each of their pairs had a "
        "block of parameters under a group lasso penalty (Yuan and Lin, 2006).",
    )

    def resolve_for_levels(self, level_count: int) -> Family:
        return Ising() if level_count <= 2 else self

    def columns(self, level_count: int) -> np.ndarray:
        return np.eye(level_count)

    def code(self, values: np.ndarray, names: np.ndarray, others: np.ndarray) -> list[np.ndarray]:
        """Code the levels by ascending frequency, so that the fit depends on neither their names nor their order."""
        level_values = []
        for column, name in zip(values, names, strict=True):
            is_observed = ~np.isnan(column)
            distinct, codes, counts = np.unique(column[is_observed], return_inverse=True, return_counts=True)
            if len(distinct) > MAX_LEVELS or 4 * len(distinct) > 3 * is_observed.sum():
                raise InputError(
                    f"column {name!r} has {len(distinct):,} distinct labels in {is_observed.sum():,} samples, so it is "
                    f"probably an id (a categorical node has at most {MAX_LEVELS} levels): leave it out (--exclude), "
                    "merge its rare levels, or pass it as `groups` or `covariates`"
                )
            order = np.lexsort((np.bincount(codes, others[is_observed]).round(6), counts))
            column[is_observed] = np.argsort(order)[codes]
            level_values.append(distinct[order])
        return level_values

    def build_prediction_columns(self, name: str, labels: list[str], mean: np.ndarray) -> dict[str, np.ndarray]:
        """Return the probability of each level."""
        return {f"{name}={label}": probability for label, probability in sorted(zip(labels, mean, strict=True))}

    def build_level_columns(self, labels: list[list[str]]) -> dict[str, list[str]]:
        return {"levels": [" | ".join(sorted(node_labels)) for node_labels in labels]}
