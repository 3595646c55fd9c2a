"""Phrases that the error messages and notes of this package share."""

import shlex

import pandas as pd


def describe_layer(name: str, is_layered: bool) -> str:
    """Return the phrase that names a layer. The only table of an input without layers is "the data"."""
    return f"layer {name!r}" if is_layered else "the data"


def describe_row(ids: pd.Index, row: int) -> str:
    return f"row {row + 1} (sample {str(ids[row])!r})"


def format_column_option(option: str, column: str, value: str) -> str:
    """Return how to set `option` to `value` for one column, in Python and on the command line."""
    return f"{option}={{{column!r}: {value!r}}} (--{option.replace('_', '-')} {shlex.quote(f'{column}={value}')})"


def format_missing_code_advice(codes: list[float]) -> str:
    listed = ",".join(f"{code:g}" for code in codes)
    return f"If that means 'missing', leave those cells empty (NaN) or pass --missing-values={listed}"
