"""Replacement of the values of discrete features by the codes 0, 1, ... of their family."""

import numpy as np

from jaxpl.data.array_types import FeatureIntegers, Names, SampleFloats, Values
from jaxpl.data.containers import Columns
from jaxpl.families import FAMILIES, Categorical, Discrete, Ordinal

type LevelLabels = dict[str, list[str]]  # by column name, the label of each code

SIGNATURE_FEATURES = 64


def encode_discrete_features(values: Values, columns: Columns, families: Names) -> tuple[FeatureIntegers, LevelLabels]:
    """Code `values` in place. Return each feature's level count (0 if continuous), and the labels."""
    labels = {columns.names[column]: column_labels for column, column_labels in columns.levels.items()}
    level_counts = np.zeros(len(families), int)
    family_names = set(families)
    signatures = np.empty(0)
    if Categorical.name in family_names:
        signatures = _compute_sample_signatures(values[families != Categorical.name])
    for family in (FAMILIES[name] for name in family_names):
        if not isinstance(family, Discrete):
            continue
        members = np.flatnonzero(families == family.name)
        # An ordered category keeps its unused levels, and with them the distances between the other levels.
        recoded = np.setdiff1d(members, [*columns.ordered] if family.name == Ordinal.name else []).astype(int)
        codes = values[recoded]
        coded_values = family.code(codes, columns.names[recoded], signatures)
        values[recoded] = codes
        for column, levels in zip(recoded.tolist(), coded_values, strict=True):
            labels[columns.names[column]] = [
                format_level(level, columns.levels.get(column)) for level in levels.tolist()
            ]
        level_counts[members] = [len(labels[name]) for name in columns.names[members]]
    return level_counts, labels


def format_level(value: float, labels: list[str] | None = None) -> str:
    """Return the label of `value`, which is an index into `labels` if the column has any."""
    return "" if np.isnan(value) else labels[int(value)] if labels else f"{value:.15g}"


def _compute_sample_signatures(values: Values) -> SampleFloats:
    """Return a number per sample that depends only on its values, to break ties between equally frequent levels."""
    return np.nansum(np.sin(values[:: 1 + len(values) // SIGNATURE_FEATURES]), axis=0)
