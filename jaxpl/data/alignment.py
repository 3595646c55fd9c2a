"""The alignment of the layers, the covariates and the labels on one list of samples. `row_ids` has the rules."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxpl.data.array_types import Terms, Values
from jaxpl.data.containers import convert_to_frame
from jaxpl.data.matrix import Matrix
from jaxpl.data.messages import describe_layer
from jaxpl.data.row_ids import RowIds, compute_id_union, match_layers, match_side_table, require_unique_ids
from jaxpl.data.stacking import STACKING_ADVICE, have_same_features
from jaxpl.errors import InputError, format_names

SINGLE_LAYER = "data"  # the layer name of a table that is not in a mapping
_IGNORED_IN_ID = re.compile(r"[\W_]|(?<!\d)0+(?=\d)")  # punctuation and leading zeros


@dataclass
class SampleAlignment:
    """The input's layers, and the union of their samples."""

    tables: dict[str, pd.DataFrame | Matrix]
    rows: dict[str, RowIds]
    ids: pd.Index
    annotations: dict[str, pd.DataFrame]  # the `obs` of the layers that are AnnData
    notes: list[str]
    used_columns: set[tuple[str, str]] = field(default_factory=set)  # (layer, name) of covariates and labels

    @classmethod
    def from_data(cls, data: Any) -> Self:
        """Align one table, or a mapping of layers."""
        is_layered = isinstance(data, Mapping)
        if is_layered and not data:
            raise InputError("the mapping of layers is empty: give at least one table")
        inputs = {str(name): layer for name, layer in data.items()} if is_layered else {SINGLE_LAYER: data}
        tables = {
            name: layer if isinstance(layer, Matrix) else convert_to_frame(layer, describe_layer(name, is_layered))
            for name, layer in inputs.items()
        }
        rows = {name: RowIds.from_index(table.index, _has_index(inputs[name])) for name, table in tables.items()}
        annotations = {
            name: table.obs for name, table in tables.items() if isinstance(table, Matrix) and table.obs is not None
        }
        if len(rows) == 1:
            return cls(tables, rows, next(iter(rows.values())).ids, annotations, [])
        try:
            rows, notes = match_layers(rows)
            return cls(tables, rows, compute_id_union(rows), annotations, notes)
        except InputError as error:
            if have_same_features(list(tables.values())):
                raise InputError(f"{error}. {STACKING_ADVICE}") from None
            raise

    def resolve_option(self, option: Any, argument: str) -> pd.DataFrame | None:
        """Return one row per sample, from a table, a label per row, or the names of columns of the data."""
        if option is None:
            return None
        names = [option] if isinstance(option, str) else option
        if isinstance(names, list | tuple | pd.Index) and all(isinstance(name, str) for name in names):
            row_counts = {len(self.ids), *(len(rows.ids) for rows in self.rows.values())}
            if len(names) not in row_counts or (len(set(names)) == len(names) and all(map(self.has_column, names))):
                return pd.DataFrame({name: self._extract_column(name, argument).array for name in names}, self.ids)
        return self.align_table(convert_to_frame(option, argument), argument, _has_index(option))

    def align_table(self, table: pd.DataFrame, argument: str, has_index: bool) -> pd.DataFrame:
        """Return the row of `table` for each sample. Unless `has_index`, a RangeIndex is matched by position."""
        row_ids, notes = match_side_table(RowIds.from_index(table.index, has_index), self.rows, self.ids, argument)
        self.notes += notes
        if row_ids.equals(self.ids):
            return table.set_axis(self.ids)
        require_unique_ids(row_ids, argument)
        if len(absent := self.ids[~self.ids.isin(row_ids)]):
            raise InputError(
                f"{argument} has no row for the samples {format_names(absent)}; "
                f"its own ids are {format_names(row_ids, 3)}"
            )
        return table.iloc[row_ids.get_indexer(self.ids)].set_axis(self.ids)

    def join_layers(self, values_by_layer: Mapping[str, Values]) -> Values:
        """Stack the layers' arrays on the union of their samples, with NaN where a layer lacks a sample."""
        parts = []
        for name, values in values_by_layer.items():
            if self.rows[name].ids.equals(self.ids):
                parts.append(values)
            else:
                parts.append(np.full((len(values), len(self.ids)), np.nan))
                parts[-1][:, self.ids.get_indexer(self.rows[name].ids)] = values
        return parts[0] if len(parts) == 1 else np.vstack(parts)

    def join_depth_terms(self, terms_by_layer: Mapping[str, Terms]) -> Terms:
        """Return the constant, then the layers' depth terms. These are centred, so an absent sample gets 0."""
        constant = np.ones((1, len(self.ids)))
        nonempty = {name: terms for name, terms in terms_by_layer.items() if len(terms)}
        return np.vstack([constant, np.nan_to_num(self.join_layers(nonempty))]) if nonempty else constant

    def select_feature_tables(self) -> dict[str, pd.DataFrame | Matrix]:
        """Return the layers without `used_columns`. A layer that has no other column is omitted."""
        if not self.used_columns:
            return self.tables
        remaining = {}
        for layer, table in self.tables.items():
            is_feature = np.array([(layer, str(name)) not in self.used_columns for name in table.columns])
            remaining[layer] = _select_columns(table, np.flatnonzero(is_feature))
        return {layer: table for layer, table in remaining.items() if table.shape[1]} or remaining

    def has_column(self, name: str) -> bool:
        return any(name in map(str, table.columns) for table in (*self.annotations.values(), *self.tables.values()))

    def describe_coverage(self, layer_names: list[str]) -> list[str]:
        """Return notes on the samples that only some of these layers have."""
        if len(self.rows) == 1:
            return []
        ids = self.ids
        is_present = np.array([ids.isin(self.rows[name].ids) for name in layer_names])
        notes = [
            f"Layer {name!r} lacks {is_absent.sum():,} of the {len(ids):,} samples: {format_names(ids[is_absent], 10)}."
            for name, is_absent in zip(layer_names, ~is_present, strict=True)
            if is_absent.any()
        ]
        rows_by_key: dict[str, list[int]] = {}
        for row in np.flatnonzero(~is_present.all(axis=0)).tolist():
            rows_by_key.setdefault(_IGNORED_IN_ID.sub("", ids[row].casefold()), []).append(row)
        similar = [rows for rows in rows_by_key.values() if len(rows) > 1 and is_present[:, rows].sum(1).max() == 1]
        if similar:
            listed = "; ".join(format_names(ids[rows]) for rows in similar[:10])
            notes.append(
                f"Ids that look alike were taken as different samples ({listed}): if they are one, spell it alike."
            )
        return notes + [
            f"No sample has both of the layers {format_names(layer_names[end] for end in pair)}, so the data cannot "
            "show an edge between them: forbid that class with a penalty weight of infinity."
            for pair in np.argwhere(np.triu(~(is_present @ is_present.T)))
        ]

    def _extract_column(self, name: str, argument: str) -> pd.Series:
        """Return the column `name` of the layers or their `obs`, and add it to `used_columns`."""
        columns: list[pd.Series] = []
        for layer, table in self.tables.items():
            obs = self.annotations.get(layer)
            source = obs if obs is not None and name in obs.columns else table
            for index in np.flatnonzero(source.columns.astype(str) == name).tolist():
                column = convert_to_frame(_select_columns(source, np.array([index])), argument).iloc[:, 0]
                column = column.set_axis(self.rows[layer].ids)
                columns.append(column if column.index.equals(self.ids) else column.reindex(self.ids))
                if source is table:
                    self.used_columns.add((layer, name))
        if not columns:
            known = [name for table in (*self.annotations.values(), *self.tables.values()) for name in table.columns]
            raise InputError(
                f"{argument} names {name!r}, which is no column of the data ({format_names(known)}). Pass names of "
                f"columns, a label for each of the {len(self.ids):,} rows, or a table; read a path with "
                "jaxpl.read_table"
            )
        return self._merge_columns(columns, name, argument)

    def _merge_columns(self, columns: list[pd.Series], name: str, argument: str) -> pd.Series:
        merged, *others = columns
        for other in others:
            first = merged.to_numpy(object, na_value=None)
            second = other.to_numpy(object, na_value=None)
            if (is_conflicting := pd.notna(first) & pd.notna(second) & (first != second)).any():
                raise InputError(
                    f"{argument} names {name!r}, but the data has two such columns, which differ for the samples "
                    f"{format_names(self.ids[is_conflicting])}: rename one"
                )
            if merged.hasnans:
                merged = pd.Series(np.where(pd.isna(first), second, first), self.ids).infer_objects()
        return merged


def _has_index(container: object) -> bool:
    is_anndata = isinstance(container, Matrix) and container.obs is not None
    return is_anndata or isinstance(container, pd.DataFrame | pd.Series)


def _select_columns(table: pd.DataFrame | Matrix, indices: np.ndarray) -> pd.DataFrame | Matrix:
    return table.select_features(indices) if isinstance(table, Matrix) else table.iloc[:, indices]
