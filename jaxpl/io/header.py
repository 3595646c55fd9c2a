"""Locates the header and the data rows among a file's titles, comments and summary rows."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxpl.errors import InputError, format_names
from jaxpl.io.conventions import MISSING_TOKENS, SUMMARY_ROW, is_feature_header, is_sample_header
from jaxpl.io.raw_table import build_no_data_error, validate_shape
from jaxpl.io.rows import COMMENT_PREFIXES, Rows

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# A version, then the counts of features, of samples, and of the columns and rows that annotate them.
_GCT_PREAMBLE = re.compile(r"#1\.[23]\s+\d+\t\d+(?:\t\d+\t(\d+))?")
_QIIME_TYPES_PREFIX = "#q2:"
_MAX_SEARCHED_ROWS = 200
_MAX_SEARCHED_COLUMNS = 200


def find_table(path: Path, rows: Rows, skip_rows: Sequence[int], notes: list[str]) -> tuple[list[str], Rows]:
    """Return the column names and the data rows. Each row has a cell for every name, and only blank cells beyond."""
    if skip_rows:
        rows = _drop_skipped_rows(path, rows, skip_rows, notes)
    nonblank = rows.select(~rows.is_blank)
    gct = _GCT_PREAMBLE.match("\n".join("\t".join(cells) for cells in _list_leading_rows(nonblank, 2)))
    content = _drop_comments(nonblank.select(slice(2, None)) if gct else nonblank)
    if not content:
        raise build_no_data_error(path)
    content = content.select(slice(_find_header_index(content), None))
    notes += _describe_skipped_rows(rows, content)
    names = content.get_row(0)
    names[0] = names[0].removeprefix("# ")
    body = _drop_summary_row(content.select(slice(1, None)), names, notes)
    if gct and (annotation_labels := [cells[0] for cells in _list_leading_rows(body, int(gct[1] or 0))]):
        body = body.select(slice(len(annotation_labels), None))
        notes.append(f"Skipped the rows that describe the samples: {format_names(annotation_labels)}.")
    if _is_data_row(names, body):
        notes.append(
            f"Row {content.row_numbers[0]} holds numbers, not names: read it as data and numbered the columns."
        )
        names = list(map(str, range(len(names))))
        body = content.select(slice(len(body) + 1))
    validate_shape(path, (len(body), len(names)))
    names = _align_header(names, body)
    _reject_ragged_rows(path, names, body)
    return names, body


def _drop_skipped_rows(path: Path, rows: Rows, skip_rows: Sequence[int], notes: list[str]) -> Rows:
    if not 1 <= min(skip_rows) <= max(skip_rows) <= rows.row_numbers[-1]:
        raise InputError(f"--skip-rows (skip_rows=) takes row numbers from 1 to the last row of {path}")
    is_skipped = np.isin(rows.row_numbers, skip_rows)
    skipped = rows.select(is_skipped)
    previews = zip(skipped.row_numbers, skipped.get_columns([0])[:, 0], strict=True)
    notes.append(f"Skipped rows as asked: {format_names(f'{number}: {cell[:20]}' for number, cell in previews)}.")
    return rows.select(~is_skipped)


def _drop_comments(rows: Rows) -> Rows:
    """Drop rows with a comment prefix, except a header ('#OTU ID') or a data row ('#12') of the table's width."""
    rows = rows.select(~rows.flag_prefixes((_QIIME_TYPES_PREFIX,)))
    is_content = ~rows.flag_prefixes(COMMENT_PREFIXES)
    if not is_content.any():
        return rows.select(is_content)
    start = int(is_content.argmax())
    table_width = rows.widths[(start + len(rows)) // 2]

    def has_table_width(row: int) -> bool:
        return rows.widths[row] == table_width and any(rows.get_row(row)[1:])

    for row in (start + np.flatnonzero(~is_content[start:])).tolist():
        is_content[row] = has_table_width(row)
    if start and has_table_width(start - 1) and (corner := rows.get_row(start - 1, 1)[0]).startswith("#"):
        next_cells = rows.get_row(start, _MAX_SEARCHED_COLUMNS)
        is_only_header = _is_label_header(corner) and not _is_label_header(next_cells[0])
        is_content[start - 1] = _has_number(next_cells) or is_only_header
    return rows.select(is_content)


def _find_header_index(rows: Rows) -> int:
    """Return the index of the row with the most names above the first numeric row. Titles fill few cells."""
    cells = _list_leading_rows(rows, _MAX_SEARCHED_ROWS)
    filled_counts = [sum(map(bool, row_cells)) for row_cells in cells]
    typical_count = sorted(filled_counts)[3 * len(filled_counts) // 4]
    candidates = [
        row for row, count in enumerate(filled_counts) if count > typical_count / 2 and count >= min(2, typical_count)
    ]
    first_numeric_row = next(
        (row for row in candidates if filled_counts[row] >= min(3, typical_count) and _has_number(cells[row])), None
    )
    if first_numeric_row is None:
        return next((row for row in candidates if filled_counts[row] >= typical_count - 1), 0)

    def count_names(row: int) -> int:
        # A header may lack its corner cell, and a first sample may be all 'NA'.
        corner, *others = cells[row]
        has_corner = bool(corner) or filled_counts[row] == typical_count - 1
        return sum(cell not in MISSING_TOKENS for cell in others) + has_corner

    return max((row for row in candidates if row < first_numeric_row), key=count_names, default=first_numeric_row)


def _describe_skipped_rows(rows: Rows, content: Rows) -> list[str]:
    """Return notes on the `rows` that are not in `content`, whose first row is the header."""
    header_number = content.row_numbers[0]
    nonblank_numbers = rows.row_numbers[~rows.is_blank]
    blank_numbers = rows.row_numbers[rows.is_blank]
    notes = []
    if title_count := int((nonblank_numbers < header_number).sum()):
        notes.append(f"Skipped {_format_count(title_count, 'line')} of titles or comments above row {header_number}.")
    if comment_count := len(nonblank_numbers) - title_count - len(content):
        notes.append(f"Skipped {_format_count(comment_count, 'comment line')} below the header.")
    if blank_count := int(((header_number < blank_numbers) & (blank_numbers < nonblank_numbers[-1])).sum()):
        notes.append(f"Skipped {_format_count(blank_count, 'empty row')}.")
    return notes


def _drop_summary_row(body: Rows, names: list[str], notes: list[str]) -> Rows:
    """Drop a last row such as 'Total', unless it is also a column, as in a correlation matrix."""
    if body and SUMMARY_ROW.fullmatch(label := body.get_row(-1, 1)[0]) and label not in names:
        notes.append(f"Skipped row {body.row_numbers[-1]}, {label!r}, as a summary of the rows above it.")
        return body.select(slice(-1))
    return body


def _is_data_row(first_row: list[str], body: Rows) -> bool:
    """Return whether `first_row` is data and not a header. Names may be numeric: 0, 1, 2, or gene ids."""
    corner, *others = first_row[:_MAX_SEARCHED_COLUMNS]
    if not _has_number(others) or not all(cell in MISSING_TOKENS or _NUMBER.fullmatch(cell) for cell in others):
        return False
    if _is_label_header(corner) or (body and body.widths[0] == len(first_row) + 1):
        return False
    next_rows = _list_leading_rows(body, 20)
    if not corner and all(cells[0] for cells in next_rows):
        return False
    if len(set(others)) < len(others) or not all(map(str.isdigit, others)):
        return True
    if not _NUMBER.fullmatch(corner):
        return False
    is_range = [corner, *others] == list(map(str, range(len(others) + 1)))
    has_fractions = any(_NUMBER.fullmatch(cell) and not cell.isdigit() for cells in next_rows for cell in cells)
    return not (corner.isdigit() and len(others) >= 3 and (is_range or has_fractions))


def _align_header(names: list[str], body: Rows) -> list[str]:
    """Add the corner cell that R omits above its row names, and drop blank names from trailing separators."""
    is_one_short = np.bincount(body.widths).argmax() == len(names) + 1 and len(body) > 1
    if is_one_short and any(line.rpartition("\t")[2].strip() for line in body.lines):
        names = ["", *names]
    return names[: max(index + 1 for index, name in enumerate(names) if name)]


def _reject_ragged_rows(path: Path, names: list[str], body: Rows) -> None:
    for row in np.flatnonzero(body.widths != len(names)).tolist():
        width = int(body.widths[row])
        if width < len(names):
            raise InputError(
                f"{path}, row {body.row_numbers[row]}, column {names[width]!r}: the row ends after "
                f"{_format_count(width, 'cell')} but the header has {len(names):,}: complete the row or remove it"
            )
        for column, cell in enumerate(body.lines[row].split("\t")[len(names) :], start=len(names)):
            if cell.strip():
                raise InputError(
                    f"{path}, row {body.row_numbers[row]}, column {column + 1}: {cell[:60]!r} is beyond the header's "
                    f"{len(names):,} columns: name the column, remove the cell, or quote a cell that holds a separator"
                )


def _list_leading_rows(rows: Rows, row_count: int) -> list[list[str]]:
    return [rows.get_row(row, _MAX_SEARCHED_COLUMNS) for row in range(min(row_count, len(rows)))]


def _is_label_header(cell: str) -> bool:
    return is_sample_header(cell) or is_feature_header(cell)


def _has_number(cells: list[str]) -> bool:
    return any(map(_NUMBER.fullmatch, cells))


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
