"""Coding of the per-sample labels of the options `groups`, `strata` and `by`."""

import numpy as np
import pandas as pd

from jaxpl.data.array_types import SampleIntegers
from jaxpl.data.messages import describe_row
from jaxpl.errors import InputError, format_names


def encode_labels(table: pd.DataFrame | None, argument: str, allow_missing: bool) -> SampleIntegers | None:
    """Return one integer per row of `table`: equal for equal rows, and -1 if a label is missing."""
    if table is None or not table.shape[1]:
        return None
    labels = table.set_axis(range(table.shape[1]), axis=1)
    labels = _mask_blank_labels(labels, argument, allow_missing).reset_index(drop=True)
    return labels.groupby(list(labels.columns), observed=True).ngroup().fillna(-1).to_numpy(int)


def convert_labels_to_text(table: pd.DataFrame | None, argument: str, allow_missing: bool) -> pd.Categorical | None:
    """Return the one column of `table` as text. Categories are sorted, unless it is a pandas category."""
    if table is None:
        return None
    if table.shape[1] != 1:
        raise InputError(f"{argument} must be one label per sample, but has {table.shape[1]} columns: pick one")
    codes, distinct = pd.factorize(_mask_blank_labels(table, argument, allow_missing).iloc[:, 0], sort=True)
    names = [f"{label:.15g}" if isinstance(label, float) else str(label).strip() for label in distinct]
    return pd.Categorical(np.array([*names, None], object)[codes], list(dict.fromkeys(names)))


def _mask_blank_labels(table: pd.DataFrame, argument: str, allow_missing: bool) -> pd.DataFrame:
    is_blank = table.isna() | table.astype(object).map(lambda label: isinstance(label, str) and not label.strip())
    rows = np.flatnonzero(is_blank.any(axis=1))
    if rows.size and not allow_missing:
        remainder = f", nor for {format_names(table.index[rows[1:]])}" if len(rows) > 1 else ""
        raise InputError(
            f"{argument} has no label in {describe_row(table.index, int(rows[0]))}{remainder}: give every sample one, "
            "or leave out incomplete samples with missing='drop' (--missing drop)"
        )
    return table.mask(is_blank.to_numpy(bool)) if rows.size else table
