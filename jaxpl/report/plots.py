"""Figures on matplotlib axes. Each function draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from jaxpl.errors import InputError, format_names
from jaxpl.graph.columns import END_COLUMNS, format_pair_names, get_display_labels, get_signed_mask
from jaxpl.report.colours import CATEGORIES, FOREGROUND, MUTED, NEGATIVE, NO_SIGN, POSITIVE, UNSIGNED
from jaxpl.report.content import StabilityCurves

MAX_LABELLED_LINES = 7
MAX_LABELLED_INTERVALS = 60


def plot_path(
    alphas: np.ndarray,
    edge_tables: Sequence[pd.DataFrame],
    ax: Axes | None = None,
    *,
    max_edges: int = 50,
    **style: object,
) -> Axes:
    """Draw the weights of the `max_edges` strongest edges against alpha. Other keywords go to the lines."""
    validate_style(style, Line2D([], []), plot_path)
    ax = get_or_create_axes(ax, (7, 4.5))
    order = np.argsort(alphas)
    stacked = pd.concat([edge_tables[i].assign(step=step) for step, i in enumerate(order)], ignore_index=True)
    ends = [column for column in END_COLUMNS if column in stacked]
    pair = stacked.groupby(ends, sort=False).ngroup().to_numpy(int)
    weights = np.zeros((pair.max(initial=-1) + 1, len(order)))
    weights[pair, stacked["step"].to_numpy(int)] = stacked["weight"]
    strongest = np.argsort(-np.abs(weights).max(axis=1), kind="stable")[:max_edges]
    drawn = stacked.drop_duplicates(ends).iloc[strongest]
    names = format_pair_names(drawn.head(MAX_LABELLED_LINES))
    is_signed = get_signed_mask(drawn)
    entries = []
    for rank, row in enumerate(weights[strongest]):
        is_labelled = rank < len(names)
        colour = (POSITIVE, NEGATIVE, *CATEGORIES[:4], FOREGROUND)[rank] if is_labelled else MUTED
        (line,) = ax.plot(
            np.asarray(alphas)[order], row, color=colour, lw=1.8 if is_labelled else 0.7, zorder=2 + is_labelled
        )
        line.set_linestyle("-" if is_signed[rank] else "--")
        line.set(**style)
        entries += [(names[rank], line)] if is_labelled else []
    if not is_signed.all():
        entries.append((NO_SIGN, Line2D([], [], color=UNSIGNED, linestyle="--")))
    ax.axhline(0, color=FOREGROUND, linewidth=0.6, zorder=1)
    _format_alpha_axes(ax, alphas, "weight")
    add_legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    if len(strongest) < len(weights):
        ax.set_title(f"The {len(strongest):,} strongest of {len(weights):,} edges", fontsize=10)
    return ax


def plot_stability(curves: StabilityCurves, ax: Axes | None = None, **style: object) -> Axes:
    """Draw the leading pairs' selection frequencies against alpha. Keywords go to the lines."""
    validate_style(style, Line2D([], []), plot_stability)
    ax = get_or_create_axes(ax, (7, 4.5))
    entries = {}
    for name, rows, colour in (("not stable", ~curves.is_stable, MUTED), ("stable", curves.is_stable, POSITIVE)):
        for row in curves.frequencies[rows]:
            ax.plot(curves.alphas, row, color=colour, linewidth=0.9, alpha=0.55)[0].set(**style)
            entries[name] = create_legend_line(colour)
    for threshold in curves.thresholds:
        entries["threshold"] = ax.axhline(threshold, color=NEGATIVE, linestyle="--", linewidth=1.2)
    ax.set_ylim(-0.02, 1.02)
    _format_alpha_axes(ax, curves.alphas, "selection frequency")
    add_legend(ax, list(entries.items()), loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_intervals(edges: pd.DataFrame, ax: Axes | None = None, *, max_edges: int = 40, **style: object) -> Axes:
    """Draw the `max_edges` strongest weights with their bootstrap intervals. Other keywords go to the markers."""
    validate_style(style, PathCollection([]), plot_intervals)
    strongest = edges.head(max_edges).sort_values("weight", kind="stable")
    ax = get_or_create_axes(ax, (7, 1.5 + 0.19 * min(len(strongest), MAX_LABELLED_INTERVALS)))
    rows = np.arange(len(strongest))
    colours = get_sign_colours(strongest["weight"].to_numpy(), get_signed_mask(strongest))
    ax.axvline(0, color=FOREGROUND, linewidth=0.6)
    ax.hlines(rows, strongest["lower"], strongest["upper"], colors=list(colours), alpha=0.45, linewidth=2.5)
    ax.scatter(strongest["weight"], rows, 18, colours, zorder=3).set(**style)
    names = format_pair_names(strongest) if len(strongest) <= MAX_LABELLED_INTERVALS else []
    ax.set_yticks(rows[: len(names)], names, fontsize=8, parse_math=False)
    ax.set_ylim(-1, len(strongest))
    ax.set_xlabel("weight, with its 2.5% to 97.5% bootstrap interval (not a test)")
    ax.spines[["top", "right"]].set_visible(False)
    if not get_signed_mask(strongest).all():
        add_legend(ax, [(NO_SIGN, create_legend_line(UNSIGNED))], loc="lower right")
    if len(strongest) < len(edges):
        ax.set_title(f"The {len(strongest):,} strongest of {len(edges):,} pairs", fontsize=10)
    return ax


def plot_centrality(table: pd.DataFrame, measures: Iterable[str] | None, max_nodes: int) -> list[Axes]:
    """Draw a panel per measure on a new figure, for the `max_nodes` nodes that rank highest in the first."""
    from matplotlib import pyplot

    available = [name for name in table.select_dtypes(float) if table[name].notna().any()]
    requested = available if measures is None else [measures] if isinstance(measures, str) else list(measures)
    if not requested or set(requested) - set(available):
        raise InputError(
            f"measures must be among {format_names(available, 10)}, not {format_names(requested) or 'empty'}"
        )
    ranked = table.assign(shown=get_display_labels(table.assign(layer=table.get("layer", "")))).dropna(
        subset="strength"
    )
    strongest = ranked.sort_values(requested[0], ascending=False, kind="stable").head(max_nodes)
    size = (1.5 + 1.8 * len(requested), 1.2 + 0.22 * len(strongest))
    rows = np.arange(len(strongest))
    figure, grid = pyplot.subplots(1, len(requested), figsize=size, sharey=True, squeeze=False, layout="constrained")
    for ax, name in zip(grid[0], requested, strict=True):
        ax.hlines(rows, 0, strongest[name], colors=MUTED, linewidth=1)
        ax.scatter(strongest[name], rows, 22, FOREGROUND, zorder=3)
        ax.set_title(name.replace("_", " "), fontsize=10)
        ax.tick_params(labelsize=8, left=False)
        ax.spines[["top", "right", "left"]].set_visible(False)
    grid[0, 0].set_yticks(rows, strongest["shown"], parse_math=False)
    grid[0, 0].set_ylim(len(strongest), -1)
    if len(strongest) < len(ranked):
        figure.suptitle(f"The {len(strongest):,} of {len(ranked):,} nodes that lead in {requested[0]}", fontsize=10)
    return list(grid[0])


def validate_style(style: Mapping[str, object], artist: Artist, plot: Callable[..., object]) -> None:
    """Raise InputError, before anything is drawn, for a keyword that neither `plot` nor `artist` takes."""
    keywords = [
        name for name, parameter in signature(plot).parameters.items() if parameter.kind is parameter.KEYWORD_ONLY
    ]
    for name, value in style.items():
        try:
            artist.set(**{name: value})
        except (AttributeError, TypeError, ValueError) as error:
            suggestions = get_close_matches(name, keywords, 1)
            problem = (
                f"cannot use {name}={value!r} ({error})"
                if hasattr(artist, f"set_{name}")
                else f"has no keyword {name!r}"
            )
            hint = f"did you mean {suggestions[0]!r}? It" if suggestions else "it"
            accepted = ", ".join([*keywords, "matplotlib's properties such as alpha"])
            advice = "" if "positions" in keywords else ". To draw a result's graph, call plot_network()"
            raise InputError(f"this plot {problem}: {hint} takes {accepted}{advice}") from None


def get_or_create_axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def _format_alpha_axes(ax: Axes, alphas: np.ndarray, measure: str) -> None:
    if len(alphas) and min(alphas) > 0 and max(alphas) > 5 * min(alphas):
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
    ax.set(xlabel="alpha", ylabel=measure)
    ax.spines[["top", "right"]].set_visible(False)


def add_legend(ax: Axes, entries: Sequence[tuple[str, Artist]], title: str = "", **placement: Any) -> None:
    if not entries:
        return
    # Names are set afterwards: matplotlib would drop one that starts with "_", and typeset one with "$".
    legend = ax.legend([handle for _, handle in entries], ["."] * len(entries), frameon=False, fontsize=9, **placement)
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, parse_math=False)
    legend.set_title(title)
    legend.get_title().set(fontsize=9, parse_math=False)


def create_legend_line(colour: str, **style: Any) -> Line2D:
    return Line2D([], [], color=colour, linewidth=2.5, **style)


def get_sign_colours(weight: np.ndarray, is_signed: np.ndarray) -> np.ndarray:
    colour_indices = np.where(is_signed | (weight == 0), np.sign(weight).astype(int) + 1, 3)
    return to_rgba_array([NEGATIVE, MUTED, POSITIVE, UNSIGNED])[colour_indices]
