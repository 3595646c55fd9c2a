"""Imports the optional libraries that read binary formats."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from jaxpl.errors import InputError


def import_reader(module: str, extra: str, path: Path) -> ModuleType:
    """Return `module`, or raise InputError naming the `extra` that installs it."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f"{path} needs the {extra} reader: pip install 'jaxpl[{extra}]'") from None
