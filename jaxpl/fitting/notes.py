"""Notes for the user on how a design treats individual samples."""

import numpy as np
import pandas as pd

from jaxpl.data.dataset import Dataset
from jaxpl.design.design import Design
from jaxpl.errors import format_names


def describe_outliers(dataset: Dataset, design: Design) -> list[str]:
    """Return one note per layer that lowered a sample's weight."""
    features = dataset.features
    if not design.is_weighted or dataset.ids is None or design.outlier_layer is None:
        return []
    weights = pd.Series(design.weights / design.weights.max(), dataset.ids[design.samples])
    notes = []
    for layer_index in np.unique(design.outlier_layer[weights < 1]):
        lowered = weights[(design.outlier_layer == layer_index) & (weights < 1)].sort_values(kind="stable")
        listed = ", ".join(f"{sample!r} ({weight:.2g})" for sample, weight in lowered.head(10).items())
        remainder = f" and {len(lowered) - 10:,} more" if len(lowered) > 10 else ""
        scope = f" in layer {features.layers[layer_index].name!r}" if features.layered else ""
        notes.append(
            f"{len(lowered):,} of {design.n:,} samples got less weight, since their values{scope} are more spread "
            f"out than the others': {listed}{remainder}. For equal weights, pass outliers='keep' (--outliers keep)."
        )
    return notes


def describe_determined_levels(names: np.ndarray, design: Design) -> list[str]:
    """Return notes on the discrete nodes whose level the covariates determine, or restrict, in some samples."""
    notes = []
    if design.observed is not None:
        is_determined = ~design.observed if design.missing_mask is None else ~design.observed & ~design.missing_mask
        if is_determined.any():
            notes.append(
                f"The covariates alone give the state of {format_names(names[is_determined.any(axis=1)])} in up to "
                f"{is_determined.sum(axis=1).max():,} samples, such as a level with one state. Those samples say "
                "nothing about that node's edges, and were left out of its regression only."
            )
    if design.ruled_out is not None and design.ruled_out.any():
        notes.append(
            f"The covariates rule out some levels of {format_names(names[design.ruled_out])} in some samples, such as "
            "a level that one site lacks. Their probabilities tend to 0, and the edges are those of that limit."
        )
    return notes
