"""The set of pairs that are tested."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxpl.data.features import Features
from jaxpl.errors import InputError, format_names
from jaxpl.model.edges import DIRECTED, encode_edge_keys, encode_pair_keys
from jaxpl.parallel import merge_keys
from jaxpl.penalties.pair_weights import PairWeights
from jaxpl.runtime.arrays import AnyArray
from jaxpl.selection.budget import count_by_class
from jaxpl.solver.all_pairs import PairFilter

type Pairs = pd.DataFrame | Sequence[str] | Sequence[Sequence[str]]


class Hypotheses(NamedTuple):
    """Whole edge classes, and named pairs. With regulators, a pair is ordered and starts at one of them."""

    layer: Int[np.ndarray, " p"]
    classes: Bool[np.ndarray, "layers layers"]  # the tested classes
    named_keys: Int[np.ndarray, " named"]  # tested pairs outside those classes
    forbidden_keys: Int[np.ndarray, " forbidden"]  # untested pairs inside them
    notes: list[str]
    regulators: Bool[np.ndarray, " p"] | None

    @classmethod
    def from_pairs(cls, pairs: Pairs | None, features: Features, penalty: PairWeights) -> Self:
        """Return the user's `pairs`, or for None all pairs that `penalty` allows."""
        p = len(penalty.layer)
        weighted_keys = encode_edge_keys(
            penalty.source, penalty.target, p, "or" if penalty.regulators is None else DIRECTED
        )
        if pairs is None:
            classes = np.ones(penalty.classes.shape, bool)
            named_keys = weighted_keys[np.isfinite(penalty.weight)]
            notes: list[str] = []
        else:
            classes, table = _split_layer_pairs(pairs, [layer.name for layer in features.layers])
            named_keys, notes = _resolve_pair_table(table, features)
            if skipped := np.count_nonzero(~penalty.predictors[np.array(np.divmod(named_keys, p))].any(axis=0)):
                notes.append(f"{skipped:,} named pairs were not tested, since they have no regulator.")
            named_keys = _orient_pairs(named_keys, penalty.regulators)
        classes &= np.isfinite(penalty.classes)
        named_keys = np.unique(named_keys)
        forbidden_keys = np.unique(weighted_keys[np.isinf(penalty.weight)])
        hypotheses = cls(
            layer=penalty.layer,
            classes=classes,
            named_keys=named_keys[~_is_in_classes(named_keys, penalty.layer, classes)],
            forbidden_keys=forbidden_keys[_is_in_classes(forbidden_keys, penalty.layer, classes)],
            notes=notes,
            regulators=penalty.regulators,
        )
        if not hypotheses.size:
            raise InputError(f"there is no pair to test. {' '.join([*notes, *penalty.notes])}".strip())
        return hypotheses

    @property
    def class_sizes(self) -> Int[np.ndarray, "layers layers"]:
        """The number of tested pairs per edge class, upper triangular."""
        all_counts = PairWeights(self.layer, self.classes, regulators=self.regulators).count_class_pairs()
        named_counts = count_by_class(self.named_keys, self.layer, len(all_counts))
        forbidden_counts = count_by_class(self.forbidden_keys, self.layer, len(all_counts))
        return all_counts * np.triu(self.classes) + named_counts - forbidden_counts

    @property
    def size(self) -> int:
        return int(self.class_sizes.sum())

    def select_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return the tested pairs among the unordered `keys`, together with all named pairs."""
        keys = _orient_pairs(keys, self.regulators)
        is_tested = _is_in_classes(keys, self.layer, self.classes) & ~np.isin(keys, self.forbidden_keys)
        return merge_keys(keys[is_tested], self.named_keys)

    def build_filter(self, limit: float) -> PairFilter:
        """Return the filter for the tested classes' pairs whose absolute inner product is at least `limit`."""
        classes = None if self.classes.all() else self.classes
        return PairFilter(_is_tested_and_large, (self.layer, self.regulators), (classes, np.float32(limit)))


def _is_in_classes(keys: np.ndarray, layer: np.ndarray, classes: np.ndarray) -> np.ndarray:
    source, target = np.divmod(keys, len(layer))
    return classes[layer[source], layer[target]]


def _is_tested_and_large(products: list[AnyArray], row: AnyArray, column: AnyArray, constants: AnyArray) -> AnyArray:
    row_layer, row_is_regulator = row
    column_layer, column_is_regulator = column
    classes, limit = constants
    mask = abs(products[0]) >= limit
    if classes is not None:
        mask &= classes[row_layer, column_layer]
    return mask if row_is_regulator is None else mask & (row_is_regulator | column_is_regulator)


def _orient_pairs(keys: np.ndarray, regulators: np.ndarray | None) -> np.ndarray:
    """Return the unordered pairs `keys` as edges from each end that is a regulator."""
    if regulators is None:
        return keys
    low, high = np.divmod(keys, len(regulators))
    return np.concatenate([keys[regulators[low]], (high * len(regulators) + low)[regulators[high]]])


def _split_layer_pairs(pairs: object, layer_names: list[str]) -> tuple[np.ndarray, pd.DataFrame]:
    """Return a mask (layers, layers) of the edge classes in `pairs`, and a table of its pairs of features."""
    classes = np.zeros((len(layer_names),) * 2, bool)
    if isinstance(pairs, pd.DataFrame):
        return classes, pairs
    items = list(pairs) if isinstance(pairs, Sequence) and not isinstance(pairs, str) else []
    items = [items] if items and not isinstance(items[0], list | tuple) else items
    if not items or any(not isinstance(ends, list | tuple) or len(ends) != 2 for ends in items):
        raise InputError(
            f"pairs must be two layers or features, a list of such, or a table with source and target, not {pairs!r}"
        )
    feature_pairs = []
    for names in ([str(end) for end in ends] for ends in items):
        if set(names) <= set(layer_names):
            first, second = map(layer_names.index, names)
            classes[first, second] = classes[second, first] = True
        else:
            feature_pairs.append(names)
    return classes, pd.DataFrame(feature_pairs, columns=["source", "target"])


def _resolve_pair_table(table: pd.DataFrame, features: Features) -> tuple[np.ndarray, list[str]]:
    """Return the keys of the pairs in `table`, and a note on those that cannot be tested."""
    if missing := [column for column in ("source", "target") if column not in table]:
        raise InputError(
            f"the table of pairs lacks the columns {format_names(missing)}; it has {format_names(table.columns)}"
        )
    ends = features.index.require_indices(features.index.list_pair_keys(table), "pairs").reshape(2, -1)
    if len(self_pairs := ends[0][ends[0] == ends[1]]):
        raise InputError(f"pairs joins {format_names(features.labels[self_pairs])} to itself: remove that row")
    nodes = features.node_indices[ends]
    is_usable = (nodes >= 0).all(axis=0)
    notes = []
    if not is_usable.all():
        excluded = format_names(features.labels[np.unique(ends[nodes < 0])])
        notes.append(f"{(~is_usable).sum():,} named pairs were not tested, since {excluded} were set aside.")
    source, target = nodes[:, is_usable]
    return encode_pair_keys(source, target, len(features.usable)), notes
