"""Alignment of user-supplied tables about features with the node table."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxpl.data.containers import convert_columnar_table
from jaxpl.data.feature_index import FeatureIndex
from jaxpl.errors import InputError, format_names

type ByFeature = pd.DataFrame | pd.Series | Mapping[str, object]


def match_by_name(
    table: ByFeature, nodes: pd.DataFrame, argument: str, default_column: str
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return `table` with a row per row of `nodes`, and the mask of the rows that it had.

    The names are in its index or in a column, whichever matches most. `argument` names the table in errors,
    and `default_column` names the column of a mapping.
    """
    frame = _convert_to_frame(table, argument, default_column)
    index = FeatureIndex.from_node_table(nodes)
    columns = {} if frame.index.equals(pd.RangeIndex(len(frame))) else {None: frame.index}
    columns |= dict(frame.items())
    columns.setdefault(None, frame.index)
    candidates = {name: pd.Index(index.normalise_keys(column), dtype=object) for name, column in columns.items()}
    match_counts = {name: np.count_nonzero(index.match_keys(keys) >= 0) for name, keys in candidates.items()}
    key_column = max(match_counts, key=match_counts.__getitem__)
    if not match_counts[key_column]:
        raise InputError(
            f"{argument} name no feature: their index or one column must hold names such as "
            f"{format_names(index.names[:3])}, "
            f"and their rows start with {format_names(next(iter(candidates.values()))[:3]) or 'nothing'}"
        )
    keys = candidates[key_column]
    if key_column is not None:
        frame = frame.drop(columns=key_column)
    if "layer" in frame and frame["layer"].isin(nodes["layer"]).all():
        layers = pd.Index(frame.pop("layer"), dtype=object)
        keys = keys.where(keys.isin(index.qualified_names), layers + ":" + keys)
    if frame.columns.empty:
        raise InputError(f"{argument} hold only the features' names: add a column that describes them")
    row_indices = index.match_keys(keys)
    matched_keys = keys[row_indices].where(row_indices >= 0)
    frame = frame.set_axis(keys)[keys.isin(matched_keys)]
    frame = frame[~pd.MultiIndex.from_arrays([frame.index, *frame.astype(str).to_numpy().T]).duplicated()]
    if not frame.index.is_unique:
        repeated = frame.index[frame.index.duplicated()].unique()
        raise InputError(
            f"{argument} have rows that disagree for {format_names(repeated)}: keep one row for each feature"
        )
    return frame.reindex(matched_keys).set_axis(nodes.index), row_indices >= 0


def _convert_to_frame(table: ByFeature, argument: str, default_column: str) -> pd.DataFrame:
    table = convert_columnar_table(table)
    if isinstance(table, Mapping):
        table = pd.Series(dict(table), dtype=object)
    if isinstance(table, pd.Series):
        table = table.to_frame(default_column if table.name is None else table.name)
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"{argument} must be a DataFrame, a Series or a mapping by feature name, not a {type(table).__name__}; "
            "read a file with pandas.read_csv"
        )
    frame = table.reset_index() if table.index.nlevels > 1 else table
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if not frame.columns.is_unique:
        raise InputError(
            f"{argument} have two columns named {format_names(frame.columns[frame.columns.duplicated()])}: rename one"
        )
    return frame
