"""Nodes with a few levels, coded 0, 1, ...: P(level a) is proportional to exp(offset_a + score_a . eta).

A subclass defines the levels' scores and which offsets are free. The loss, its derivatives and the sampler follow.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxpl.errors import InputError
from jaxpl.families.family import (
    Array,
    BatchPredictor,
    BatchValues,
    Family,
    NodeParameters,
    PerSample,
    Predictor,
    Scalar,
    get_namespace,
)

MAX_LEVELS = 30

type PerLevel = Float[Array, "*nodes levels n"]


class Levels(NamedTuple):
    """The level parameters of discrete nodes."""

    scores: Float[Array, "*nodes outputs levels"]
    offsets: Float[Array, "*nodes levels"]  # minus infinity for a level that does not occur
    contrasts: Float[Array, "*nodes thresholds levels"]  # the directions in which the offsets are free

    def add_thresholds(self, thresholds: Float[Array, "*nodes thresholds"]) -> "Levels":
        """Return the levels with the fitted `thresholds` added to the offsets."""
        return self._replace(offsets=self.offsets + (thresholds[..., None] * self.contrasts).sum(axis=-2))

    def take(self, nodes: np.ndarray | slice | int | Array) -> "Levels":
        return Levels(*(part[nodes] for part in self))


@dataclass(frozen=True)
class Discrete(Family):
    is_discrete = True
    needs_levels: ClassVar[bool] = True  # false if the solver's methods ignore `parameters`
    unit: ClassVar[float | None] = None  # u in an edge's weight; by default the root of the mean conditional variance

    # Methods that a subclass may override

    def code(self, values: np.ndarray, names: np.ndarray, others: np.ndarray) -> list[np.ndarray]:
        """Replace the features' values by level codes, in place.

        Parameters
        ----------
        values : array of shape (features, n)
            NaN marks a missing value.
        names : array of shape (features,)
            For error messages.
        others : array of shape (n,)
            A summary of each sample's other values, for breaking ties.

        Returns
        -------
        list of arrays
            Per feature, the value that each code stands for.
        """
        level_values = []
        for column, name in zip(values, names, strict=True):
            is_observed = ~np.isnan(column)
            distinct, column[is_observed] = np.unique(column[is_observed], return_inverse=True)
            if len(distinct) > MAX_LEVELS:
                raise InputError(
                    f"column {name!r} has {len(distinct):,} distinct values, and family={self.name!r} takes at most "
                    f"{MAX_LEVELS}: use 'gaussian', or merge levels"
                )
            level_values.append(distinct)
        return level_values

    def base(self, shares: np.ndarray) -> np.ndarray:
        """Return the levels' offsets before fitting.

        Parameters
        ----------
        shares : array of shape (nodes, levels)
            The relative frequency of each level.

        Returns
        -------
        array of shape (nodes, levels)
        """
        return np.log(shares, out=np.full(shares.shape, -np.inf), where=shares > 0)

    def compute_initial_intercept(self, shares: np.ndarray) -> np.ndarray:
        """Return the intercepts (nodes,) that the solver starts from."""
        return np.zeros(len(shares))

    def thresholds(self, level_count: int) -> np.ndarray:
        """Return the functions of the level that have a free coefficient, besides the intercept.

        Parameters
        ----------
        level_count : int

        Returns
        -------
        array of shape (thresholds, level_count)
        """
        return np.empty((0, level_count))

    # Derived methods

    def with_coupling(self, coupling: str) -> Family | None:
        return None if coupling == "concord" else self

    def compute_log_partition(self, eta: BatchPredictor, parameters: Levels) -> BatchValues:
        xp = get_namespace(eta)
        logits = self.compute_logits(eta, parameters)
        max_logit = _reduce_levels(xp.maximum, logits)
        return (max_logit + xp.log(_reduce_levels(xp.add, xp.exp(logits - max_logit))))[..., 0, :]

    def compute_logits(self, eta: BatchPredictor, parameters: Levels) -> PerLevel:
        return parameters.offsets[..., None] + _multiply_small(parameters.scores.mT, eta)

    def compute_probabilities(self, eta: BatchPredictor, parameters: Levels) -> PerLevel:
        xp = get_namespace(eta)
        logits = self.compute_logits(eta, parameters)
        odds = xp.exp(logits - _reduce_levels(xp.maximum, logits))
        return odds * (1 / _reduce_levels(xp.add, odds))

    def compute_indicator_residuals(self, eta: BatchPredictor, y: BatchValues, parameters: Levels) -> PerLevel:
        """Return each level's indicator minus its probability."""
        return encode_indicators(y, parameters.offsets.shape[-1]) - self.compute_probabilities(eta, parameters)

    def compute_mean(self, eta: BatchPredictor, parameters: Levels) -> BatchPredictor:
        return _multiply_small(parameters.scores, self.compute_probabilities(eta, parameters))

    def compute_variance(self, eta: BatchPredictor, parameters: Levels) -> BatchPredictor:
        probabilities = self.compute_probabilities(eta, parameters)
        return (
            _multiply_small(parameters.scores**2, probabilities)
            - _multiply_small(parameters.scores, probabilities) ** 2
        ).clip(min=0)

    def compute_moments(
        self, eta: np.ndarray, parameters: Levels, y: np.ndarray, statistics: np.ndarray
    ) -> tuple[np.ndarray, Callable[[int, int], np.ndarray]]:
        """Return the residuals of `statistics` (nodes, functions, levels), and a function for the covariance of two."""
        probabilities = self.compute_probabilities(eta, parameters)
        mean = statistics @ probabilities

        def compute_covariance(first: int, second: int) -> np.ndarray:
            product = (statistics[:, first] * statistics[:, second])[:, None] @ probabilities
            return product[:, 0] - mean[:, first] * mean[:, second]

        return np.take_along_axis(statistics, y.astype(int)[:, None], axis=2) - mean, compute_covariance

    def compute_log_density(self, eta: BatchPredictor, y: BatchValues, parameters: Levels) -> BatchValues:
        observed_logits = get_namespace(eta).where(
            encode_indicators(y, parameters.offsets.shape[-1]), self.compute_logits(eta, parameters), 0.0
        )
        return _reduce_levels(get_namespace(eta).add, observed_logits)[..., 0, :] - self.compute_log_partition(
            eta, parameters
        )

    def draw_values(self, eta: np.ndarray, parameters: Levels, rng: np.random.Generator) -> np.ndarray:
        cumulative = self.compute_probabilities(eta, parameters).cumsum(axis=-2)
        return (cumulative < rng.random(cumulative[:, :1].shape) * cumulative[:, -1:]).sum(axis=-2)

    def compute_loss(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Scalar:
        return -get_namespace(eta).where(weights > 0, weights * self.compute_log_density(eta, y, parameters), 0.0).sum()

    def compute_residual(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Predictor:
        return weights * _multiply_small(parameters.scores, self.compute_indicator_residuals(eta, y, parameters))

    def compute_curvature(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Predictor:
        return weights * self.compute_variance(eta, parameters)

    def compute_threshold_gradient(self, eta: Predictor, y: PerSample, weights: PerSample, parameters: Levels) -> Array:
        return -(
            parameters.contrasts * (weights * self.compute_indicator_residuals(eta, y, parameters)).sum(axis=-1)
        ).sum(axis=-1)

    def compute_curvature_rate(self, max_abs_value: Array, parameters: NodeParameters = None) -> Array:
        return max_abs_value * compute_level_range(parameters.scores).max()

    def build_prediction_columns(self, name: str, labels: list[str], mean: np.ndarray) -> dict[str, np.ndarray]:
        """Return the expected level, on the scale of the labels if they are numeric."""
        try:
            values = np.array(labels, float)
        except ValueError:
            values = np.arange(len(mean))
        return {name: values @ mean}

    def build_level_columns(self, labels: list[list[str]]) -> dict[str, list[str]]:
        return {"levels": [" < ".join(node_labels) for node_labels in labels]}


def encode_indicators(y: BatchValues, level_count: int) -> Bool[Array, "*nodes levels n"]:
    return y[..., None, :] == get_namespace(y).arange(level_count)[:, None]


def compute_level_range(table: Array) -> Array:
    """Return the maximum minus the minimum over the last axis."""
    return table.max(axis=-1) - table.min(axis=-1)


def _reduce_levels(combine: Callable[[Array, Array], Array], rows: Array) -> Array:
    """Reduce over the level axis. An unrolled loop is faster than a reduction on so short an axis."""
    return reduce(combine, (rows[..., level, None, :] for level in range(rows.shape[-2])))


def _multiply_small(table: Array, rows: Array) -> Array:
    """Return `table @ rows` for a small table. In a kernel, a sum of rows fuses and keeps full precision."""
    if isinstance(rows, np.ndarray):
        return table @ rows
    return sum(table[..., k, None] * rows[..., k, None, :] for k in range(table.shape[-1]))
