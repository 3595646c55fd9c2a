"""Penalty weights w_jk, held without a p x p matrix."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int


def _create_empty_indices() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class PairWeights:
    """A weight per edge class, overridden for named pairs. 0 leaves a pair unpenalised; infinity forbids it."""

    layer: Int[np.ndarray, " p"]  # each node's layer
    classes: Float[np.ndarray, "layers layers"]  # symmetric
    # Named pairs, each listed in both directions: a node, then its predictor. With regulators, in one.
    source: Int[np.ndarray, " pairs"] = field(default_factory=_create_empty_indices)
    target: Int[np.ndarray, " pairs"] = field(default_factory=_create_empty_indices)
    weight: Float[np.ndarray, " pairs"] = field(default_factory=lambda: np.empty(0))
    regulators: Bool[np.ndarray, " p"] | None = None  # the only nodes that predict others; a pair is then ordered
    notes: tuple[str, ...] = ()  # on named pairs that were skipped
    growth: float = 1.0  # how a block's threshold grows with its size: see `penalties.group.compute_size_factor`

    @property
    def predictors(self) -> np.ndarray:
        return np.ones(len(self.layer), bool) if self.regulators is None else self.regulators

    @property
    def unique_pair_mask(self) -> np.ndarray:
        """A mask that selects one direction of each named pair."""
        return (self.source < self.target) | (self.regulators is not None)

    def restrict_to_pairs(self, source: np.ndarray, target: np.ndarray, weight: np.ndarray | float) -> Self:
        """Return weights that forbid all but the given pairs."""
        forbidden = np.full_like(self.classes, np.inf)
        return type(self)(self.layer, forbidden, source, target, np.broadcast_to(weight, source.shape), self.regulators)

    def clip_below(self, min_weight: float) -> Self:
        """Raise the positive weights below `min_weight` to it."""
        classes, weight = (
            np.where(part > 0, np.maximum(part, min_weight), 0.0) for part in (self.classes, self.weight)
        )
        return replace(self, classes=classes, weight=weight)

    def scale_predictors(self, predictors: np.ndarray, factor: float) -> Self:
        """Multiply the class weights of the `predictors` (a mask) by `factor`. For nodewise fits only."""
        classes = np.kron([[1, factor]] * 2, self.classes)
        return replace(self, layer=self.layer + len(self.classes) * predictors, classes=classes)

    def without_priors(self) -> Self:
        """Return a weight of 1 for every pair, except those of weight 0."""
        is_unpenalised = self.weight == 0
        named = self.source[is_unpenalised], self.target[is_unpenalised], self.weight[is_unpenalised]
        return type(self)(self.layer, np.where(self.classes == 0, 0.0, 1.0), *named, self.regulators)

    def count_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct positive finite weights, and the number of pairs that have each."""
        is_unique = self.unique_pair_mask
        upper = np.triu_indices(len(self.classes))
        overridden = self.classes[self.layer[self.source[is_unique]], self.layer[self.target[is_unique]]]
        weights, inverse = np.unique(
            np.hstack([self.classes[upper], self.weight[is_unique], overridden]), return_inverse=True
        )
        counts = np.bincount(inverse, np.hstack([self.count_class_pairs()[upper], np.repeat([1, -1], is_unique.sum())]))
        is_penalised = (weights > 0) & np.isfinite(weights) & (counts > 0)
        return weights[is_penalised], counts[is_penalised]

    def count_partners(self, predicate: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return, per node, the number of pairs whose weight satisfies `predicate`."""
        classes = predicate(self.classes).astype(int)
        counts = (classes @ np.bincount(self.layer[self.predictors], minlength=len(classes)))[self.layer]
        counts -= np.diagonal(classes)[self.layer] * self.predictors
        np.add.at(
            counts, self.source, predicate(self.weight) - classes[self.layer[self.source], self.layer[self.target]]
        )
        return counts

    def get_weights(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return the weight of each predictor `target` in the regression of node `source`."""
        weights = self.classes[self.layer[source], self.layer[target]]
        if len(self.source):
            p = len(self.layer)
            keys = self.source * p + self.target
            requested_keys = source.astype(np.int64) * p + target
            order = np.argsort(keys)
            indices = order[np.searchsorted(keys, requested_keys, sorter=order).clip(max=len(keys) - 1)]
            weights = np.where(keys[indices] == requested_keys, self.weight[indices], weights)
        return weights if self.regulators is None else np.where(self.regulators[target], weights, np.inf)

    def list_unpenalised_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return every pair of weight 0, in both directions."""
        named = self.weight == 0
        if self.classes.all() and not named.any():
            return _create_empty_indices(), _create_empty_indices()
        pairs = [np.stack([self.source[named], self.target[named]])]
        for source_layer, target_layer in np.argwhere(self.classes == 0):
            endpoints = np.meshgrid(
                np.flatnonzero(self.layer == source_layer),
                np.flatnonzero(self.predictors & (self.layer == target_layer)),
            )
            pairs.append(np.reshape(endpoints, (2, -1)))
        source, target = np.unique(np.hstack(pairs), axis=1)
        is_unpenalised = (source != target) & (self.get_weights(source, target) == 0)
        return source[is_unpenalised], target[is_unpenalised]

    def count_class_pairs(self) -> np.ndarray:
        """Return the number of pairs in each edge class, (layers, layers)."""
        counts = np.bincount(self.layer, minlength=len(self.classes))
        if self.regulators is not None:
            regulators = np.bincount(self.layer[self.regulators], minlength=len(counts))
            ordered = np.outer(counts, regulators) - np.diag(regulators)
            return ordered + ordered.T - np.diag(np.diagonal(ordered))
        sizes = np.outer(counts, counts)
        np.fill_diagonal(sizes, counts * (counts - 1) // 2)
        return sizes

    def count_allowed_pairs(self) -> np.ndarray:
        """Return the number of pairs of finite weight in each edge class, (layers, layers)."""
        allowed = np.isfinite(self.classes)
        counts = self.count_class_pairs() * allowed
        source_layer = self.layer[self.source]
        target_layer = self.layer[self.target]
        change = np.zeros_like(counts)
        np.add.at(
            change,
            (source_layer, target_layer),
            self.unique_pair_mask * (np.isfinite(self.weight).astype(int) - allowed[source_layer, target_layer]),
        )
        return counts + change + change.T - np.diag(np.diagonal(change))

    @cached_property
    def max_finite_weight(self) -> float:
        """The largest finite weight."""
        weights = np.concatenate([self.classes.ravel(), self.weight])
        return float(weights[np.isfinite(weights)].max(initial=0.0))
