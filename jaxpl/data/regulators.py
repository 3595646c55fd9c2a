"""Resolution of the `regulators` option to a mask of features."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxpl.data.features import Features
from jaxpl.errors import InputError, format_names


def assign_regulators(features: Features, regulators: object) -> tuple[Features, list[str]]:
    """Return `features` with `regulators` (feature names, layer names or a mask), and a note on unknown names.

    Unknown names are no error, because a list from a database names many features that a dataset lacks.
    """
    if regulators is None:
        return features, []
    keys = list(dict.fromkeys(features.index.normalise_keys(_list_keys(regulators, features))))
    is_regulator, unknown = features.index.select_features(keys)
    if features.layered:
        is_regulator |= pd.Index(features.layer_names).isin(keys)
        layer_names = {layer.name for layer in features.layers}
        unknown = [key for key in unknown if key not in layer_names]
    if not is_regulator.any():
        raise InputError(
            f"regulators names none of the features: it has {format_names(keys, 3) or 'no names'}, and the data has "
            f"{format_names(features.names, 3)}. Pass a list of names of the same kind and case as the data's"
        )
    note = f"{len(unknown):,} of the {len(keys):,} regulators are not in the data: {format_names(unknown, 10)}."
    return replace(features, regulators=is_regulator), [note] if unknown else []


def _list_keys(regulators: object, features: Features) -> list[object]:
    if isinstance(regulators, pd.DataFrame):
        if regulators.shape[1] != 1:
            raise InputError(
                f"regulators must be a list of names, but this table has the columns {format_names(regulators.columns)}"
            )
        regulators = regulators.iloc[:, 0]
    if isinstance(regulators, pd.Series) and regulators.dtype == bool:
        has_names = not isinstance(regulators.index, pd.RangeIndex)
        regulators = regulators.index[regulators.to_numpy()] if has_names else regulators
    items = list(regulators) if isinstance(regulators, Iterable) and not isinstance(regulators, str) else [regulators]
    if not items or not all(isinstance(item, bool | np.bool_) for item in items):
        return [item for item in items if not pd.isna(item)]
    if len(items) != len(features.names):
        raise InputError(f"regulators is a mask of {len(items):,}, for {len(features.names):,} features: pass names")
    return list(features.labels[np.array(items)])
