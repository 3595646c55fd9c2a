"""Infers whether a table's rows are samples or features."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from jaxpl.errors import InputError, format_names
from jaxpl.io.conventions import (
    FEATURE_NAME,
    SAMPLE_NAME,
    is_annotation_header,
    is_feature_header,
    is_id_header,
    is_sample_header,
    normalise_header,
)
from jaxpl.io.layout import Layout

# Scores of the names along one axis. A higher score is more typical of sample ids.
_KNOWN_SAMPLES_SCORE = 8  # TCGA-A1-A0SD, GSM475065, donor_3
_ID_SERIES_SCORE = 4  # S1, MB-0362
_CODES_SCORE = 2  # 17, A0FJ, heat_2
_SHORT_SERIES_SCORE = 1  # PHQ1, drug2
_NEUTRAL_SCORE = 0  # Maria, glucose
_GENE_SYMBOLS_SCORE = -4  # TP53, MYC; cell lines look the same
_KNOWN_FEATURES_SCORE = -6  # ENSG00000141510, gene1, Q20

# The orientation is ambiguous if the column names outscore the row labels by this margin.
_SAMPLE_HEADER_MARGIN = 3
_DEFAULT_MARGIN = 2

_MAX_SCORED_NAMES = 200
_MIN_MATCHING_FRACTION = 0.7  # allows a few annotations or controls
_SERIES_MEMBER = re.compile(r"(\D+)(\d+).*")
_REPLICATE = re.compile(r".*_\d")
_GENE_SYMBOL = re.compile(r"[A-Z][A-Za-z\d-]{1,14}(\|\d+)?")


def infer_orientation(layout: Layout) -> None:
    """Set `layout.features_in_rows` if the file alone determines it."""
    table = layout.table
    labels = layout.labels
    if layout.features_in_rows is not None:
        return
    if layout.label_column is None or labels is None:
        layout.features_in_rows = False
        return
    header = table.column_names[layout.label_column]
    excluded_columns = {layout.label_column, *layout.ignored_columns}
    data_columns = [column for column in range(len(table.column_names)) if column not in excluded_columns]
    names = [table.column_names[column] for column in data_columns]
    margin = _SAMPLE_HEADER_MARGIN if is_sample_header(header) else _DEFAULT_MARGIN
    if labels == names:
        layout.features_in_rows = False  # a correlation matrix is symmetric
    elif is_feature_header(header):
        layout.set_orientation(True, f"they are labelled {header!r}")
    elif _may_have_samples_in_columns(labels, names, margin):
        return
    elif is_id_header(header) or header == layout.options.id_column:
        layout.features_in_rows = False
    elif all(map(str.isdecimal, labels)):
        layout.set_orientation(False, "the rows are numbered")
    else:
        is_text_column = table.is_text.mean(axis=0)[data_columns] > 0.5
        traits = [names[index] for index in np.flatnonzero(is_text_column) if not is_annotation_header(names[index])]
        if traits and not is_text_column.all():
            layout.set_orientation(False, f"some columns hold text ({format_names(traits, 3)}) and others numbers")


def resolve_orientations(layers: list[Layout], side_tables: list[Layout]) -> None:
    """Orient each ambiguous table by the sample ids of the others. Raise InputError if a layer stays ambiguous."""
    layouts = layers + side_tables
    while ambiguous := [layout for layout in layouts if layout.features_in_rows is None]:
        if any(
            _orient_by_shared_ids(layout, other) for layout in ambiguous for other in layouts if other is not layout
        ):
            continue
        if any(ambiguous[0] is layer for layer in layers):
            raise _build_orientation_error(ambiguous[0])
        ambiguous[0].features_in_rows = False  # `features_in_rows` does not apply to side tables


def _may_have_samples_in_columns(labels: Sequence[str], names: Sequence[str], margin: int) -> bool:
    row_score = _score_names(_subsample_names(labels))
    column_score = _score_names([name for name in _subsample_names(names) if not is_annotation_header(name)])
    # Genes and cell lines have similar names, but a table has more genes.
    has_genes_in_rows = row_score == column_score == _GENE_SYMBOLS_SCORE and len(labels) > len(names)
    return column_score - row_score >= margin or has_genes_in_rows


def _subsample_names(names: Sequence[str]) -> Sequence[str]:
    return names[:: 1 + len(names) // _MAX_SCORED_NAMES]


def _score_names(names: Sequence[str]) -> int:
    """Return the score of the naming pattern that most of `names` follow."""
    if len(names) < 2:
        return _NEUTRAL_SCORE

    def compute_fraction(matches: Iterable[object]) -> float:
        return sum(map(bool, matches)) / len(names)

    def is_majority(matches: Iterable[object]) -> bool:
        return compute_fraction(matches) > _MIN_MATCHING_FRACTION

    if is_majority(map(SAMPLE_NAME.match, names)):
        return _KNOWN_SAMPLES_SCORE
    if is_majority(map(FEATURE_NAME.match, names)):
        return _KNOWN_FEATURES_SCORE
    numbered = [match for name in names if (match := _SERIES_MEMBER.fullmatch(name))]
    prefix_counts = dict(Counter(match[1] for match in numbered).most_common(3))  # as in ctrl_1, low_1, high_1
    series = [match for match in numbered if prefix_counts.get(match[1], 0) > 1]
    if is_majority(series):
        has_long_numbers = is_majority(len(match[2]) == len(series[0][2]) > 2 for match in series)
        has_id_prefix = normalise_header(next(iter(prefix_counts))) in ("s", "p")
        return _ID_SERIES_SCORE if has_long_numbers or has_id_prefix else _SHORT_SERIES_SCORE
    has_digit = [any(map(str.isdigit, name)) for name in names]
    are_fixed_width_codes = len(set(map(len, names))) == 1 and len(names[0]) > 3 and is_majority(has_digit)
    if are_fixed_width_codes or is_majority(map(str.isdecimal, names)) or is_majority(map(_REPLICATE.fullmatch, names)):
        return _CODES_SCORE
    # Gene symbols often contain a digit, unlike people's names, and often end in a letter, unlike codes.
    is_mixed = min(compute_fraction(has_digit), compute_fraction(name[-1:].isalpha() for name in names)) > 0.1
    return _GENE_SYMBOLS_SCORE if is_mixed and is_majority(map(_GENE_SYMBOL.fullmatch, names)) else _NEUTRAL_SCORE


def _orient_by_shared_ids(layout: Layout, other: Layout) -> bool:
    """Orient `layout` if exactly one of its axes shares ids with `other`, and return whether it does."""
    if other.features_in_rows is not None:
        other_ids = other.get_sample_ids(other.features_in_rows)
    else:
        other_ids = other.get_sample_ids(False) | other.get_sample_ids(True)
    rows_match = _have_large_overlap(layout.get_sample_ids(False), other_ids)
    columns_match = _have_large_overlap(layout.get_sample_ids(True), other_ids)
    if rows_match == columns_match:
        return False
    axis = "column" if columns_match else "row"
    layout.set_orientation(columns_match, f"the {axis} names match the ids in {other.table.path.name}")
    return True


def _have_large_overlap(ids: set[str], other_ids: set[str]) -> bool:
    # Layers may share a few gene names, but they share many samples.
    return len(ids & other_ids) >= max(2, min(len(ids), len(other_ids)) / 4)


def _build_orientation_error(layout: Layout) -> InputError:
    names = (name for column, name in enumerate(layout.table.column_names) if name and column != layout.label_column)
    return InputError(
        f"cannot infer the orientation of {layout.table.path}. Its rows are {format_names(layout.labels or (), 3)}; "
        f"its columns are {format_names(names, 3)}. Pass --features-in-rows (features_in_rows=True) if the rows "
        "are the nodes, or --samples-in-rows (features_in_rows=False) if the columns are"
    )
