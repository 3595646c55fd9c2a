"""`read_table`: one file as a DataFrame with samples in rows."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from jaxpl.errors import InputError
from jaxpl.io.layers import FilePath, read_layers
from jaxpl.io.read_options import ReadOptions


def read_table(
    path: FilePath,
    *,
    features_in_rows: bool | None = None,
    missing_values: Sequence[str] | Mapping[str, Sequence[str]] = (),
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    sheet: str | None = None,
    skip_rows: int | Sequence[int] = (),
    id_column: str | None = None,
    ordered_levels: Sequence[str] | Sequence[Sequence[str]] = (),
    encoding: str | None = None,
    separator: str | None = None,
) -> pd.DataFrame:
    """Read delimited text (gzipped or not), Excel, Parquet, `.npy`, SPSS, Stata or a single-cell file.

    Parameters
    ----------
    path
        The file. Its extension gives the format; an unknown one means delimited text.
    features_in_rows
        The orientation. By default it is inferred, and an ambiguous file is rejected.
    missing_values
        Further spellings of a missing value, such as `["-99"]`; or those by column name or pattern, such as
        `{"age": ["999"], "Q*": ["8", "9"]}`.
    columns
        The file's columns to keep, as names or shell-style patterns. Ids are always kept.
    exclude
        The file's columns to leave out, as names or shell-style patterns.
    sheet
        The name of a workbook's sheet; by default the first with two or more columns.
    skip_rows
        The numbers of rows to skip, above or below the header, counted from 1.
    id_column
        The column that labels the rows; by default it is inferred from the headers.
    ordered_levels
        Labels from low to high, or several such lists. A text column that holds only the labels of one list becomes
        an ordered category, which a fit takes as ordinal.
    encoding
        The Python codec name of a text file, such as `"gbk"`. By default UTF-8, UTF-16 or Windows-1252 is detected.
    separator
        The character between the cells of a text file, or `"tab"` or `"space"`. By default a tab, semicolon, comma,
        bar or space is detected.

    Returns
    -------
    pandas.DataFrame
        Samples in rows, indexed by their ids as text. Numeric columns are float64 and the others text or categories,
        with NaN where missing. `attrs["notes"]` lists what was skipped or inferred.

    Raises
    ------
    InputError
        The file is unreadable or ambiguous. The message names the location and the option to pass.
    """
    has_several_scales = all(isinstance(scale, list | tuple) for scale in ordered_levels)
    codes_by_column = missing_values if isinstance(missing_values, Mapping) else {}
    options = ReadOptions(
        features_in_rows=features_in_rows,
        missing_values=[] if codes_by_column else _convert_to_strings(missing_values),
        column_missing_values={str(key): _convert_to_strings(codes) for key, codes in codes_by_column.items()},
        columns=_convert_to_strings(columns),
        exclude=_convert_to_strings(exclude),
        sheet=sheet,
        id_column=id_column,
        ordered_levels=list(map(_convert_to_strings, ordered_levels if has_several_scales else [ordered_levels])),
        encoding=encoding,
        separator=separator,
    )
    row_numbers = _convert_to_strings(skip_rows)
    if not all(map(str.isdecimal, row_numbers)):
        raise InputError(f"skip_rows takes row numbers, such as [2, 3], not {skip_rows!r}")
    return read_layers({"table": path}, options, skip_rows={path: list(map(int, row_numbers))})["table"]


def _convert_to_strings(option: object) -> list[str]:
    """Return a scalar or an iterable as a list of strings: -99 gives ['-99'], and a string is one value."""
    if option is None:
        return []
    return list(map(str, option)) if isinstance(option, Iterable) and not isinstance(option, str) else [str(option)]
