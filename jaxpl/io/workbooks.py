"""Reads one sheet of an Excel or OpenDocument workbook into rows."""

import zipfile
from itertools import chain, tee
from pathlib import Path

from jaxpl.errors import InputError, format_names
from jaxpl.io.raw_table import MAX_WORKBOOK_BYTES, build_no_data_error, validate_shape
from jaxpl.io.read_options import ReadOptions
from jaxpl.io.rows import Rows, join_cells

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def is_workbook(path: Path) -> bool:
    """Return whether `path` has the extension of a workbook."""
    return path.suffix.lower() in _WORKBOOK_SUFFIXES


def read_sheet_rows(path: Path, options: ReadOptions, notes: list[str], min_columns: int = 2) -> Rows:
    """Return the rows of `options.sheet`, or else of the first sheet with `min_columns`, which skips a cover sheet."""
    from python_calamine import CalamineError, CalamineWorkbook

    _validate_unpacked_size(path)
    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        sheet_names = workbook.sheet_names
        requested_name = options.sheet if options.requires_sheet or options.sheet in sheet_names else None
        if requested_name is not None and requested_name not in sheet_names:
            raise InputError(
                f"{path} has no sheet {requested_name!r}: give --sheet (sheet=) one of {format_names(sheet_names, 20)}"
            )
        candidate_names = sheet_names if requested_name is None else [requested_name]
        sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in candidate_names)
        candidates, fallbacks = tee(sheet for sheet in sheets if sheet.height)
        selected = next(chain((sheet for sheet in candidates if sheet.width >= min_columns), fallbacks), None)
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook ({error}): save it again, or as CSV") from None
    if selected is None:
        raise build_no_data_error(path)
    validate_shape(path, (selected.height, selected.width))
    if requested_name is None and len(sheet_names) > 1:
        notes.append(f"Read sheet {selected.name!r} of {format_names(sheet_names)}; --sheet (sheet=) chooses another.")
    numbered_rows = enumerate(selected.to_python(skip_empty_area=False), start=1)
    return Rows.from_lines({number: join_cells(map(_format_cell, cells)) for number, cells in numbered_rows})


def _validate_unpacked_size(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path} unpacks to more than the limit of {MAX_WORKBOOK_BYTES:,} bytes: save it as CSV")


def _format_cell(cell: object) -> str:
    """Return the cell as a spreadsheet displays it. Excel stores every number as a float, the id 17 too."""
    if isinstance(cell, bool):
        return str(cell).upper()
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
