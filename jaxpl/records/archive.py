"""Nested arrays, tables and records in one .npz file, without pickles."""

import json
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxpl.data.covariates import Covariate
from jaxpl.data.features import Features, Layer
from jaxpl.families.nodes import Nodes
from jaxpl.records.annotations import AnnotatedFeatures
from jaxpl.records.estimate import Estimate
from jaxpl.solver.conditionals import Conditionals
from jaxpl.stats.factors import Factors

type Fields = dict[str, Any]  # of a record or a result, as an archive holds them

# The keys, and the records' field names, are part of the saved format. A class may be renamed; its key may not.
RECORDS: dict[str, Any] = {
    "Features": Features,
    "AnnotatedFeatures": AnnotatedFeatures,
    "Layer": Layer,
    "Covariate": Covariate,
    "Estimate": Estimate,
    "Conditionals": Conditionals,
    "Factors": Factors,
    "Nodes": Nodes,
}
RECORD_KEYS = {record: key for key, record in RECORDS.items()}


def write_archive(path: Path, content: object) -> None:
    """Write the arrays of `content`, and a JSON outline of everything else."""
    arrays: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
            return {"text": value.tolist()}
        if isinstance(value, np.ndarray):
            arrays[name := f"array{len(arrays)}"] = value
            return {"array": name}
        if isinstance(value, sparse.csr_array):
            return {
                "sparse": [encode(part) for part in (value.data, value.indices, value.indptr)],
                "shape": value.shape,
            }
        if isinstance(value, pd.DataFrame):
            return {"table": encode(dict(value.items()))}
        if isinstance(value, pd.Series) and value.dtype == "Int64":  # nullable integers
            return {"integers": value.to_numpy(object, na_value=None).tolist()}
        if isinstance(value, pd.Series):
            return encode(value.to_numpy())
        if type(value) in RECORD_KEYS:
            parts = {field.name: getattr(value, field.name) for field in fields(value)}
            return {"record": RECORD_KEYS[type(value)], "fields": encode(parts)}
        if isinstance(value, dict):
            return {"mapping": {name: encode(item) for name, item in value.items()}}
        return [encode(item) for item in value] if isinstance(value, list) else value

    outline = json.dumps(encode(content)).encode()
    with path.open("wb") as file:
        np.savez(file, outline=np.frombuffer(outline, np.uint8), **arrays)


def read_archive(path: Path, convert_fields: Callable[[str, Fields], Fields] = lambda key, fields: fields) -> Any:
    """Return the content of an archive. `convert_fields` takes each record's key and fields before it is built."""
    with np.load(path, allow_pickle=False) as arrays:

        def decode(value: Any) -> Any:
            match value:
                case {"text": items}:
                    return np.array(items, dtype=object)
                case {"integers": items}:
                    return pd.array(items, dtype="Int64")
                case {"array": name}:
                    return arrays[name]
                case {"sparse": parts, "shape": shape}:
                    matrix = sparse.csr_array(tuple(map(decode, parts)), shape=tuple(shape))
                    matrix.check_format()
                    return matrix
                case {"table": columns}:
                    return pd.DataFrame(decode(columns))
                case {"record": name, "fields": parts}:
                    return RECORDS[name](**convert_fields(name, decode(parts)))
                case {"mapping": items}:
                    return {name: decode(item) for name, item in items.items()}
                case list():
                    return [decode(item) for item in value]
            return value

        return decode(json.loads(arrays["outline"].tobytes()))
