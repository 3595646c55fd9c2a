"""Resolution of the feature names that users write, for every option and method that takes them.

A key is a feature's name or "layer:name". A name that several layers share selects all of those features, and is an
error where one feature is required. Surrounding spaces are ignored, and the number 7157.0 is the name "7157".
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from jaxpl.data.array_types import FeatureIntegers, FeatureMask, Indices, Names
from jaxpl.errors import InputError, format_names

OK = "ok"  # the status of a feature that is a node
UNKNOWN = -1
_AMBIGUOUS = -2
_ROW_SUFFIX = re.compile(r" ?\(row \d+\)$")


@dataclass(frozen=True, eq=False)
class FeatureIndex:
    """Each feature's name and layer name. An alias, such as a plot label, is a key if it names only one feature."""

    names: Names
    layer_names: Names
    aliases: Names | None = None

    @classmethod
    def from_node_table(cls, nodes: pd.DataFrame, aliases: Names | None = None) -> Self:
        """Return the index of the rows of a table with the columns `name` and `layer`."""
        return cls(nodes["name"].to_numpy(object), nodes["layer"].to_numpy(object), aliases)

    @cached_property
    def qualified_names(self) -> Names:
        return np.asarray(self.layer_names + ":" + self.names)

    @cached_property
    def _index_by_key(self) -> dict[str, int]:
        index_by_key: dict[str, int] = {}
        for keys in (self.aliases, self.qualified_names, self.names):  # in increasing precedence
            if keys is not None:
                indices = np.where(pd.Index(keys, dtype=object).duplicated(keep=False), _AMBIGUOUS, range(len(keys)))
                index_by_key.update(zip(keys, indices.tolist(), strict=True))
        return index_by_key

    def normalise_keys(self, keys: Iterable[object]) -> list[str]:
        """Return `keys` as text."""
        return [text if (text := str(key)) in self._index_by_key else _format_key(key) for key in keys]

    def list_pair_keys(self, pairs: pd.DataFrame) -> list[str]:
        """Return the keys in `source`, then those in `target`, qualified by any `source_layer` and `target_layer`."""
        keys: list[str] = []
        for end in ("source", "target"):
            layers = pairs[f"{end}_layer"].fillna("") if f"{end}_layer" in pairs else [""] * len(pairs)
            names = self.normalise_keys(pairs[end])
            keys += [name if layer == "" else f"{layer}:{name}" for layer, name in zip(layers, names, strict=True)]
        return keys

    def find_indices(self, keys: Iterable[object], argument: str) -> Indices:
        """Return the feature of each key, or `UNKNOWN`. An ambiguous key raises InputError, which names `argument`."""
        texts = self.normalise_keys(keys)
        indices = np.array([self._index_by_key.get(text, UNKNOWN) for text in texts], np.int64)
        for position in np.flatnonzero(indices == _AMBIGUOUS).tolist():
            key = texts[position]
            problem = "is in several layers" if key in self.names else "is the label of several features"
            raise InputError(
                f"{argument} names {key!r}, which {problem}: did you mean {format_names(self._suggest_keys(key))}?"
            )
        return indices

    def require_indices(self, keys: Iterable[object], argument: str) -> Indices:
        """Return the feature of each key. An unknown or ambiguous key raises InputError, which names `argument`."""
        texts = self.normalise_keys(keys)
        indices = self.find_indices(texts, argument)
        if unknown := list(dict.fromkeys(texts[position] for position in np.flatnonzero(indices == UNKNOWN))):
            suggestions = self._suggest_keys(unknown[0])
            advice = (
                f"did you mean {format_names(suggestions)}?"
                if suggestions
                else f"the features are {format_names(self.names)}"
            )
            raise InputError(f"{argument} names {format_names(unknown)}, which is no feature: {advice}")
        return indices

    def select_features(self, keys: Iterable[object]) -> tuple[FeatureMask, list[str]]:
        """Return a mask of all features that `keys` name, and the keys that name none.

        A repeated symbol selects all of the features that were numbered to tell its copies apart.
        """
        texts = pd.Index(self.normalise_keys(keys), dtype=object).unique()
        symbols = np.array([remove_row_suffix(name) for name in self.names], object)
        is_selected = np.zeros(len(self.names), bool)
        is_known = np.zeros(len(texts), bool)
        for spellings in (self.names, self.qualified_names, symbols, self.aliases):
            if spellings is not None:
                is_selected |= pd.Index(spellings, dtype=object).isin(texts)
                is_known |= texts.isin(spellings)
        return is_selected, list(texts[~is_known])

    def match_keys(self, keys: Iterable[object]) -> FeatureIntegers:
        """Return, per feature, the position of the first key that names it, or `UNKNOWN`. "layer:name" is preferred."""
        positions = {text: position for position, text in reversed(list(enumerate(self.normalise_keys(keys))))}
        pairs = zip(self.qualified_names, self.names, strict=True)
        return np.array([positions.get(qualified, positions.get(name, UNKNOWN)) for qualified, name in pairs], np.int64)

    def require_nodes(self, keys: Iterable[object], argument: str, status: Names) -> Indices:
        """Return `require_indices(keys, argument)`. A feature whose `status` is not OK also raises InputError."""
        indices = self.require_indices(keys, argument)
        for index in indices[status[indices] != OK]:
            raise InputError(f"{self.names[index]!r} was set aside ({status[index]}), so it is not a node")
        return indices

    def _suggest_keys(self, key: str) -> list[str]:
        unique_names = qualify_repeated_names(self.names, self.layer_names)
        is_similar = np.array([name.casefold() == key.casefold() for name in self.names])
        if self.aliases is not None:
            is_similar |= self.aliases == key
        return list(unique_names[is_similar]) or get_close_matches(key, list(unique_names))


def qualify_repeated_names(names: Names, layer_names: Names) -> Names:
    """Return `names`, with "layer:name" in place of a name that occurs in several layers."""
    if len(set(names)) == len(names):
        return names
    return np.where(pd.Index(names).duplicated(keep=False), layer_names + ":" + names, names)


def remove_row_suffix(name: str) -> str:
    """Return `name` without the " (row 12)" that the readers append to a repeated name."""
    return _ROW_SUFFIX.sub("", name)


def _format_key(key: object) -> str:
    return str(int(key)) if isinstance(key, float) and key.is_integer() else str(key).strip()
