"""SPSS and Stata files, with their value labels and declared missing codes."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxpl.errors import InputError, format_names
from jaxpl.families.discrete import MAX_LEVELS
from jaxpl.io.conventions import EXTREME_MISSING_CODES, MISSING_TOKENS, SCALE_MISSING_CODES
from jaxpl.io.extras import import_reader
from jaxpl.io.missing_values import flag_codes
from jaxpl.io.raw_table import RawTable, require_table_memory
from jaxpl.io.read_options import ReadOptions
from jaxpl.io.typed_table import convert_frame

READER_NAMES = {".sav": "read_sav", ".zsav": "read_sav", ".dta": "read_dta"}
BYTES_PER_CELL = 48  # pyreadstat builds lists of Python floats first
# As a value label, "-" or "--" is a level of a scale.
_MISSING_LABELS = frozenset(token for token in MISSING_TOKENS if any(map(str.isalpha, token)))
_COMMON_MISSING_CODES = EXTREME_MISSING_CODES | SCALE_MISSING_CODES


def read_labelled_table(path: Path, options: ReadOptions) -> RawTable:
    """Read a file, with declared missing codes blank, and each column whose values all have labels as a category."""
    frame, metadata = _read_file(path)
    names = list(frame.columns)
    is_selected = options.select_columns(names)
    declared_names = [name for name in names if name in metadata.missing_ranges]
    notes = [f"Applied the missing codes declared for {format_names(declared_names)}."] if declared_names else []
    columns = {name: _convert_to_integers(column) for name, column in frame.items()}
    unlabelled: dict[str, list[str]] = {}
    for name, labels in metadata.variable_value_labels.items():
        if frame[name].dtype.kind not in "iuf":
            columns[name] = frame[name].replace(labels)
            continue
        missing_codes = options.get_missing_values(name, names)
        values, levels = _remove_missing(frame[name], labels, metadata.missing_ranges.get(name, []), missing_codes)
        family = options.get_family(name, names)
        category = _apply_labels(values, levels, metadata.variable_measure.get(name), family)
        columns[name] = _convert_to_integers(values) if category is None else category
        if category is None and family != "gaussian" and is_selected[names.index(name)]:
            unlabelled[name] = [f"{code:g} = {levels[code]}" for code in sorted(levels.keys() & set(values))]
    if examples := [f"{name!r} ({format_names(labels, 8)})" for name, labels in unlabelled.items() if labels]:
        notes.append(
            f"Kept the codes of {len(examples):,} columns whose labels form no complete scale: "
            f"{'; '.join(examples[:3])}. If a code means missing, list it in --missing-values (missing_values=)."
        )
    table = convert_frame(path, pd.DataFrame(columns), options)
    for index, (name, column) in enumerate(columns.items()):
        if isinstance(column.dtype, pd.CategoricalDtype):  # a label is text, even if it looks like a number
            table.numbers[:, index] = np.nan
            table.is_text[:, index] = column.notna()
            table.categories[name] = column.dtype
    table.features_in_rows = False
    table.notes += notes
    return table


def _read_file(path: Path) -> tuple[pd.DataFrame, Any]:
    """Return the codes, with NaN for declared missing ones, and the metadata that declares them."""
    pyreadstat = import_reader("pyreadstat", "survey", path)
    read = getattr(pyreadstat, READER_NAMES[path.suffix.lower()])
    try:
        _, metadata = read(path, metadataonly=True, user_missing=True)
        require_table_memory(path, (metadata.number_rows or 1, metadata.number_columns), BYTES_PER_CELL)
        frame, _ = read(path)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from error
    if frame.empty:
        raise InputError(f"{path} holds no data: it needs at least one row")
    return frame.infer_objects(), metadata  # integers beside missing values arrive as objects


def _convert_to_integers(column: pd.Series) -> pd.Series:
    """SPSS stores every number as a float, and the id 17 must not read "17.0"."""
    is_integral = column.dtype.kind == "f" and ((column % 1 == 0) & (column.abs() < 2**53) | column.isna()).all()
    return column.astype("Int64") if is_integral else column


def _remove_missing(
    column: pd.Series, labels: Mapping[Any, str], declared_ranges: list[dict[str, float]], missing_codes: list[str]
) -> tuple[pd.Series, dict[float, str]]:
    """Return the values and the label of each code, less what is missing by its code or by its label."""
    levels = {float(code): label.strip() for code, label in labels.items() if not isinstance(code, str)}  # not .a to .z
    missing_labels = _MISSING_LABELS.union(missing_codes)
    missing = {
        code
        for code, label in levels.items()
        if label in missing_labels
        or flag_codes(np.array(code), missing_codes)
        or any(bounds["lo"] <= code <= bounds["hi"] for bounds in declared_ranges)
    }
    values = column.astype(float)
    values = values.mask(values.isin(missing) | flag_codes(values.to_numpy(), missing_codes))
    return values, {code: label for code, label in levels.items() if code not in missing}


def _apply_labels(
    values: pd.Series, levels: dict[float, str], measure: str | None, family: str | None
) -> pd.Series | None:
    """Return `values` as a category with its levels in the order of their codes, or None if they must stay numbers."""
    codes = sorted(levels)
    observed = set(values.dropna())
    has_many_levels = len(codes) > MAX_LEVELS
    if not observed or not observed <= levels.keys() or family == "gaussian":
        return None
    if has_many_levels and measure in ("ordinal", "scale"):
        return None
    # Two levels without an order are coded by their meaning, so that 1 = yes and 2 = no does not flip signs.
    is_scale = measure != "nominal" and len(codes) > 2 and not has_many_levels and family != "categorical"
    is_ordered = family == "ordinal" or measure == "ordinal" or codes == [0, 1] or is_scale
    if is_ordered and family != "categorical":
        codes = _remove_detached_codes(codes)
        if not observed <= set(codes):  # undeclared, as 8 = don't know: the checks on numbers apply
            return None
    counts = Counter(levels.values())
    labels = [
        levels[code] if levels[code] and counts[levels[code]] == 1 else f"{levels[code]} ({code:g})".lstrip()
        for code in codes
    ]
    return pd.Series(pd.Categorical.from_codes(pd.Index(codes).get_indexer(values), labels, is_ordered))


def _remove_detached_codes(codes: list[float]) -> list[float]:
    """Return the sorted `codes`, less common missing codes not adjacent to the scale, or below an asymmetric one."""
    widest_step = np.diff([code for code in codes if code not in _COMMON_MISSING_CODES]).max(initial=1)
    runs = np.split(np.array(codes), 1 + np.flatnonzero(np.diff(codes) > widest_step))
    scale = [code for run in runs if not _COMMON_MISSING_CODES.issuperset(run) for code in run.tolist()] or codes
    return (
        scale if -scale[0] >= scale[-1] else [code for code in scale if code >= 0 or code not in _COMMON_MISSING_CODES]
    )
