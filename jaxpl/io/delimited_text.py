"""Decodes delimited text, and normalises its rows for `parse_rows`."""

import csv
import gzip
import re
from collections.abc import Iterator
from pathlib import Path

from jaxpl.errors import InputError
from jaxpl.io.raw_table import MAX_COLUMNS, MAX_ROWS, MAX_TEXT_BYTES, build_no_data_error
from jaxpl.io.read_options import ReadOptions
from jaxpl.io.rows import COMMENT_PREFIXES, Rows, join_cells

_SEPARATORS = "\t;,| "  # in order of precedence: commas between semicolons are decimal commas
_LIST_SEPARATORS = "\t;,"  # a name may contain a space
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}  # these characters are hard to type in a shell
_DETECTED_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")
_BINARY_SUFFIXES = ".xlsx, .parquet, .npy, .sav, .dta, .h5ad, .h5mu or .h5"
_QUOTED_CELL = re.compile(r'"[^"]*"')


def read_text_rows(path: Path, options: ReadOptions, notes: list[str]) -> tuple[Rows, str]:
    """Return the rows of a table of two or more columns, and its separator."""
    lines = _read_lines(path, options.encoding, notes)
    candidates = _SEPARATORS if options.separator is None else _parse_separator(options.separator)
    sample = _sample_lines(lines)
    if not sample:
        raise build_no_data_error(path)
    separator = _choose_separator(sample, candidates)
    if not any(separator in line for line in sample):
        expected = "commas, semicolons, tabs, bars or spaces" if options.separator is None else repr(separator)
        raise InputError(
            f"{path} has no separator common to its rows: it needs two or more columns, separated by {expected}. "
            "For another character, pass --separator (separator=)"
        )
    return _normalise_lines(path, lines, separator), separator


def read_list_rows(path: Path, encoding: str | None) -> Rows:
    """Return the rows of a list of names, without blank rows and comments. It may have only one column."""
    lines = _read_lines(path, encoding, [])
    content = [line for line in lines if not line.startswith(COMMENT_PREFIXES)]
    rows = _normalise_lines(path, lines, _choose_separator(content, _LIST_SEPARATORS))
    return rows.select(~rows.is_blank & ~rows.flag_prefixes(COMMENT_PREFIXES))


def _read_lines(path: Path, encoding: str | None, notes: list[str]) -> list[str]:
    text = _decode_text(path, _read_bytes(path), encoding, notes).removeprefix("\ufeff")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:  # pandas would end the cell there
        row_number = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, row {row_number:,} has a NUL character: the file is damaged, or needs --encoding")
    if len(text) > MAX_ROWS and text.count("\n") > MAX_ROWS:
        raise InputError(f"{path} is above the limit of {MAX_ROWS:,} rows: save a subset")
    return text.split("\n")


def _read_bytes(path: Path) -> bytearray:
    content = bytearray()
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        while chunk := file.read(2**24):
            content += chunk
            if len(content) > MAX_TEXT_BYTES:
                raise InputError(
                    f"{path} is above the limit of {MAX_TEXT_BYTES:,} bytes of text: save it as Parquet, .npy or .h5ad"
                )
    return content


def _decode_text(path: Path, content: bytearray, encoding: str | None, notes: list[str]) -> str:
    if encoding is None:
        import chardet

        encoding = chardet.detect(content, include_encodings=_DETECTED_ENCODINGS, max_bytes=MAX_TEXT_BYTES)["encoding"]
        if encoding is None:
            raise InputError(
                f"{path} is a binary file whose extension names no supported format. If it is compressed, unpack it. "
                f"Otherwise give it its format's extension, or convert it to one of {_BINARY_SUFFIXES}. "
                "If it is text, pass --encoding (encoding=)"
            )
        if encoding == "Windows-1252":  # almost any bytes are valid in it, so it may be wrong
            notes.append(f"Decoded the text as {encoding}: if names look wrong, pass --encoding (encoding=).")
    try:
        return content.decode(encoding)
    except LookupError:
        raise InputError(f"--encoding (encoding=) takes a name such as utf-8 or gbk, not {encoding!r}") from None
    except UnicodeDecodeError as error:
        lines = (error.object[: error.start].decode(encoding, "replace") + "?").splitlines()
        raise InputError(
            f"{path}, row {len(lines):,}: the last character of {lines[-1][-30:]!r} is not valid {encoding}: "
            "retype it, pass the file's --encoding (encoding=), or save the file as CSV UTF-8"
        ) from None


def _parse_separator(option: str) -> str:
    separator = _SEPARATOR_NAMES.get(option, option) if isinstance(option, str) else ""
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(
            f"--separator (separator=) takes 'tab', 'space' or one character other than a quote, not {option!r}"
        )
    return separator


def _sample_lines(lines: list[str]) -> list[str]:
    """Return up to 40 lines from the middle of the file, away from titles and footnotes, without quoted cells."""
    content = [line for line in lines if line and not line.isspace() and not line.startswith(COMMENT_PREFIXES)]
    middle = content[len(content) // 2 : -1][:40] or content[-1:]
    return [_QUOTED_CELL.sub("", line[:10_000]) for line in middle]


def _choose_separator(sample: list[str], candidates: str) -> str:
    """Return the candidate that the most lines contain. `csv.Sniffer` fails on ragged or space-aligned rows."""
    return max(candidates, key=lambda candidate: sum(candidate in line for line in sample))


def _normalise_lines(path: Path, lines: list[str], separator: str) -> Rows:
    """Return the records in `lines` as tab-separated rows. `csv.reader` resolves quotes and runs of spaces."""
    numbered_lines = enumerate(lines, start=1)

    def iterate_record_lines(first_line: str) -> Iterator[str]:
        yield first_line
        for _, line in numbered_lines:  # the reader asks for these only inside a quoted cell
            yield f"\n{line}"
        raise csv.Error

    normalised = {}
    for row_number, line in numbered_lines:
        if len(line) >= MAX_COLUMNS and _count_cells(line, separator) > MAX_COLUMNS:
            raise InputError(f"{path}, row {row_number} is above the limit of {MAX_COLUMNS:,} columns: save a subset")
        if separator != " " and ('"' not in line or line.startswith(COMMENT_PREFIXES)):
            normalised[row_number] = line if separator == "\t" else line.replace("\t", " ").replace(separator, "\t")
            continue
        record_lines = iterate_record_lines(line.strip() if separator == " " else line)
        try:
            normalised[row_number] = join_cells(
                next(csv.reader(record_lines, delimiter=separator, skipinitialspace=True))
            )
        except csv.Error:
            raise InputError(
                f'{path}, row {row_number}: a quote (") is never closed, or a cell has more than '
                f"{csv.field_size_limit():,} characters: close or remove the quote"
            ) from None
    return Rows.from_lines(normalised)


def _count_cells(line: str, separator: str) -> int:
    """Return the number of cells, for the check against MAX_COLUMNS. A run of spaces is one separator."""
    return len(line.split(maxsplit=MAX_COLUMNS)) if separator == " " else line.count(separator) + 1
