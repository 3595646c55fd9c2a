"""Parses the text of flags into the values of the Python options."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from jaxpl.errors import InputError, format_names
from jaxpl.io.layers import FilePath
from jaxpl.io.raw_table import MAX_ROWS

type OptionKey = str | tuple[str, ...]  # a name, or the two layers of an edge class

_COLUMN_KEY = re.compile(r"(?:^|,)([^,=]*[^,=<>!])=")  # does not match a code such as <=LOD


def is_file(text: str) -> bool:
    """Return whether a flag's value, which may be a long list, is the path of a file."""
    return os.path.isfile(os.path.expanduser(text))


def split_items(values: Iterable[str] | None) -> list[str]:
    """Return the comma-separated items of a repeated flag. The path of a file is not split."""
    return [item for value in values or () for item in ([value] if is_file(value) else value.split(","))]


def split_layer_argument(argument: str) -> tuple[str, str]:
    """Return the layer name and the path from `NAME=FILE`, or from `FILE`, whose stem is the name."""
    name, _, path = ("", "", argument) if Path(argument).exists() or "=" not in argument else argument.partition("=")
    return name or Path(Path(path).name.removesuffix(".gz")).stem, path


def parse_value[Value](option: str, text: str, convert: Callable[[str], Value]) -> Value:
    """Return `convert(text)`. Raise an InputError that names the flag if that fails."""
    try:
        return convert(text)
    except ValueError:
        expected = "an integer" if convert is int else "a number"
        raise InputError(f"{format_flag(option)} needs {expected}, not {text!r}") from None


def parse_keyed_values[Value](
    option: str, items: list[str], convert: Callable[[str], Value]
) -> Value | dict[OptionKey, Value] | None:
    """Return one value, or a mapping from items such as `mrna=rank` and `mrna:protein=0.5`; None without items."""
    parts = [item.rpartition("=") for item in items]
    if len(parts) > 1 and not all(key for key, _, _ in parts):
        raise InputError(f"{format_flag(option)} takes one value, or several as NAME=VALUE, not {format_names(items)}")
    has_pair_keys = option in ("edges", "penalty_weights")
    values: dict[OptionKey, Value] = {
        tuple(key.split(":")) if has_pair_keys and ":" in key else key: parse_value(option, text, convert)
        for key, _, text in parts
    }
    return values.get("", values or None)


def parse_families(values: list[str] | None) -> dict[str, str]:
    """Return the family by name or pattern from items such as `ordinal` and `Q*=ising`. The default has the key ""."""
    items = split_items(values)
    if sum("=" not in item for item in items) > 1:
        raise InputError(f"--family takes one value, and others as NAME=VALUE, not {format_names(items)}")
    return {key: family for key, _, family in (item.rpartition("=") for item in items)}


def parse_missing_values(values: list[str] | None) -> dict[str, list[str]]:
    """Return the codes by column from values such as `-99` and `age=998,999,Q*=9`. Those for all have the key ""."""
    codes: dict[str, list[str]] = {}
    for value in values or ():
        unkeyed, *keyed = _COLUMN_KEY.split(value)
        for key, text in zip(["", *keyed[::2]], [unkeyed, *keyed[1::2]], strict=True):
            if text:  # a label such as "Unsure, or refused" may be one code
                codes.setdefault(key.strip(), []).extend(text.split(",") + [text] * (", " in text))
    return codes


def parse_skip_rows(
    values: list[str] | None, layer_paths: Mapping[str, str], side_paths: Iterable[str]
) -> dict[FilePath, list[int]]:
    """Return each file's row numbers from values such as `1`, `2-3,7` and `survey.csv=2-3`."""
    paths = {path: path for path in (*layer_paths.values(), *side_paths)} | dict(layer_paths)
    row_numbers: dict[FilePath, list[int]] = {}
    for value in values or ():
        name, _, ranges = value.rpartition("=")
        if not name and len(layer_paths) == 1:
            (name,) = layer_paths
        path = paths.get(name) or next((path for path in paths.values() if Path(path) == Path(name)), None)
        if path is None:
            raise InputError(f"--skip-rows must name one of the files, as in --skip-rows {next(iter(paths))}={ranges}")
        for text in ranges.split(","):
            bounds = re.fullmatch(r"(\d+)(?:-(\d+))?", text.strip())
            if not bounds or not int(bounds[1]) <= int(bounds[2] or bounds[1]) <= MAX_ROWS:
                raise InputError(f"--skip-rows takes row numbers, such as 1 or 2-3, not {text!r}")
            row_numbers.setdefault(path, []).extend(range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1))
    return row_numbers


def format_flag(option: str) -> str:
    """Return the flag of a Python option: `top_variance` gives `--top-variance`."""
    return f"--{option.replace('_', '-')}"
