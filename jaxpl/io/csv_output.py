"""Writes tables as CSV files that are safe to open in a spreadsheet."""

from pathlib import Path

import numpy as np
import pandas as pd

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write `table` with formula prefixes escaped. Non-ASCII text gets the byte-order mark that Excel needs."""
    text = format_csv(table)
    path.write_text(text, encoding="utf-8" if text.isascii() else "utf-8-sig", newline="")


def format_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV text, several times faster than `DataFrame.to_csv`, which takes as long as a fit."""
    columns = [_format_column(column) for _, column in table.items()]
    return "\n".join([",".join(map(_escape_text, table.columns)), *map(",".join, zip(*columns, strict=True)), ""])


def _format_column(column: pd.Series) -> list[str]:
    if column.dtype.kind == "f":
        return ["" if value != value else f"{value:.9g}" for value in column.tolist()]
    codes, distinct_values = pd.factorize(column)
    cells = [_escape_text(value) if isinstance(value, str) else str(value) for value in distinct_values]
    return np.array([*cells, ""], object)[codes].tolist()  # a missing value has the code -1


def _escape_text(text: str) -> str:
    text = f"'{text}" if text.startswith(_FORMULA_PREFIXES) else text
    needs_quotes = any(character in text for character in ',;"\n\r\t')
    return '"{}"'.format(text.replace('"', '""')) if needs_quotes else text
