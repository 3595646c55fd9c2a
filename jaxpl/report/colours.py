"""The colours and shapes of nodes and edges. The page and the plot share them."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

# Signs and the first seven categories have Okabe and Ito's colours, which colour-blind readers can tell apart.
# Each further seven categories get another shape.
POSITIVE = "#0072b2"
NEGATIVE = "#d55e00"
UNSIGNED = "#6e6e6e"
NO_SIGN = "no sign"
CATEGORIES = (
    "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#f0e442", "#222222", "#999999",
    "#882255", "#6a3fc4", "#8c5a2b", "#8fc31f", "#e8364f",
)  # fmt: skip
SHAPES = ("circle", "square", "triangle", "diamond", "wedge")
CATEGORIES_PER_SHAPE = 7
MAX_CATEGORIES = len(SHAPES) * CATEGORIES_PER_SHAPE
SEQUENTIAL_COLOURS = ("#fde725", "#7ad151", "#22a884", "#2a788e", "#414487", "#440154")  # viridis, from low to high
FOREGROUND = "#33415c"
MUTED = "#b4bcc8"
FAINT = "#d9dde4"


class LegendEntry(NamedTuple):
    text: str
    colour: str
    shape: str = SHAPES[0]


class Colouring(NamedTuple):
    entries: list[LegendEntry]
    codes: np.ndarray  # each row's index in `entries`


def assign_colours(column: pd.Series) -> Colouring:
    """Return an entry per category or numeric range. Pass the full column, so that subsets get the same colours."""
    if column.name == "module" and column.dtype.kind in "iu":
        numbers, codes = np.unique(column.fillna(0).to_numpy(int), return_inverse=True)
        names = [f"module {number}" for number in numbers[numbers != 0]]
        entries, codes = _colour_categories(names, np.where(numbers == 0, -1, np.cumsum(numbers != 0) - 1)[codes])
    elif column.dtype.kind in "iuf":
        entries, codes = _colour_ranges(column.to_numpy(float, na_value=np.nan))
    else:
        categories = pd.Index(column.unique()) if column.name == "layer" else _sort_categories(column)
        entries, codes = _colour_categories([str(name) for name in categories], categories.get_indexer(column))
    if (codes < 0).any():
        return Colouring([*entries, LegendEntry("none", FAINT)], np.where(codes < 0, len(entries), codes))
    return Colouring(entries if len(entries) > 1 else [entries[0]._replace(colour=FOREGROUND)], codes)


def _sort_categories(column: pd.Series) -> pd.Index:
    """Return the `MAX_CATEGORIES` most frequent values in natural order (chr2 before chr10), then the others."""
    by_frequency = list(column.value_counts(sort=False).sort_values(ascending=False, kind="stable").index)
    common = sorted(
        by_frequency[:MAX_CATEGORIES], key=lambda value: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(value))
    )
    return pd.Index([*common, *by_frequency[MAX_CATEGORIES:]])


def _colour_categories(names: list[str], codes: np.ndarray) -> Colouring:
    entries = [
        LegendEntry(name, CATEGORIES[index % len(CATEGORIES)], SHAPES[index // CATEGORIES_PER_SHAPE])
        for index, name in enumerate(names[:MAX_CATEGORIES])
    ]
    if len(names) > len(entries):
        entries.append(LegendEntry(f"{len(names) - len(entries):,} more", MUTED))
    return Colouring(entries, codes.clip(max=MAX_CATEGORIES))


def _colour_ranges(values: np.ndarray) -> Colouring:
    """Return an entry per value if there are few, and else per quantile range."""
    is_finite = np.isfinite(values)
    starts = np.unique(values[is_finite])
    names = [f"{start:.6g}" for start in starts[: len(CATEGORIES) + 1]]
    if len(SEQUENTIAL_COLOURS) < len(starts) <= len(CATEGORIES) and (starts % 1 == 0).all():  # codes, such as clusters
        return _colour_categories(names, np.where(is_finite, np.searchsorted(starts, values), -1))
    if len(starts) > len(SEQUENTIAL_COLOURS):
        cuts = np.quantile(
            values[is_finite], np.arange(1, len(SEQUENTIAL_COLOURS)) / len(SEQUENTIAL_COLOURS), method="higher"
        )
        cuts = np.unique([float(f"{cut:.3g}") for cut in cuts])
        cuts = cuts[cuts > starts[0]] if cuts[-1] > starts[0] else starts[1:2]
        range_names = [f"{low:g} to below {high:g}" for low, high in zip(cuts, cuts[1:], strict=False)]
        starts = np.append(starts[0], cuts)
        names = [f"below {cuts[0]:g}", *range_names, f"{cuts[-1]:g} or more"]
    colour_indices = np.linspace(0, len(SEQUENTIAL_COLOURS) - 1, len(names)).round().astype(int)
    entries = [
        LegendEntry(name, SEQUENTIAL_COLOURS[colour_index])
        for name, colour_index in zip(names, colour_indices, strict=True)
    ]
    return Colouring(entries, np.where(is_finite, np.searchsorted(starts, values, side="right") - 1, -1))
