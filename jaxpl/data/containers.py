"""Conversion of any supported container to a DataFrame, and of a DataFrame to numbers."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from jaxpl.data.array_types import Names, SampleFloats, Values
from jaxpl.data.chunk_source import ChunkedArray, ChunkSource, read_feature
from jaxpl.data.matrix import Matrix
from jaxpl.data.messages import describe_row, format_column_option
from jaxpl.data.single_cell import wrap_matrices
from jaxpl.data.text_levels import encode_text_labels
from jaxpl.errors import InputError, format_names
from jaxpl.families.discrete import MAX_LEVELS
from jaxpl.parallel import Extent, compute_extent, copy_rows

type ConvertedColumn = tuple[SampleFloats, list[str] | None]  # numbers, or codes and their labels
type ColumnConverter = Callable[[pd.Series, str], ConvertedColumn]


@dataclass(frozen=True)
class Columns:
    """The names of a table's columns, and by index the types of those that were not plain numbers."""

    names: Names
    levels: dict[int, list[str]] = field(default_factory=dict)  # text, booleans, ordered categories: the codes' labels
    ordered: set[int] = field(default_factory=set)  # ordered categories
    unordered: set[int] = field(default_factory=set)  # other categories, and text


@dataclass(frozen=True)
class Table:
    values: Values  # a copy, in float64
    columns: Columns
    extents: Extent


def convert_columnar_table(data: Any) -> Any:
    """Return a polars or Arrow table or column as pandas, with its names and level order; anything else unchanged."""
    if type(data).__module__.partition(".")[0] not in ("polars", "pyarrow") or not hasattr(data, "to_pandas"):
        return data
    try:
        return data.to_pandas()
    except ImportError:
        raise InputError("polars needs pyarrow to convert a table: pip install 'jaxpl[parquet]'") from None


def convert_to_frame(data: Any, description: str) -> pd.DataFrame:
    """Convert a pandas, polars or Arrow table or column, an array, a sparse matrix or an AnnData.

    `description` names `data` in messages.
    """
    data = convert_columnar_table(data)
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        return data.to_frame()
    if isinstance(data, str) or hasattr(data, "__fspath__"):
        raise InputError(
            f"{description} is the text {str(data)!r}, not values: pass a column itself, or read a path with "
            "jaxpl.read_table"
        )
    if isinstance(matrix := wrap_matrices(data), Matrix):
        return matrix.to_frame()
    if isinstance(data, pd.api.extensions.ExtensionArray | pd.CategoricalIndex):
        return pd.Series(data).to_frame(0)
    try:
        array = data.toarray() if sparse.issparse(data) else np.asarray(data)
    except ValueError as error:
        raise InputError(f"{description} is not a rectangular table: {error}") from None
    if np.ma.is_masked(data):
        array = data.astype(float).filled(np.nan)
    if array.ndim not in (1, 2):
        raise InputError(f"{description} must be a table with samples in rows, but has shape {array.shape}")
    if array.dtype.kind == "U" and isinstance(data, list | tuple):  # NumPy has converted numbers and NaN to text too
        return pd.DataFrame(np.array(data, dtype=object)).infer_objects()
    return pd.DataFrame(array, copy=False)


def convert_to_table(data: object, description: str, converter: ColumnConverter | None = None) -> Table:
    """Convert any container to finite numbers or NaN. `converter` reads the columns that are not plain numbers."""
    frame = convert_to_frame(data, description)
    names = list_column_names(frame.columns, description)
    dtypes = frame.dtypes.to_numpy()
    values, levels = _convert_columns(frame, dtypes, names, converter or convert_column)
    extents = compute_extent(values)
    require_finite(ChunkedArray(values), extents, names, frame.index)
    categories = np.flatnonzero(dtypes == "category").tolist()
    ordered = {column for column in categories if is_ordered(frame.iloc[:, column])}
    return Table(values, Columns(names, levels, ordered, {*levels, *categories} - ordered), extents)


def list_column_names(columns: pd.Index, description: str) -> Names:
    """Return `columns` as text. Raise InputError if there are none, or duplicates."""
    names = np.array([str(name) for name in columns.tolist()], dtype=object)
    if not len(names):
        raise InputError(f"{description} has no features")
    if len(set(names)) < len(names):
        repeated = format_names(dict.fromkeys(names[pd.Index(names).duplicated()]))
        raise InputError(f"{description} has duplicate column names ({repeated}): rename or remove the repeats")
    return names


def require_finite(source: ChunkSource, extents: Extent, names: Names, ids: pd.Index) -> None:
    for feature in np.flatnonzero((extents.low == -np.inf) | (extents.high == np.inf)).tolist():
        row = int(np.isinf(read_feature(source, feature)).argmax())
        raise InputError(
            f"column {names[feature]!r} has an infinite value in {describe_row(ids, row)}: "
            "fix the cell or leave it empty"
        )


def is_ordered(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) and bool(column.cat.ordered)


def factorise_column(column: pd.Series) -> tuple[SampleFloats, list[str]]:
    """Return each cell's index into the labels, and the labels. An ordered category keeps its unused levels."""
    codes, distinct = (column.cat.codes, column.cat.categories) if is_ordered(column) else pd.factorize(column)
    return np.where(codes < 0, np.nan, codes), [str(label).strip() for label in distinct]


def convert_column(column: pd.Series, name: str, categorical_names: Container[str] = ()) -> ConvertedColumn:
    """Return numbers, or codes and their labels. Text among numbers is an error, except in `categorical_names`."""
    if is_ordered(column):
        return factorise_column(column)
    if column.dtype.kind in "cmM":
        raise InputError(f"column {name!r} holds {column.dtype} values: convert it to real numbers or leave it out")
    codes, distinct = pd.factorize(column)
    labels = [str(label).strip() for label in distinct]
    numbers = pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce").to_numpy(dtype=float)
    is_text = np.isnan(numbers) & np.array([label != "" for label in labels], dtype=bool)
    if not is_text.any():
        return np.append(numbers, np.nan)[codes], None
    has_few_labels = len(labels) <= MAX_LEVELS
    is_categorical = name in categorical_names or (column.dtype == "category" and has_few_labels)
    if not (is_categorical or np.isnan(numbers).all()):
        row = int(np.flatnonzero(np.isin(codes, np.flatnonzero(is_text)))[0])
        advice = f"; if these are labels, pass {format_column_option('family', name, 'categorical')}"
        raise InputError(
            f"column {name!r} has text in {describe_row(column.index, row)}, {labels[codes[row]]!r}, among numbers: "
            f"fix the cell or leave it empty{advice if has_few_labels else ''}"
        )
    level_codes, levels = encode_text_labels(labels)
    return np.append(level_codes, np.nan)[codes], levels


def _convert_columns(
    frame: pd.DataFrame, dtypes: np.ndarray, names: Names, converter: ColumnConverter
) -> tuple[Values, dict[int, list[str]]]:
    dtype_indices, distinct_dtypes = pd.factorize(dtypes)
    is_numeric = np.array([types.is_any_real_numeric_dtype(dtype) for dtype in distinct_dtypes])[dtype_indices]
    values = np.empty(frame.shape[::-1])
    if is_numeric.all():
        return copy_rows(values, _view_as_array(frame).T), {}
    values[is_numeric] = _view_as_array(frame.loc[:, is_numeric]).T
    levels = {}
    for column in np.flatnonzero(~is_numeric).tolist():
        values[column], labels = converter(frame.iloc[:, column], names[column])
        if labels:
            levels[column] = labels
    return values, levels


def _view_as_array(frame: pd.DataFrame) -> np.ndarray:
    """Return the numbers without a copy where possible. Nullable columns need one."""
    array = frame.to_numpy()
    return frame.to_numpy(dtype=float, na_value=np.nan) if array.dtype == object else array
