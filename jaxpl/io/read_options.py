"""The options for reading one file, and the matching of column names against them."""

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool


@dataclass(frozen=True)
class ReadOptions:
    """The options of `read_table`, and what the command line's other flags say about the columns."""

    features_in_rows: bool | None = None
    missing_values: Sequence[str] = ()  # for all columns
    column_missing_values: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by name or pattern
    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()
    sheet: str | None = None
    requires_sheet: bool = True  # if False, a workbook without `sheet` is read as if none were named
    skip_rows: Sequence[int] = ()
    id_column: str | None = None
    ordered_levels: Sequence[Sequence[str]] = ()  # scales, each from low to high
    encoding: str | None = None
    separator: str | None = None
    trait_columns: Sequence[str] = ()  # named as covariates, groups or strata
    categorical_columns: Sequence[str] = ()  # names or patterns of columns that may mix text and numbers
    families: Mapping[str, str] = field(default_factory=dict)  # by name or pattern; the key "" is the default

    @property
    def explicit_columns(self) -> set[str]:
        """The columns that an option names. They are data even if they look like ids or annotations."""
        return {*self.columns, *self.trait_columns, *filter(None, self.families)}

    def get_missing_values(self, name: str, column_names: Sequence[str]) -> list[str]:
        """Return the missing-value codes that apply to the column `name` of a file with `column_names`."""
        keys = _find_keys(self.column_missing_values, name, column_names)
        return [*self.missing_values, *(code for key in keys for code in self.column_missing_values[key])]

    def get_family(self, name: str, column_names: Sequence[str]) -> str | None:
        """Return the family declared for the column `name`, if it is a feature."""
        if name in self.trait_columns:
            return None
        keys = [name, *reversed(_find_keys(self.families, name, column_names)), ""]
        return next((self.families[key] for key in keys if key in self.families), None)

    def select_columns(self, column_names: Sequence[str]) -> Bool[np.ndarray, " columns"]:
        """Return the mask of requested columns. If `columns` matches none, all but `exclude` are requested."""
        included = match_names(self.columns, column_names) or set(column_names)
        requested = included.union(self.trait_columns) - match_names(self.exclude, column_names)
        return np.array([name in requested for name in column_names], dtype=bool)


def match_names(patterns: Iterable[str], names: Sequence[str]) -> set[str]:
    """Return the `names` that match a shell-style pattern. A pattern that equals a name matches only that name."""
    distinct_names = set(names)
    matches: set[str] = set()
    for pattern in patterns:
        if pattern in distinct_names:
            matches.add(pattern)
        else:
            matches.update(name for name in distinct_names if name and fnmatch.fnmatchcase(name, pattern))
    return matches


def _find_keys(patterns: Iterable[str], name: str, column_names: Sequence[str]) -> list[str]:
    return [key for key in patterns if key == name or (match_names([key], [name]) and key not in column_names)]
