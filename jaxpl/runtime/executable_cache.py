"""Executables on disk, shared between processes. Loading one runs its code, so only the user's own are read."""

import hashlib
import os
import pickle
import platform
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path

import jax
import jaxlib.version
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled
from platformdirs import user_cache_path

import jaxpl
from jaxpl.parallel import count_cores

DISABLE_VARIABLE, DIRECTORY_VARIABLE = "JAXPL_NO_CACHE", "JAXPL_CACHE_DIR"
MAX_BYTES = 256e6
SETTINGS = re.compile("precision|optimiz|fitting|x64|promotion|default_device|shardy|jit")  # that shape compiled code
# Taken on import, so that it describes the code that runs even if the files change later.
SOURCE = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(jaxpl.__file__).parent.rglob("*.py"))))).hexdigest()


def load_executable(description: str, devices: Sequence[jax.Device]) -> Compiled | None:
    """Return the cached executable, or None if it is missing, damaged or writable by others."""
    with suppress(Exception), _open_private_directory() as directory:
        name = _get_file_name(description, devices)
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory), "rb") as file:
            _require_private(file.fileno())
            checksum, content = file.read(hashlib.sha256().digest_size), file.read()
            if checksum == _compute_checksum(name, content):
                with suppress(OSError):
                    os.utime(file.fileno())  # those unused for longest go first
                code, inputs, outputs = pickle.loads(content)
                return deserialize_and_load(code, inputs, outputs, devices[0].client, devices)
    return None


def save_executable(description: str, devices: Sequence[jax.Device], executable: Compiled) -> None:
    """Cache `executable` if possible, and evict the least recently used beyond MAX_BYTES."""
    with suppress(Exception), _open_private_directory() as directory:
        name, content = _get_file_name(description, devices), pickle.dumps(serialize(executable))
        _evict_oldest(directory, len(content))
        partial = f"{os.urandom(8).hex()}.partial"
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory), "wb") as file:
            file.write(_compute_checksum(name, content) + content)
        os.replace(partial, name, src_dir_fd=directory, dst_dir_fd=directory)


def describe_status() -> str:
    """Return where executables are cached, or why they are not."""
    try:
        with _open_private_directory():
            return f"kept in {get_directory()}"
    except (OSError, RuntimeError, AttributeError) as error:  # no directory, no home, or no file owners as on Windows
        return f"not kept: {error}"


def get_directory() -> Path:
    home = os.environ.get(DIRECTORY_VARIABLE) or user_cache_path("jaxpl")
    return Path(home) / "programs"


@contextmanager
def _open_private_directory() -> Iterator[int]:
    """Yield a descriptor of the cache directory, so that it cannot be replaced after it was checked."""
    if os.environ.get(DISABLE_VARIABLE, "0") not in ("", "0"):
        raise PermissionError(f"{DISABLE_VARIABLE} is set")
    directory = get_directory()
    for level in (directory.parent, directory):
        level.mkdir(mode=0o700, parents=True, exist_ok=True)
        _require_private(level)
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _require_private(descriptor)
        yield descriptor
    finally:
        os.close(descriptor)


def _require_private(path: Path | int) -> None:
    found = os.stat(path)
    if found.st_uid != os.getuid() or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"others can write to {path}")


def _evict_oldest(directory: int, needed: int) -> None:
    with os.scandir(directory) as entries:
        files = {entry.name: entry.stat() for entry in entries if entry.name.endswith((".program", ".partial"))}
    for name in sorted(files, key=lambda name: -files[name].st_mtime):
        needed += files[name].st_size
        if needed > MAX_BYTES:
            with suppress(FileNotFoundError):  # another process was faster
                os.unlink(name, dir_fd=directory)


def _compute_checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _get_file_name(description: str, devices: Sequence[jax.Device]) -> str:
    key = [
        description,
        _describe_installation(),
        [(device.id, device.device_kind, device.client.platform_version) for device in devices],
        sorted((name, str(value)) for name, value in jax.config.values.items() if SETTINGS.search(name)),
        [os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")],
    ]
    return f"{hashlib.sha256(repr(key).encode()).hexdigest()[:40]}.program"


@cache
def _describe_installation() -> list[object]:
    versions = [jax.__version__, jaxlib.version.__version__, version("optax"), platform.python_version()]
    return [jaxpl.__version__, SOURCE, *versions, platform.machine(), describe_processor(), count_cores()]


def describe_processor() -> list[str]:
    """Return the CPU's model and instruction sets, or else the host name: a cluster shares home directories."""
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        named = ("model name", "flags", "Features", "CPU part")
        if described := [line for line in takewhile(str.strip, lines) if line.startswith(named)]:
            return described
    return [platform.node()]
