"""Converts a DataFrame that a library read from a binary file into a RawTable."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxpl.io.cells import parse_cells
from jaxpl.io.conventions import MISSING_TOKENS
from jaxpl.io.raw_table import Indices, RawTable
from jaxpl.io.read_options import ReadOptions


def convert_frame(path: Path, frame: pd.DataFrame, options: ReadOptions) -> RawTable:
    """Return the cells of `frame`, with its index as the first column unless it only numbers the rows."""
    names = list(map(str, frame.columns))
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name is not None:
        names = [str(name or "") for name in frame.index.names] + names
        frame = frame.reset_index(allow_duplicates=True)

    def get_cells(columns: Indices) -> NDArray[np.object_]:
        selected = frame.iloc[:, list(columns)].astype(object)
        return np.frompyfunc(str, 1, 1)(selected.where(selected.notna(), "").to_numpy())

    is_numeric = np.array([dtype.kind in "iuf" for dtype in frame.dtypes])
    numbers = np.empty(frame.shape)
    is_text = np.zeros(frame.shape, dtype=bool)
    numbers[:, is_numeric] = frame.iloc[:, is_numeric].to_numpy(dtype=np.float64, na_value=np.nan)
    if len(text_columns := np.flatnonzero(~is_numeric)):
        parsed = parse_cells(get_cells(text_columns).ravel(), MISSING_TOKENS.union(options.missing_values))
        numbers[:, text_columns], is_text[:, text_columns] = (array.reshape(len(frame), -1) for array in parsed)
    table = RawTable(
        path, names, numbers, is_text, get_cells, range(1, len(frame) + 1), zero_padded_columns=text_columns.tolist()
    )
    table.is_binary = True
    for name, dtype in zip(names, frame.dtypes, strict=True):
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
            missing = MISSING_TOKENS.union(options.get_missing_values(name, names))
            labels = [label for label in map(str, dtype.categories) if label.strip() not in missing]
            table.categories[name] = pd.CategoricalDtype(labels, ordered=True)
    return table
