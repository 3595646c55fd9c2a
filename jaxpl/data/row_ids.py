"""The sample ids of a table's rows, and the rules that match the rows of several tables.

An array or a list is matched by position, and a Series or DataFrame by its index. If both interpretations are
possible and they disagree, the input is rejected.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

import numpy as np
import pandas as pd

from jaxpl.errors import InputError, format_names


class IndexKind(Enum):
    NONE = auto()  # an array or a list
    POSITIONS = auto()  # 0, 1, 2, ...: the default of pandas, which `reset_index` also produces
    INTEGERS = auto()
    TEXT = auto()


@dataclass(frozen=True)
class RowIds:
    ids: pd.Index  # as text
    kind: IndexKind

    @classmethod
    def from_index(cls, index: pd.Index, has_index: bool) -> Self:
        """`has_index` is False for a container, such as an array, whose `index` was generated."""
        if isinstance(index, pd.RangeIndex):
            ids = pd.Index(np.array(list(map(str, index)), object), dtype=object, name=index.name, copy=False)
        else:
            ids = pd.Index(index.to_flat_index().astype(str), dtype=object)
        if not has_index and isinstance(index, pd.RangeIndex):  # an Arrow table may hold a pandas index
            return cls(ids, IndexKind.NONE)
        if index.dtype.kind not in "iu":
            return cls(ids, IndexKind.TEXT)
        is_default = index.name is None and index.equals(pd.RangeIndex(len(index)))
        return cls(ids, IndexKind.POSITIONS if is_default else IndexKind.INTEGERS)

    @property
    def has_ids(self) -> bool:
        return self.kind in (IndexKind.INTEGERS, IndexKind.TEXT)


def match_side_table(
    rows: RowIds, layers: Mapping[str, RowIds], sample_ids: pd.Index, argument: str
) -> tuple[pd.Index, list[str]]:
    """Return the sample id of each of the `rows` of a covariate or label table, and notes.

    `sample_ids` is the union of the ids of `layers`, and `argument` names the table in messages.
    """
    if rows.kind is IndexKind.NONE:
        return _match_by_position(len(rows.ids), layers, argument), []
    if rows.ids.equals(sample_ids):
        return sample_ids, []
    layer_kinds = {layer.kind for layer in layers.values()}
    if not sample_ids.isin(rows.ids).all():
        if rows.has_ids and any(layer.has_ids for layer in layers.values()):
            return rows.ids, []
        matched_ids = _match_by_position(len(rows.ids), layers, argument)
        if not _is_shuffled_numbering(rows.ids):
            return matched_ids, [f"The rows of {argument} were matched by position: only one side has sample ids."]
        conflict = "those are row numbers out of order, and the data has no sample ids"
    elif layer_kinds == {IndexKind.NONE} or (IndexKind.POSITIONS in layer_kinds and rows.kind is IndexKind.TEXT):
        conflict = "the data has no sample ids"
    elif IndexKind.POSITIONS in layer_kinds and len(rows.ids) > len(sample_ids):
        conflict = f"the data's {len(sample_ids):,} rows are only numbered, as after reset_index"
    elif not rows.has_ids and (IndexKind.TEXT in layer_kinds or sample_ids.has_duplicates):
        conflict = f"those are only row numbers, and the data has the ids {format_names(sample_ids, 3)}"
    else:
        return rows.ids, []
    raise InputError(
        f"{argument} cannot be matched to the samples, since its index and its order disagree: it has "
        f"{len(rows.ids):,} rows labelled {format_names(rows.ids, 3)}, but {conflict}. Give both the same sample ids, "
        "or pass one value per row, in the data's order, without an index (.to_numpy())"
    )


def match_layers(layers: dict[str, RowIds]) -> tuple[dict[str, RowIds], list[str]]:
    """Return the rows of `layers` under ids that identify the same sample in all of them, and notes."""
    if not any(rows.has_ids for rows in layers.values()):
        if len({len(rows.ids) for rows in layers.values()}) > 1:
            raise _create_join_error(layers)
        return layers, ["The layers have no sample ids, so they were joined by row position."]
    indexed = {name: rows for name, rows in layers.items() if rows.kind is not IndexKind.NONE}
    for row_numbers in (rows.ids for rows in indexed.values() if not rows.has_ids):
        # Row numbers serve as ids only if the other layers are shuffled or filtered copies of the same numbers.
        others = (rows for rows in indexed.values() if not rows.ids.equals(row_numbers))
        if not all(rows.kind is IndexKind.INTEGERS and rows.ids.isin(row_numbers).all() for rows in others):
            raise _create_join_error(layers)
    matched = {
        name: indexed.get(name) or RowIds(_match_by_position(len(rows.ids), indexed, f"layer {name!r}"), IndexKind.NONE)
        for name, rows in layers.items()
    }
    unindexed = [name for name in layers if name not in indexed]
    return matched, [f"Layer {name!r} has no sample ids, so it was joined by row position." for name in unindexed]


def compute_id_union(layers: Mapping[str, RowIds]) -> pd.Index:
    """Return the ids of all `layers`, in order of first occurrence. Shared samples must connect all layers."""
    for name, rows in layers.items():
        require_unique_ids(rows.ids, f"layer {name!r}")
    first, *others = (rows.ids for rows in layers.values())
    sample_ids = first.append(others).unique()
    is_present = np.array([sample_ids.isin(rows.ids) for rows in layers.values()])
    if not np.linalg.matrix_power(is_present @ is_present.T, len(layers)).all():
        raise _create_join_error(layers)
    return sample_ids


def require_unique_ids(ids: pd.Index, argument: str) -> None:
    if ids.has_duplicates:
        repeated = ids[ids.duplicated()].unique()
        raise InputError(f"{argument} has repeated sample ids ({format_names(repeated)}): keep one row each")


def _is_shuffled_numbering(ids: pd.Index) -> bool:
    """Return whether `ids` are distinct row numbers, such as 3, 1, 2, that are not in increasing order."""
    numbers = pd.Index(pd.to_numeric(ids, errors="coerce"))
    is_numbering = not numbers.hasnans and numbers.is_unique and numbers.max() <= len(ids)
    return bool(is_numbering and not numbers.is_monotonic_increasing)


def _match_by_position(row_count: int, layers: Mapping[str, RowIds], argument: str) -> pd.Index:
    """Return the ids of the layers that have `row_count` rows, which must all list them in the same order."""
    candidates = {name: rows.ids for name, rows in layers.items() if len(rows.ids) == row_count}
    if not candidates:
        row_counts = " and ".join(dict.fromkeys(f"{len(rows.ids):,}" for rows in layers.values()))
        raise InputError(
            f"{argument} has {row_count:,} rows and cannot be matched by sample id, but the data has {row_counts} "
            "rows: give both the same ids, or the same rows"
        )
    first, *others = candidates.values()
    if not all(first.equals(other) for other in others):
        raise InputError(
            f"{argument} has no sample ids, and the layers {format_names(candidates)} list their samples differently, "
            "so its rows could follow either: give it ids, as the index of a Series or DataFrame"
        )
    return first


def _create_join_error(layers: Mapping[str, RowIds]) -> InputError:
    descriptions = "; ".join(
        f"{name!r} has {len(rows.ids):,} rows, " + (f"ids {format_names(rows.ids, 3)}" if rows.has_ids else "no ids")
        for name, rows in layers.items()
    )
    return InputError(f"the layers share no sample ids, so they cannot be joined: {descriptions}")
