"""Dispatches a file to a reader by its extension. No reader unpickles."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from scipy import sparse

from jaxpl.errors import InputError, format_names
from jaxpl.io.annotated import MultimodalMatrix, make_names_unique
from jaxpl.io.cells import parse_rows
from jaxpl.io.delimited_text import read_text_rows
from jaxpl.io.extras import import_reader
from jaxpl.io.missing_values import blank_missing_values
from jaxpl.io.raw_table import RawTable, require_table_memory
from jaxpl.io.read_options import ReadOptions
from jaxpl.io.single_cell_formats import is_single_cell_file, open_single_cell_file, split_modality
from jaxpl.io.sparse_storage import load_sparse_dataset
from jaxpl.io.typed_table import convert_frame
from jaxpl.io.value_labels import READER_NAMES, read_labelled_table
from jaxpl.io.workbooks import is_workbook, read_sheet_rows

_PARQUET_SUFFIXES = (".parquet", ".pq")
_FEATURES_IN_ROWS_SUFFIXES = (".gct", ".bed")
_UNSUPPORTED_FORMATS = {
    (".loom",): "a loom file: save it as .h5ad, by anndata.io.read_loom(file).write_h5ad('cells.h5ad')",
    (".feather", ".arrow"): "an Arrow file: save it by pandas.read_feather(file).to_parquet('data.parquet')",
    (".pkl", ".pickle"): "a pickle file, which is never loaded: save its table as Parquet or CSV",
    (".sas7bdat", ".xpt"): "a SAS file: save it as CSV, in SAS or by pandas.read_sas(file).to_csv('data.csv')",
    (".rds", ".rda", ".rdata"): "an R data file: load it in R, and save its table by write.csv(table, 'data.csv')",
    (".vcf",): "a VCF list of variants: save a table of genotypes, by plink --vcf FILE --recode A",
}


def open_table(path: Path, options: ReadOptions) -> RawTable:
    """Return the header and cells of a file in any supported format, with missing-value codes applied."""
    with translate_read_errors(path):
        table = _read_by_suffix(path, options)
    blank_missing_values(table, options)
    return table


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raise an InputError that names `path` if it does not exist, or if a library fails to read it."""
    if not split_modality(path)[0].exists() or (path.is_dir() and not is_single_cell_file(path)):
        problem = "is a directory without a matrix.mtx" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}: give a file's path")
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, ValueError, KeyError, OverflowError, RuntimeError, zlib.error, BadZipFile) as error:
        raise InputError(
            f"{path} cannot be read ({error}): check that it is complete and that its extension matches its format"
        ) from error


def reject_skip_rows(path: Path, options: ReadOptions) -> None:
    """Raise InputError if `skip_rows` is set for the binary file at `path`."""
    if options.skip_rows:
        raise InputError(f"--skip-rows (skip_rows=) is for text and workbooks, not {path}: leave it out")


def _read_by_suffix(path: Path, options: ReadOptions) -> RawTable:
    suffix = path.suffix.lower()
    uncompressed_suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    for suffixes, advice in _UNSUPPORTED_FORMATS.items():
        if uncompressed_suffix in suffixes:
            raise InputError(f"{path} is {advice}")
    if suffix in (*_PARQUET_SUFFIXES, ".npy", *READER_NAMES) or is_single_cell_file(path):
        reject_skip_rows(path, options)
    if suffix in _PARQUET_SUFFIXES:
        return _read_parquet(path, options)
    if suffix in READER_NAMES:
        return read_labelled_table(path, options)
    if suffix == ".npy":
        return _read_npy(path)
    if is_single_cell_file(path):
        return _read_dense_single_cell_table(path, options)
    notes: list[str] = []
    if is_workbook(path):
        return parse_rows(path, read_sheet_rows(path, options, notes), None, options, notes)
    rows, separator = read_text_rows(path, options, notes)
    table = parse_rows(path, rows, separator, options, notes)
    if uncompressed_suffix in _FEATURES_IN_ROWS_SUFFIXES:
        table.features_in_rows = True
    return table


def _read_npy(path: Path) -> RawTable:
    # A memory map reads only the header, and rejects an array of objects.
    mapped = np.lib.format.open_memmap(path, mode="r")
    require_table_memory(path, mapped.shape, 9)
    if mapped.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {mapped.dtype} values: save an array of real numbers")
    return RawTable.from_array(path, np.array(mapped, dtype=np.float64), list(map(str, range(mapped.shape[1]))), None)


def _read_dense_single_cell_table(path: Path, options: ReadOptions) -> RawTable:
    annotated = open_single_cell_file(path, options.features_in_rows)
    if isinstance(annotated, MultimodalMatrix):
        first_modality, *other_modalities = annotated.mod
        if other_modalities:
            raise InputError(
                f"{path} holds the modalities {format_names(annotated.mod, 10)}, and this reads one table: "
                f"name one, as in {path / first_modality}"
            )
        annotated = annotated.mod[first_modality]
    if (stored := annotated.X) is None:
        raise InputError(f"{path} has no X matrix: copy the layer to analyse into X")
    # The stored values, and the indices of sparse ones, are in memory together with the dense copy.
    is_sparse_on_disk = hasattr(stored, "to_memory")
    stored_bytes = 16 * stored.group["data"].size if is_sparse_on_disk else getattr(stored, "nbytes", 0)
    require_table_memory(path, stored.shape, 9 + stored_bytes / max(1, math.prod(stored.shape)))
    matrix = load_sparse_dataset(stored) if is_sparse_on_disk else stored
    numbers = matrix.astype(np.float64).toarray() if sparse.issparse(matrix) else np.asarray(matrix, np.float64)
    ids = None if isinstance(annotated.obs_names, pd.RangeIndex) else list(map(str, annotated.obs_names))
    names, notes = make_names_unique(annotated.var_names)
    table = RawTable.from_array(path, numbers, list(names), ids)
    table.notes += annotated.notes + notes
    table.is_oriented = annotated.is_oriented
    return table


def _read_parquet(path: Path, options: ReadOptions) -> RawTable:
    # The default metadata limits are too low for a million columns.
    limits = {"thrift_string_size_limit": 2**30, "thrift_container_size_limit": 2**26}
    with import_reader("pyarrow.parquet", "parquet", path).ParquetFile(path, **limits) as file:
        # Arrow, pandas and the table each hold a copy.
        require_table_memory(path, (file.metadata.num_rows, file.metadata.num_columns), 25)
        return convert_frame(path, file.read().to_pandas(), options)
