"""Line charts for the report, as coordinates for its template. Importing matplotlib would slow every short run."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

# The plotted area, in the template's view box.
LEFT = 72
RIGHT = 540
TOP = 14
BOTTOM = 234
MAX_TICK_INTERVALS = 6


class Line(NamedTuple):
    values: ArrayLike  # one per x
    colour: str
    opacity: float = 1.0
    name: str = ""  # for the legend


class Chart(NamedTuple):
    """All coordinates are in the view box."""

    titles: tuple[str, str]  # of the x and y axes
    lines: list[tuple[Line, str]]  # with their SVG points
    x_ticks: list[tuple[float, str]]  # with their labels
    y_ticks: list[tuple[float, str]]
    marked_y: list[float]
    marked_x: float | None


def build_chart(
    x_values: ArrayLike,
    lines: Sequence[Line],
    titles: tuple[str, str],
    *,
    is_log_x: bool = False,
    marked_y: Iterable[float] = (),
    marked_x: float | None = None,
) -> Chart | None:
    """Return lines over shared `x_values`, with dashed lines at `marked_y` and `marked_x`; None without any point."""
    x = np.asarray(x_values, float)
    marked_y = list(marked_y)
    rows = [np.asarray(line.values, float) for line in lines]
    y = np.concatenate([marked_y, *rows])
    y = y[np.isfinite(y)]
    if not len(x) or not len(y):
        return None
    transform_x = np.log if is_log_x else np.positive

    def scale_x(value: ArrayLike) -> np.ndarray:
        return np.interp(transform_x(value), transform_x([x.min(), x.max()]), [LEFT, RIGHT]).round(1)

    def scale_y(value: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(value, float), [y.min(), y.max()], [BOTTOM, TOP]).round(1)

    def format_points(row: np.ndarray) -> str:
        points = zip(scale_x(x), scale_y(row), strict=True)
        return " ".join(f"{left},{top}" for left, top in points if not np.isnan(top))

    x_ticks = np.unique(np.geomspace(x.min(), x.max(), 5)) if is_log_x else _choose_ticks(x.min(), x.max())
    return Chart(
        titles,
        list(zip(lines, map(format_points, rows), strict=True)),
        [(float(scale_x(tick)), f"{tick:.2g}") for tick in x_ticks],
        [(float(scale_y(tick)), f"{tick:g}") for tick in _choose_ticks(y.min(), y.max())],
        scale_y(marked_y).tolist(),
        None if marked_x is None else float(scale_x(marked_x)),
    )


def _choose_ticks(low: float, high: float) -> np.ndarray:
    """Return round numbers between `low` and `high`."""
    if low == high:
        return np.array([low])
    steps = 10 ** np.floor(np.log10((high - low) / MAX_TICK_INTERVALS)) * np.array([1, 2, 5, 10])
    step = steps[np.argmax((high - low) / steps <= MAX_TICK_INTERVALS)]
    return np.arange(np.ceil(low / step), np.floor(high / step + 1e-9) + 1) * step + 0.0
