"""Resolution of the `penalty_weights` option from names to node indices."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxpl.data.feature_index import UNKNOWN
from jaxpl.data.features import Features
from jaxpl.errors import InputError, format_names
from jaxpl.penalties.pair_weights import PairWeights

_TABLE = "the penalty_weights table"


def resolve_penalty_weights(option: object, features: Features) -> PairWeights:
    """Return the weights in `option`: a mapping by edge class, a table of named pairs, or a list of those."""
    class_weights = np.ones((len(features.layers),) * 2)
    parts = [] if option is None else list(option) if isinstance(option, list | tuple) else [option]
    for part in parts:
        if isinstance(part, Mapping):
            for (first, second), weight in resolve_edge_classes(part, features, "penalty_weights").items():
                if not isinstance(weight, Real) or not float(weight) >= 0:
                    raise InputError(f"penalty_weights must be numbers from 0 to infinity, not {weight!r}")
                class_weights[first, second] = class_weights[second, first] = weight
        elif not isinstance(part, pd.DataFrame):
            raise InputError("penalty_weights must be a mapping by pair of layers, or a DataFrame of named pairs")
    regulators = None if features.regulators is None else features.regulators[features.usable]
    penalty = PairWeights(features.layer[features.usable], class_weights, regulators=regulators)
    tables = [part for part in parts if isinstance(part, pd.DataFrame)]
    return _add_named_pairs(penalty, pd.concat(tables), features) if tables else penalty


def resolve_edge_classes[Value](
    option: Mapping[Any, Value], features: Features, argument: str
) -> dict[tuple[int, int], Value]:
    """Return `option`, whose keys are layer names or pairs of them, keyed by sorted pairs of layer indices."""
    layer_names = [layer.name for layer in features.layers]
    resolved: dict[tuple[int, int], Value] = {}
    for key, value in option.items():
        ends = [str(end) for end in (key if isinstance(key, tuple) else (key, key))]
        if len(ends) != 2 or not set(ends) <= set(layer_names):
            raise InputError(
                f"{argument} has the key {key!r}, which is not a pair of the layers {format_names(layer_names, 10)}"
            )
        first, second = sorted(map(layer_names.index, ends))
        if resolved.setdefault((first, second), value) is not value and resolved[first, second] != value:
            raise InputError(f"{argument} gives two different values for the edge class {key!r}: keep one")
    return resolved


def _add_named_pairs(penalty: PairWeights, table: pd.DataFrame, features: Features) -> PairWeights:
    if absent := [column for column in ("source", "target", "penalty_weight") if column not in table]:
        raise InputError(f"{_TABLE} lacks the columns {format_names(absent)}; it has {format_names(table.columns)}")
    pairs, notes = _resolve_rows(table, features)
    _validate_weights(pairs, table, features)
    pairs = pairs.drop_duplicates(["first", "second"])
    if features.regulators is not None and (lacks_regulator := ~features.regulators[pairs["first"]]).any():
        notes.append(f"Skipped {lacks_regulator.sum():,} pairs of penalty_weights that have no regulator.")
        pairs = pairs[~lacks_regulator]
    ends = features.node_indices[pairs[["first", "second"]].to_numpy().T]
    is_kept = (ends >= 0).all(axis=0)  # the summary already names the features that are not nodes
    first, second = ends[:, is_kept]
    weight = pairs["weight"].to_numpy()[is_kept]
    if features.regulators is not None:
        return replace(penalty, source=second, target=first, weight=weight, notes=tuple(notes))
    source = np.concatenate([first, second])
    target = np.concatenate([second, first])
    return replace(penalty, source=source, target=target, weight=np.tile(weight, 2), notes=tuple(notes))


def _resolve_rows(table: pd.DataFrame, features: Features) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows that name two features, indexed by row number, and notes on the skipped rows.

    `source` and `target` are feature indices. `first` and `second` have the regulator, or the lower index, first.
    """
    keys = features.index.list_pair_keys(table)
    indices = features.index.find_indices(keys, _TABLE)
    unknown = list(dict.fromkeys(keys[position] for position in np.flatnonzero(indices == UNKNOWN)))
    source, target = indices.reshape(2, -1)
    is_known = (source != UNKNOWN) & (target != UNKNOWN)
    notes = []
    if unknown and not is_known.any():
        raise InputError(f"{_TABLE} names {format_names(unknown)}, which the data does not have")
    if unknown:
        notes.append(
            f"Skipped {(~is_known).sum():,} rows of penalty_weights, for {len(unknown):,} names that are not in the "
            f"data: {format_names(unknown, 10)}."
        )
    if (is_loop := is_known & (source == target)).any():
        listed = format_names(dict.fromkeys(features.labels[source[is_loop]]), 10)
        notes.append(f"Skipped {is_loop.sum():,} rows of penalty_weights that pair a feature with itself: {listed}.")
    is_reversed = source > target if features.regulators is None else ~features.regulators[source]
    first, second = np.where(is_reversed, [target, source], [source, target])
    weight = pd.to_numeric(table["penalty_weight"], errors="coerce").to_numpy(dtype=float)
    pairs = pd.DataFrame({"source": source, "target": target, "first": first, "second": second, "weight": weight})
    return pairs[is_known & ~is_loop], notes


def _validate_weights(pairs: pd.DataFrame, table: pd.DataFrame, features: Features) -> None:
    is_conflicting = pairs.duplicated(["first", "second"]) & ~pairs.duplicated(["first", "second", "weight"])
    problems = {
        "needs a penalty_weight from 0 to infinity, such as 0.5 or inf, not {!r}": ~(pairs["weight"] >= 0),
        "gives a second, different weight for its pair": is_conflicting,
    }
    for template, is_invalid in problems.items():
        if is_invalid.any():
            row = pairs.index[is_invalid][0]
            listed = format_names(features.labels[[pairs["source"][row], pairs["target"][row]]])
            problem = template.format(str(table["penalty_weight"].iloc[row]))
            raise InputError(f"row {row + 1} of {_TABLE} ({listed}) {problem}")
