"""Chooses the reader of a single-cell file. Each leaves the matrix sparse or on disk."""

from pathlib import Path

from jaxpl.errors import InputError, format_names
from jaxpl.io.anndata_stores import open_zarr_group, read_anndata, read_mudata
from jaxpl.io.annotated import AnnotatedMatrix
from jaxpl.io.cell_ranger import find_matrices, read_cell_ranger_h5, read_matrix_market
from jaxpl.io.extras import import_reader

_HDF5_SUFFIXES = (".h5ad", ".h5mu", ".h5", ".hdf5")


def split_modality(path: Path) -> tuple[Path, str | None]:
    """Return the file and the modality of a path such as `cells.h5mu/rna`, or else `path` and None."""
    return (path.parent, path.name) if path.parent.suffix.lower() in (".h5mu", ".zarr") else (path, None)


def is_single_cell_file(path: Path) -> bool:
    """Return whether `path` names a single-cell file or directory."""
    name = split_modality(path)[0].name.lower()
    return name.endswith((*_HDF5_SUFFIXES, ".zarr", ".mtx", ".mtx.gz")) or bool(find_matrices(path))


def open_single_cell_file(path: Path, features_in_rows: bool | None) -> AnnotatedMatrix:
    """Open a file or directory for which `is_single_cell_file` holds."""
    path, modality = split_modality(path)
    if path.suffix.lower() == ".zarr":
        root = open_zarr_group(path)
    elif path.suffix.lower() in _HDF5_SUFFIXES:
        root = import_reader("h5py", "h5ad", path).File(path, "r")
    else:
        matrix_path, *others = find_matrices(path) if path.is_dir() else [path]
        if others:
            names = format_names(other.name for other in (matrix_path, *others))
            raise InputError(f"{path} holds several matrices ({names}): name one")
        return read_matrix_market(matrix_path, features_in_rows)
    if "mod" in root:
        return read_mudata(root, path, modality)
    if modality is not None:
        raise InputError(f"{path} holds no MuData, so it has no modality {modality!r}: give the path without it")
    return read_anndata(root, path) if "obs" in root else read_cell_ranger_h5(root, path)
