"""Writes output directories through a staging directory, replacing only unchanged files of an earlier result."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from jaxpl.errors import InputError, format_names

RUN_FILE_NAME = "run.json"
CHECKPOINT_DIRECTORY_NAME = ".jaxpl-checkpoint"
STAGING_PREFIX = ".jaxpl-staging-"
_FILE_BROWSER_NAMES = (".DS_Store", "Thumbs.db", "desktop.ini")
_NEW_DIRECTORY_ADVICE = "choose a new or empty directory"

type Writer = Callable[[Path], object]
type RunJson = dict[str, Any]  # the content of a run.json


def list_replaceable_files(directory: Path, kind: str | None, input_paths: Iterable[str] = ()) -> set[str]:
    """Return the files that a result of `kind` would replace. Raise InputError if saving it could lose data."""
    _require_writable_directory(directory)
    if not directory.exists():
        return set()
    names = {entry.name for entry in directory.iterdir()}.difference(_FILE_BROWSER_NAMES)
    names = {name for name in names if not name.startswith((CHECKPOINT_DIRECTORY_NAME, STAGING_PREFIX))}
    for path in filter(os.path.isfile, input_paths):
        if any((directory / name).exists() and (directory / name).samefile(path) for name in names):
            raise InputError(f"{directory} holds the input {path}: {_NEW_DIRECTORY_ADVICE} for the results")
    # A save that was killed between two of its files has left their checksums in its staging directory.
    run_paths = (directory / RUN_FILE_NAME, *directory.glob(f"{STAGING_PREFIX}*/{RUN_FILE_NAME}"))
    runs = [run for path in run_paths if (run := _read_run(path))]
    if unknown := sorted(names - {name for run in runs for name in (RUN_FILE_NAME, *run["files"])}):
        raise InputError(
            f"{directory} holds files that jaxpl did not write ({format_names(unknown)}): {_NEW_DIRECTORY_ADVICE}"
        )
    if names and kind not in (None, runs[0]["kind"]):
        raise InputError(
            f"{directory} holds a {runs[0]['kind']} result, which a {kind} result does not replace: "
            f"{_NEW_DIRECTORY_ADVICE}"
        )
    if not all(isinstance(run["files"], dict) for run in runs):
        raise InputError(
            f"{directory} holds a result without checksums, so edits to its files cannot be detected: "
            f"delete it, or {_NEW_DIRECTORY_ADVICE}"
        )
    if changed := sorted(names.difference(*(_find_unchanged_files(directory, run, names) for run in runs))):
        advice = _NEW_DIRECTORY_ADVICE if RUN_FILE_NAME in changed else f"move that, or {_NEW_DIRECTORY_ADVICE}"
        raise InputError(
            f"{directory} holds work that changed after jaxpl wrote it ({format_names(changed)}): {advice}"
        )
    return names


def write_output_directory(directory: Path, run: RunJson, writers: Mapping[str, Writer]) -> None:
    """Stage every file, then move them into `directory`. `run` becomes run.json, with the files' checksums."""
    is_new = not directory.exists()
    if is_new:
        _require_writable_directory(directory)
        directory.mkdir(parents=True, exist_ok=True)
    try:
        with _create_staging_directory(directory) as staging:
            for name, write_file in writers.items():
                with attach_path_to_errors(directory / name):
                    write_file(staging / name)
            checksums = {name: _compute_file_checksum(staging / name) for name in sorted(writers)}
            checksums[RUN_FILE_NAME] = _compute_run_checksum(run)
            previous_names = list_replaceable_files(directory, run["kind"])
            with attach_path_to_errors(directory / RUN_FILE_NAME):
                text = json.dumps(run | {"files": checksums}, indent=2, allow_nan=False)
                (staging / RUN_FILE_NAME).write_text(text + "\n", encoding="utf-8")
            for name in previous_names.difference(checksums):
                (directory / name).unlink()
            for name in checksums:
                with attach_path_to_errors(directory / name):
                    os.replace(staging / name, directory / name)
    finally:
        if is_new and not any(directory.iterdir()):
            directory.rmdir()


def require_recorded_checksum(directory: Path, run: RunJson, name: str) -> None:
    """Raise InputError if `run` records checksums, and the file `name` has a different one."""
    if isinstance(run["files"], dict) and _compute_file_checksum(directory / name) != run["files"][name]:
        raise InputError(
            f"{directory} is not a whole jaxpl result: the checksum of {name} differs from the one in "
            f"{RUN_FILE_NAME}, so a save was interrupted or the file is damaged. Save the result again"
        )


@contextmanager
def attach_path_to_errors(path: Path) -> Iterator[None]:
    """Set `path` as the file name of any OSError. The error from a full disk has none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def _require_writable_directory(directory: Path) -> None:
    """Raise InputError unless `directory` is a writable directory or can be created."""
    if not directory.exists():
        parent = next(parent for parent in directory.absolute().parents if parent.exists())
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise InputError(f"cannot create the directory {directory}: {parent} is not a writable directory")
    elif not directory.is_dir():
        raise InputError(f"{directory} is a file: give a directory for the results")
    elif not os.access(directory, os.W_OK):
        raise InputError(f"{directory} is not writable: {_NEW_DIRECTORY_ADVICE}")


@contextmanager
def _create_staging_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary subdirectory. Under the lock, any other one is from an interrupted save, and is deleted.

    It is kept if an exception leaves its run.json unmoved, because those checksums let the next save proceed.
    """
    with ExitStack() as stack:
        stale_directories = list(directory.glob(f"{STAGING_PREFIX}*")) if _acquire_lock(directory, stack) else []
        with attach_path_to_errors(directory):
            staging = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=directory))
        try:
            yield staging
        finally:
            if _read_run(staging / RUN_FILE_NAME) is None:
                shutil.rmtree(staging)
        for path in stale_directories:
            shutil.rmtree(path, ignore_errors=True)


def _acquire_lock(directory: Path, stack: ExitStack) -> bool:
    """Lock `directory` until `stack` closes or the process ends. Return False if the system has no such locks."""
    try:
        import fcntl

        descriptor = os.open(directory, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(f"another run is saving its result in {directory}: {_NEW_DIRECTORY_ADVICE}") from None
    except (ImportError, OSError):
        return False
    return True


def _read_run(path: Path) -> RunJson | None:
    """Return the content of `path`, or None unless it is a run.json that jaxpl wrote."""
    try:
        run = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None
    match run:
        case {"kind": str(), "versions": {"jaxpl": _}, "files": list() | dict()}:
            return dict(run)
    return None


def _find_unchanged_files(directory: Path, run: RunJson, names: set[str]) -> set[str]:
    """Return those of `names` whose checksum is the one that `run` records."""
    names = {name for name in names if (directory / name).is_file()}
    checksums = {name: _compute_file_checksum(directory / name) for name in names - {RUN_FILE_NAME}}
    checksums[RUN_FILE_NAME] = _compute_run_checksum(_read_run(directory / RUN_FILE_NAME) or {})
    return {name for name in names if checksums[name] == run["files"].get(name)}


def _compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _compute_run_checksum(run: RunJson) -> str:
    """Return the checksum of every entry of `run` except the checksums."""
    return hashlib.sha256(json.dumps({key: run[key] for key in run if key != "files"}).encode()).hexdigest()
