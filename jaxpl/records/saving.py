"""A result's directory: tables and documents for people, and an archive for `load`."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd

from jaxpl.errors import InputError
from jaxpl.io.csv_output import write_csv
from jaxpl.io.output import RUN_FILE_NAME, Writer, require_recorded_checksum, write_output_directory
from jaxpl.records.archive import Fields, write_archive
from jaxpl.records.migrations import read_migrated
from jaxpl.records.run import FORMAT_VERSION, RunMetadata
from jaxpl.runtime.devices import is_primary_process

ARCHIVE_FILE_NAME = "model.npz"


def write_result(
    directory: Path,
    metadata: RunMetadata,
    tables: Mapping[str, pd.DataFrame],
    documents: Mapping[str, str],
    content: Fields,
) -> None:
    """Write `tables` as CSV files by stem, `documents` by file name, and `content` as the archive."""
    if not is_primary_process():  # every process has the same result
        return
    writers: dict[str, Writer] = {f"{stem}.csv": partial(write_csv, table=table) for stem, table in tables.items()}
    writers |= {name: partial(Path.write_text, data=text, encoding="utf-8") for name, text in documents.items()}
    writers[ARCHIVE_FILE_NAME] = partial(write_archive, content=content)
    write_output_directory(directory, metadata.to_dict(), writers)


def read_result(directory: Path) -> tuple[RunMetadata, Fields]:
    """Return the metadata and the archive's content, in the current format. The tables are not read."""
    try:
        run = json.loads((directory / RUN_FILE_NAME).read_text(encoding="utf-8"))
        if run["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{directory} has format version {run['format_version']}, and this jaxpl reads up to "
                f"{FORMAT_VERSION}: upgrade jaxpl"
            )
        require_recorded_checksum(directory, run, ARCHIVE_FILE_NAME)
        run, content = read_migrated(run, directory / ARCHIVE_FILE_NAME)
        return RunMetadata.from_dict(run), content
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(
            f"{directory} is not a whole jaxpl result, which has {RUN_FILE_NAME} and {ARCHIVE_FILE_NAME}: {error}"
        ) from None
