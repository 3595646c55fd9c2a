"""Notes on the families that were inferred, and on how to declare others."""

import re
import shlex

from jaxpl.data.array_types import FeatureMask, Names
from jaxpl.data.family_selection import ORDER_ADVICE
from jaxpl.data.level_codes import LevelLabels
from jaxpl.data.messages import format_column_option
from jaxpl.data.raw_layer import RawLayer
from jaxpl.data.text_levels import find_labels_beside_binary_pair
from jaxpl.errors import format_names
from jaxpl.families import Ordinal
from jaxpl.families.nodes import Nodes
from jaxpl.parallel import map_rows

MAX_LISTED_LEVEL_SETS = 8
MAX_RATING_RANGE = 10  # the widest range of integers that suggests a rating or a code


def describe_levels(names: Names, is_inferred: FeatureMask, nodes: Nodes, labels: LevelLabels) -> list[str]:
    """Return notes that list the inferred ordinal and categorical features with their levels."""
    notes = []
    ordinal = {name: labels[name] for name in names[is_inferred & (nodes.family == Ordinal.name)]}
    categorical = {name: sorted(labels[name]) for name in names[is_inferred & nodes.is_block]}
    if ordinal:
        notes.append(f"Taken as ordinal: {_format_level_sets(ordinal, ' < ')}.")
    if categorical:
        notes.append(
            f"Taken as categorical: {_format_level_sets(categorical, ' | ')}. "
            f"If a column's levels have an order, {ORDER_ADVICE}."
        )
    extra_labels = {name: extra for name in categorical if (extra := find_labels_beside_binary_pair(labels[name]))}
    if extra_labels:
        distinct = sorted(set().union(*extra_labels.values()))[:MAX_LISTED_LEVEL_SETS]
        notes.append(
            f"Not binary, because of further labels beside two opposite ones: "
            f"{_format_level_sets(extra_labels, ' | ')}. If those mean 'missing', leave the cells empty (NaN) or pass "
            f"{' '.join(map(_format_missing_flag, distinct))}."
        )
    if nodes.has_blocks:
        notes.append("An edge with a categorical end has no sign: its weight is a size, and `signed` is False.")
    return notes


def describe_small_integers(raw: RawLayer, is_inferred_continuous: FeatureMask) -> list[str]:
    """Return a note on the continuous features that could be ratings or codes."""
    low, high, _ = raw.extents
    is_listed = is_inferred_continuous & (high - low <= MAX_RATING_RANGE) & (high - low >= 2)
    is_listed &= (low % 1 == 0) & (high % 1 == 0)
    is_listed[is_listed] = ~map_rows(lambda rows: (rows % 1 > 0).any(axis=1), raw.pilot[is_listed])
    if not is_listed.any():
        return []
    names = raw.columns.names[is_listed]
    return [
        f"Taken as continuous, though they have only a few whole values: {format_names(names)}. If they are ratings, "
        f"pass family='ordinal', or by column as in {format_column_option('family', names[0], 'ordinal')}. "
        "Codes without an order are 'categorical'."
    ]


def _format_missing_flag(label: str) -> str:
    """Return the flag, in double quotes where those are safe: they keep an apostrophe readable."""
    return "--missing-values=" + (f'"{label}"' if re.fullmatch(r"[\w ',/-]+", label) else shlex.quote(label))


def _format_level_sets(labels: LevelLabels, separator: str) -> str:
    """Return the columns with their levels. Columns with the same levels are listed together."""
    names_by_levels: dict[str, list[str]] = {}
    for name, levels in labels.items():
        names_by_levels.setdefault(separator.join(levels), []).append(name)
    groups = list(names_by_levels.items())
    listed = "; ".join(f"{format_names(names)} ({levels})" for levels, names in groups[:MAX_LISTED_LEVEL_SETS])
    remaining = [name for _, names in groups[MAX_LISTED_LEVEL_SETS:] for name in names]
    return listed + (f"; and {format_names(remaining)}, whose levels are in `nodes`" if remaining else "")
