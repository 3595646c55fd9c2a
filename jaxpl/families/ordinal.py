"""Ordinal nodes: the adjacent-category model (Marsman, van den Bergh and Haslbeck, 2025).

A level's score is its code, so a pair keeps one signed parameter. Every level's offset is free.
"""

from dataclasses import dataclass

import numpy as np

from jaxpl.families.discrete import Discrete
from jaxpl.families.family import Family, Wording
from jaxpl.families.ising import Ising


@dataclass(frozen=True)
class Ordinal(Discrete):
    name = "ordinal"
    wording = Wording(
        model="an ordinal Markov random field",
        method="Ordinal nodes followed the adjacent-category model (Marsman, van den Bergh and Haslbeck, 2025).",
    )

    def resolve_for_levels(self, level_count: int) -> Family:
        return Ising() if level_count <= 2 else self

    def thresholds(self, level_count: int) -> np.ndarray:
        """Return cosines of increasing frequency. With the constant and the code, they span all level functions."""
        return np.cos(np.pi * np.arange(2, level_count)[:, None] * (np.arange(level_count) + 0.5) / level_count)
