"""Encoding of covariates as the numeric terms that every conditional is adjusted for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pandas.api import types

from jaxpl.data.array_types import SampleFloats, Terms
from jaxpl.data.messages import describe_row, format_column_option, format_missing_code_advice
from jaxpl.data.text_levels import find_level
from jaxpl.data.value_counts import ValueCounts, list_distinct_values
from jaxpl.errors import InputError, format_names
from jaxpl.options import get_named_option

MAX_INTEGER_LEVELS = 10  # integers with more distinct values are first taken as a slope
MISSING_LEVEL = "(missing)"

type CovariateKinds = str | Mapping[str, str] | None  # the option `covariate_kinds`


@dataclass(frozen=True)
class Covariate:
    """The encoding of one covariate. Missing values get a level or an indicator. The fields are saved by name."""

    name: str
    levels: list[str] | None  # None for a numeric covariate
    centre: float = 0.0
    has_gaps: bool = False  # whether a numeric covariate has an indicator of missing values

    @classmethod
    def from_column(cls, name: str, column: pd.Series, kind: str | None) -> Self:
        """`kind` is "numeric", "categorical", or None to infer it."""
        numbers = None if kind == "categorical" else _parse_numbers(name, column, strict=kind == "numeric")
        observed = np.empty(0) if numbers is None else numbers[~np.isnan(numbers)]
        is_categorical = kind is None and (_has_category_type(column) or _has_few_integers(observed))
        if is_categorical or not observed.size:
            return cls(name, sorted(set(_format_labels(column))))
        if kind is None and (codes := ValueCounts.from_values(observed[None]).find_extreme_codes(0)):
            raise InputError(
                f"covariate {name!r} has the value {codes[0]:g}, far outside its others. "
                f"{format_missing_code_advice(codes)}; if the value is real, say so with "
                f"{_format_kind(name, 'numeric')}"
            )
        return cls(name, None, float(observed.mean()), len(observed) < len(column))

    @property
    def term_count(self) -> int:
        return 1 + self.has_gaps if self.levels is None else len(self.levels) - 1

    def encode_column(self, column: pd.Series) -> Terms:
        if self.levels is not None:
            return self._encode_levels(column, self.levels)
        numbers = _parse_numbers(self.name, column, strict=True)
        if numbers is None or (np.isnan(numbers).any() and not self.has_gaps):
            raise InputError(f"covariate {self.name!r} must have a number for every sample, as it had in the fit")
        is_missing = np.isnan(numbers)
        centred = np.where(is_missing, 0.0, numbers - self.centre)
        return np.array([centred, is_missing] if self.has_gaps else [centred], dtype=float)

    def _encode_levels(self, column: pd.Series, levels: list[str]) -> Terms:
        codes, labels = pd.factorize(_format_labels(column))
        index_by_level = {level: index for index, level in enumerate(levels)}
        indices = [index_by_level[label] if label in index_by_level else find_level(label, levels) for label in labels]
        if unseen := [label for label, index in zip(labels, indices, strict=True) if index is None]:
            raise InputError(
                f"covariate {self.name!r} has levels that the fit did not see: {format_names(sorted(unseen))}"
            )
        return np.array(indices, int)[codes] == np.arange(1, len(levels))[:, None]


def fit_covariates(table: pd.DataFrame, kinds: CovariateKinds) -> list[Covariate]:
    names = pd.Index([str(name) for name in table.columns])
    if names.has_duplicates:
        repeated = format_names(names[names.duplicated()])
        raise InputError(f"covariates has duplicate column names ({repeated}): rename them")
    if isinstance(kinds, Mapping) and (unknown := set(map(str, kinds)) - set(names)):
        raise InputError(
            f"covariate_kinds names {format_names(sorted(unknown))}, "
            f"but the covariates are {format_names(names) or 'none'}"
        )
    return [
        Covariate.from_column(name, table.iloc[:, index], get_named_option(kinds, name))
        for index, name in enumerate(names)
    ]


def encode_covariates(covariates: list[Covariate], table: pd.DataFrame) -> Terms:
    """Return the terms of `covariates`, from the columns of `table` that have their names."""
    table = table.rename(columns=str)
    names = [covariate.name for covariate in covariates]
    default_names = list(map(str, range(len(names))))
    if set(table.columns) != set(names) and (list(table.columns) == default_names or names == ["0"] * table.shape[1]):
        table = table.set_axis(names, axis=1)  # an array, here or in the fit
    if absent := [name for name in names if name not in table]:
        raise InputError(f"the fit adjusted for {format_names(absent)}: pass them for these samples as `covariates`")
    terms = [covariate.encode_column(table[covariate.name]) for covariate in covariates]
    return np.vstack([np.empty((0, len(table))), *terms])


def describe_covariates(
    covariates: list[Covariate], table: pd.DataFrame, kinds: CovariateKinds, degrees_of_freedom: int
) -> list[str]:
    """Return notes on each covariate's encoding, and on how to change it where its values are ambiguous."""
    listed = ", ".join(
        f"{covariate.name!r} ({'a slope' if covariate.levels is None else f'{len(covariate.levels):,} levels'})"
        for covariate in covariates
    )
    unit = "degree" if degrees_of_freedom == 1 else "degrees"
    notes = [f"Adjusted for {listed}: {degrees_of_freedom} {unit} of freedom."]
    for covariate, (_, column) in zip(covariates, table.items(), strict=True):
        if not get_named_option(kinds, covariate.name) and not isinstance(column.dtype, pd.CategoricalDtype):
            notes += _describe_integer_covariate(covariate, column)
        if missing_count := _flag_missing(column).sum():
            notes.append(
                f"Covariate {covariate.name!r} is missing for {missing_count} samples, which get a term of their own."
            )
    return notes


def _describe_integer_covariate(covariate: Covariate, column: pd.Series) -> list[str]:
    numbers = _parse_numbers(covariate.name, column)
    if numbers is None or len(distinct := list_distinct_values(numbers)) <= 2 or (distinct % 1).any():
        return []
    if covariate.levels is None:
        encoding = "a slope"
        advice = f"If they are codes, pass {_format_kind(covariate.name, 'categorical')}"
    else:
        is_recoded = len(distinct) > MAX_INTEGER_LEVELS and not _has_category_type(column)
        encoding = "levels, since a slope does not fit the features" if is_recoded else "levels"
        advice = f"If they are amounts, pass {_format_kind(covariate.name, 'numeric')}"
    return [f"Covariate {covariate.name!r} has {len(distinct):,} whole values, and was taken as {encoding}. {advice}."]


def _format_kind(name: str, kind: str) -> str:
    return format_column_option("covariate_kinds", name, kind)


def _has_few_integers(numbers: SampleFloats) -> bool:
    return not (numbers % 1).any() and len(np.unique(numbers)) <= MAX_INTEGER_LEVELS


def _has_category_type(column: pd.Series) -> bool:
    """Return whether `column` is a pandas category, or text of digits such as the id "007"."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    cells = () if types.is_numeric_dtype(column.dtype) else column[~_flag_missing(column)].unique()
    return bool(len(cells)) and all(isinstance(cell, str) and cell.strip().isdigit() for cell in cells)


def _flag_missing(column: pd.Series) -> np.ndarray:
    if types.is_numeric_dtype(column.dtype):
        return column.isna().to_numpy()
    return np.array([isinstance(cell, str) and not cell.strip() for cell in column], bool) | column.isna().to_numpy()


def _parse_numbers(name: str, column: pd.Series, strict: bool = False) -> SampleFloats | None:
    """Return `column` as floats, or None if it holds categories. With `strict`, text raises InputError instead."""
    if not strict and (isinstance(column.dtype, pd.CategoricalDtype) or types.is_bool_dtype(column.dtype)):
        return None
    is_observed = ~_flag_missing(column)
    parsed = column if types.is_numeric_dtype(column.dtype) else pd.to_numeric(column, errors="coerce")
    numbers = np.where(is_observed, parsed.to_numpy(dtype=float, na_value=np.nan), np.nan)
    if len(text_rows := np.flatnonzero(np.isnan(numbers) & is_observed)):
        valid = numbers[~np.isnan(numbers)]
        is_mostly_numeric = len(text_rows) < len(valid) and len(np.unique(valid)) > MAX_INTEGER_LEVELS
        if not (strict or is_mostly_numeric):
            return None
        row = int(text_rows[0])
        raise InputError(
            f"covariate {name!r} has text in {describe_row(column.index, row)}, {column.iloc[row]!r}, where "
            "a number is expected: fix the cell or leave it empty"
            + ("" if strict else f"; if these are labels, pass {_format_kind(name, 'categorical')}")
        )
    if (infinite_rows := np.flatnonzero(np.isinf(numbers))).size and not _has_category_type(column):
        row = int(infinite_rows[0])
        raise InputError(f"covariate {name!r} has an infinite value in {describe_row(column.index, row)}")
    return numbers


def _format_labels(column: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(column)
    labels = [
        f"{label:.15g}" if isinstance(label, float) else str(label).strip() or MISSING_LEVEL for label in distinct
    ]
    return np.array([*labels, MISSING_LEVEL], dtype=object)[codes]
