"""Store the completed batches of a long run, so that it can be resumed."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from zipfile import ZipFile

import jax
import numpy as np
import pandas as pd
from scipy import sparse

import jaxpl
from jaxpl.data.matrix import Matrix
from jaxpl.errors import InputError
from jaxpl.fitting.context import FitContext
from jaxpl.io.output import CHECKPOINT_DIRECTORY_NAME, attach_path_to_errors, list_replaceable_files
from jaxpl.records.archive import read_archive, write_archive

UNHASHED_FIELDS = ("device_context", "progress", "design")  # of a FitContext; the dataset determines the design


class Checkpoint:
    """Stores completed work under `directory`, or nothing if that is None.

    Raises InputError, before any work, if `directory` has a checkpoint of other data or options, or cannot take a
    result of this `kind`.
    """

    def __init__(
        self, directory: str | os.PathLike[str] | None, context: FitContext, arguments: Mapping[str, object], kind: str
    ) -> None:
        # With several hosts, all must take the same steps, and may not see the same files.
        self.directory = (
            None if directory is None or jax.process_count() > 1 else Path(directory) / CHECKPOINT_DIRECTORY_NAME
        )
        if self.directory is None:
            return
        list_replaceable_files(self.directory.parent, kind)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.fingerprint = compute_fingerprint(context, arguments)
        if any(not path.name.startswith(self.fingerprint) for path in self.directory.glob("*.npz")):
            raise InputError(
                f"{self.directory.parent} holds an unfinished run on other data or options: "
                f"repeat that run to finish it, choose another directory, or delete {self.directory}"
            )

    def load_or_compute[Value](self, name: str, compute: Callable[[], Value]) -> Value:
        """Return the value stored as `name`, or call `compute` and store its value."""
        if self.directory is None:
            return compute()
        path = self.directory / f"{self.fingerprint}-{name}.npz"
        with suppress(Exception), ZipFile(path) as archive:  # a missing or corrupt batch is recomputed
            if archive.testzip() is None:
                return read_archive(path)
        result = compute()
        with attach_path_to_errors(path):
            write_archive(temporary_path := path.with_suffix(".partial"), result)
            os.replace(temporary_path, path)
        return result

    def clear(self) -> None:
        if self.directory is not None:
            shutil.rmtree(self.directory)


def compute_fingerprint(context: FitContext, arguments: Mapping[str, object]) -> str:
    """Return a hash of `arguments` and of all fields of `context`, except those that cannot change the result."""
    problem = {
        field.name: getattr(context, field.name) for field in fields(context) if field.name not in UNHASHED_FIELDS
    }
    problem["options"] = replace(context.options, progress=None, memory=None)
    digest = hashlib.sha256()
    for fragment in _serialise([jaxpl.__version__, problem, arguments]):
        digest.update(fragment.encode() + b"\0" if isinstance(fragment, str) else fragment.data)
    return digest.hexdigest()[:32]


def _serialise(value: object) -> Iterator[str | np.ndarray]:
    """Yield the whole content of `value` as strings and byte arrays."""
    if isinstance(value, Matrix):  # its content may be on disk, so its layer holds a checksum
        yield repr(value.shape)
    elif is_dataclass(value):
        yield from _serialise({field.name: getattr(value, field.name) for field in fields(value) if field.compare})
    elif isinstance(value, Mapping):
        yield from _serialise(sorted(value.items(), key=lambda item: repr(item[0])))
    elif isinstance(value, Set):
        yield from _serialise(sorted(value, key=repr))
    elif isinstance(value, list | tuple):
        yield f"{len(value)} items"
        for item in value:
            yield from _serialise(item)
    elif isinstance(value, pd.DataFrame | pd.Series):
        yield from _serialise([*value.axes, value.to_numpy()])
    elif isinstance(value, sparse.sparray | sparse.spmatrix):
        rows = sparse.csr_array(value)
        yield from _serialise([rows.shape, rows.data, rows.indices, rows.indptr])
    elif isinstance(value, np.generic):
        yield repr(value.item())
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        yield f"{array.dtype} {array.shape}"
        yield repr(array.tolist()) if array.dtype.hasobject else array.ravel().view(np.uint8)
    else:
        yield repr(value)
