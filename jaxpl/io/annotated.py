"""Records with the attributes of an AnnData or a MuData that a fit needs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jaxpl.errors import format_names


@dataclass
class AnnotatedMatrix:
    """The subset of AnnData's interface that a fit reads."""

    X: Any
    obs: pd.DataFrame
    var: pd.DataFrame
    layers: dict[str, Any] = field(default_factory=dict)
    raw: "AnnotatedMatrix | None" = None
    notes: list[str] = field(default_factory=list)
    file: Any = None  # open for as long as its matrices are read
    is_oriented: bool = False  # its reader has put the samples in rows, regardless of `features_in_rows`

    @property
    def obs_names(self) -> pd.Index:
        return self.obs.index

    @property
    def var_names(self) -> pd.Index:
        return self.var.index


@dataclass
class MultimodalMatrix(AnnotatedMatrix):
    """The subset of MuData's interface that a fit reads."""

    mod: dict[str, AnnotatedMatrix] = field(default_factory=dict)
    varmap: dict[str, np.ndarray] = field(default_factory=dict)


def make_names_unique(names: pd.Index) -> tuple[pd.Index, list[str]]:
    """Return `names` with the row number added to repeated or blank ones, and a note if there are any."""
    names = pd.Index(names.astype(str), dtype=object)
    is_ambiguous = names.duplicated(keep=False) | (names == "")
    if not is_ambiguous.any():
        return names, []
    numbered = [f"{name} (row {row + 1})".lstrip() for row, name in enumerate(names)]
    note = f"Added the row number to repeated or blank feature names: {format_names(sorted(set(names[is_ambiguous])))}."
    return names.where(~is_ambiguous, numbered), [note]
