"""AnnData and MuData in HDF5 files and Zarr stores."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from jaxpl.errors import InputError, format_names
from jaxpl.io.annotated import AnnotatedMatrix, MultimodalMatrix
from jaxpl.io.extras import import_reader

_PICKLE_CODEC = re.compile(r"'(id|name)': '(numcodecs\.)?pickle'")


def open_zarr_group(path: Path) -> Any:
    """Open a Zarr store for reading. Raise InputError if decoding one of its arrays would unpickle."""
    root = import_reader("zarr", "h5ad", path).open_group(path, mode="r")
    for name, member in root.members(max_depth=None):
        if hasattr(member, "shape") and _PICKLE_CODEC.search(str(member.metadata.to_dict())):
            raise InputError(f"{path} stores {name!r} as a pickle, which is never loaded: write it as .h5ad")
    return root


def read_anndata(group: Any, path: Path) -> AnnotatedMatrix:
    """Read `obs` and `var` alone: `anndata.read_h5ad(backed="r")` would load every layer and embedding."""
    io = import_reader("anndata.io", "h5ad", path)

    def open_matrix(stored: Any) -> Any:
        return stored if stored is None or hasattr(stored, "shape") else io.sparse_dataset(stored)

    obs = io.read_elem(group["obs"])
    if not isinstance(obs, pd.DataFrame):
        raise InputError(f"{path} is in an early form of .h5ad: open it with anndata.read_h5ad, and write it again")
    raw = (
        AnnotatedMatrix(open_matrix(group["raw/X"]), obs, io.read_elem(group["raw/var"])) if "raw/X" in group else None
    )
    layer_group = group.get("layers", {})
    layers = {name: open_matrix(layer_group[name]) for name in layer_group.keys()}  # noqa: SIM118
    return AnnotatedMatrix(open_matrix(group.get("X")), obs, io.read_elem(group["var"]), layers, raw, file=group)


def read_mudata(root: Any, path: Path, modality: str | None) -> MultimodalMatrix:
    """Read the modalities in their saved order, or only `modality`."""
    io = import_reader("anndata.io", "h5ad", path)
    modalities = root["mod"]
    stored_names = sorted(modalities.keys())
    saved_order = [name for name in modalities.attrs.get("mod-order", ()) if name in stored_names]
    names = list(dict.fromkeys(saved_order + stored_names))
    if not names or (modality is not None and modality not in names):
        raise InputError(f"{path} has no modality {modality or 'at all'!r}; it has {format_names(names, 10) or 'none'}")
    mod = {name: read_anndata(modalities[name], path) for name in names if modality in (None, name)}
    varmap = io.read_elem(root["varmap"]) if "varmap" in root else {}
    return MultimodalMatrix(
        None, io.read_elem(root["obs"]), io.read_elem(root["var"]), mod=mod, varmap=varmap, file=root
    )
