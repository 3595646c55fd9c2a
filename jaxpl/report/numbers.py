"""The text of the report's table cells. Numbers are rounded here, once."""

import numpy as np
import pandas as pd

MIN_DECIMALS = 3
MAX_DECIMALS = 7  # a column of small numbers gets more, so that its largest has three digits
MAX_TEXT_LENGTH = 200  # bounds the page's size, whatever the names


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def format_column(column: pd.Series) -> tuple[list[str], np.ndarray]:
    """Return the distinct texts, and each row's index among them. The first is empty, and numbers ascend."""
    if column.dtype.kind == "f":
        return _format_floats(column.to_numpy(float, na_value=np.nan))
    codes, distinct = pd.factorize(column, sort=is_numeric(column))
    texts = [("yes" if value else "no") if isinstance(value, bool) else str(value) for value in distinct.tolist()]
    return ["", *(text if len(text) <= MAX_TEXT_LENGTH else f"{text[:MAX_TEXT_LENGTH]}…" for text in texts)], codes + 1


def _format_floats(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """A number that would round to 0 keeps its sign and two digits, as in -4.2e-05."""
    magnitude = np.where(np.isfinite(values), np.abs(values), 0.0)
    is_integral = (magnitude % 1 == 0).all()
    decimals = 0 if is_integral else int(np.clip(2 - np.floor(np.log10(magnitude.max())), MIN_DECIMALS, MAX_DECIMALS))
    is_small = (magnitude > 0) & (magnitude < 10.0**-decimals)
    rounded = values.round(decimals) + 0.0
    unit = 10 ** (np.floor(np.log10(magnitude[is_small])) - 1).clip(min=-323)
    rounded[is_small] = (values[is_small] / unit).round() * unit
    codes, distinct = pd.factorize(rounded, sort=True)
    texts = [
        f"{value:.1e}" if 0 < abs(value) < 0.999 * 10.0**-decimals else f"{value:.{decimals}f}"
        for value in distinct.tolist()
    ]
    return ["", *texts], codes + 1
