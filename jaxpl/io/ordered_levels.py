"""Applies `ordered_levels`: converts text columns to ordered categories. A scale is one list of labels."""

from collections.abc import Iterable, Sequence

import pandas as pd

from jaxpl.errors import InputError, format_names
from jaxpl.io.conventions import normalise_label
from jaxpl.io.read_options import ReadOptions

_OPTION_NAME = "--ordered-levels (ordered_levels=)"


def find_scale(labels: Iterable[str], scales: Sequence[Sequence[str]]) -> Sequence[str] | None:
    """Return the shortest of `scales` that contains all `labels`, if any."""
    normalised = set(map(normalise_label, set(labels)))
    return min((scale for scale in scales if normalised <= set(map(normalise_label, scale))), key=len, default=None)


def apply_ordered_levels(frames: Sequence[pd.DataFrame], options: ReadOptions) -> None:
    """Convert, in place, each text column whose labels all belong to one scale. Every scale must be used."""
    scales = [[label.strip() for label in scale] for scale in options.ordered_levels]
    if not scales:
        return
    for scale in scales:
        if len(set(map(normalise_label, scale)) - {""}) < max(len(scale), 2):
            raise InputError(
                f"{_OPTION_NAME} takes two or more different labels, lowest first, not {format_names(scale, 10)}"
            )
    used_scales = []
    labels_by_column = {}
    for frame in frames:
        text_columns = frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]
        for name in text_columns.difference(options.trait_columns, sort=False):
            labels = sorted(frame[name].dropna().unique())
            labels_by_column[name] = labels
            if column_scale := find_scale(labels, scales):
                levels = {normalise_label(level): level for level in column_scale}
                cells = frame[name].map({label: levels[normalise_label(label)] for label in labels})
                frame[name] = pd.Categorical(cells, column_scale, ordered=True)
                used_scales.append(column_scale)
            elif name not in options.categorical_columns:
                _reject_partial_match(name, labels, scales)
    for scale in scales:
        if scale not in used_scales:
            examples = [f"{name!r} has {format_names(labels)}" for name, labels in labels_by_column.items()]
            raise InputError(
                f"{_OPTION_NAME}: no text column holds only the labels {format_names(scale, 10)}. "
                + ("; ".join(examples[:3]) or "To declare columns of numbers, use --family (family=)")
            )


def _reject_partial_match(name: str, labels: list[str], scales: list[list[str]]) -> None:
    """Raise InputError if most `labels` belong to one scale: the others would silently make the column unordered."""
    for scale in scales:
        unmatched = [label for label in labels if not find_scale([label], [scale])]
        if 2 * len(unmatched) < len(labels):
            raise InputError(
                f"column {name!r} has {format_names(unmatched)} beside the ordered levels {format_names(scale, 10)}: "
                f"add that to {_OPTION_NAME}, or give the column's scale too. If it means missing, list it in "
                "--missing-values (missing_values=)"
            )
