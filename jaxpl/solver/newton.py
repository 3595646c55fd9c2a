"""Newton's method in float64 on the host, for a few nodes at a time. It decides whether a minimum exists."""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np

from jaxpl.design.design import Design
from jaxpl.families import Discrete
from jaxpl.families.discrete import Levels
from jaxpl.families.nodes import NodeGroup

RIDGE = 1e-11  # picks one minimum among those of collinear columns
SINGULAR = 1e-8
MAX_NEWTON_STEPS = 8
MAX_FINAL_STEP = 0.01  # the most that a last step moves any log odds
UNDERFLOW = 12.0  # log odds at which a sample's curvature is lost beside the ridge


class RegressionResult(NamedTuple):
    values: np.ndarray  # (nodes, parameters)
    exists: np.ndarray
    kkt: np.ndarray
    deviance: np.ndarray


def fit_least_squares(response: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> RegressionResult:
    """Return the weighted regressions of `response` (nodes, n) on `columns` (nodes, k, n)."""
    weighted = columns * weights[:, None]
    values = _solve(weighted @ columns.mT, (weighted @ response[..., None])[..., 0])
    residual = response - (values[:, None] @ columns)[:, 0]
    deviance = np.sum(weights * residual**2, axis=1)
    return RegressionResult(
        values, deviance > SINGULAR, np.abs(weighted @ residual[..., None]).max((1, 2), initial=0.0), deviance
    )


@dataclass(frozen=True)
class LevelRegressions:
    """Discrete nodes of one group. A node's parameters are each output's slopes, and then its thresholds."""

    family: Discrete
    columns: np.ndarray  # (nodes, k, n)
    y: np.ndarray  # (nodes, n)
    weights: np.ndarray  # (nodes, n)
    levels: Levels

    @classmethod
    def from_design(cls, design: Design, node_group: NodeGroup, columns: np.ndarray) -> Self:
        y, levels = design.get_response(node_group.nodes), design.build_levels(node_group)
        levels = levels._replace(scores=levels.scores[:, : node_group.levels - 1])
        weights = np.broadcast_to(design.get_node_weights(node_group.nodes), y.shape)
        return cls(node_group.discrete, columns / design.spread[node_group.nodes, None, None], y, weights, levels)

    @property
    def outputs(self) -> int:
        return self.levels.scores.shape[1]

    @property
    def count(self) -> int:
        return self.outputs * self.columns.shape[1] + self.levels.contrasts.shape[1]

    def get_coefficient_indices(self, index: np.ndarray, first_threshold: int, slots: int) -> np.ndarray:
        """Return the parameters' indices in a row of coefficients, if the columns are the slots `index` (nodes, k)."""
        thresholds = np.tile(first_threshold + np.arange(self.levels.contrasts.shape[1]), (len(index), 1))
        return np.hstack([*(index + output * slots for output in range(self.outputs)), thresholds])

    def take(self, nodes: np.ndarray) -> Self:
        parts = {name: getattr(self, name)[nodes] for name in ("columns", "y", "weights")}
        return replace(self, **parts, levels=self.levels.take(nodes))

    def compute_predictors(self, values: np.ndarray) -> tuple[np.ndarray, Levels]:
        """Return eta (nodes, outputs, n), and the levels with their thresholds."""
        slopes = self.outputs * self.columns.shape[1]
        eta = values[:, :slopes].reshape(len(values), self.outputs, self.columns.shape[1]) @ self.columns
        return eta, self.levels.add_thresholds(values[:, slopes:])

    def compute_log_densities(self, values: np.ndarray) -> np.ndarray:
        eta, levels = self.compute_predictors(values)
        return np.where(self.weights > 0, self.family.compute_log_density(eta, self.y, levels), 0.0)

    def compute_derivatives(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the negative gradient (nodes, parameters) of the loss, and its Hessian."""
        statistics = np.concatenate([self.levels.scores, self.levels.contrasts], axis=1)
        residual, covariance = self.family.compute_moments(*self.compute_predictors(values), self.y, statistics)
        constant = np.ones((len(values), 1, self.y.shape[1]))
        columns = [self.columns] * self.outputs + [constant] * self.levels.contrasts.shape[1]
        descent = [part @ (self.weights * residual[:, r])[..., None] for r, part in enumerate(columns)]
        pairs = combinations_with_replacement(range(len(columns)), 2)
        upper = {(r, s): columns[r] * (self.weights * covariance(r, s))[:, None] @ columns[s].mT for r, s in pairs}
        rows = [[upper[r, s] if r <= s else upper[s, r].mT for s in range(len(columns))] for r in range(len(columns))]
        return np.concatenate(descent, axis=1)[..., 0], np.block(rows)

    def reach(self, values: np.ndarray) -> np.ndarray:
        """Return, per node, the largest log odds between two levels that `values` add in any of its samples."""
        eta, levels = replace(
            self, levels=self.levels._replace(offsets=np.zeros(self.levels.offsets.shape))
        ).compute_predictors(values)
        logits, occurs = self.family.compute_logits(eta, levels), np.isfinite(self.levels.offsets)[..., None]
        span = logits.max(axis=1, where=occurs, initial=-np.inf) - logits.min(axis=1, where=occurs, initial=np.inf)
        return np.where(self.weights > 0, span, 0.0).max(axis=1)

    def step(self, values: np.ndarray, longest: float = 4 * UNDERFLOW) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return Newton's step, scaled to change no log odds by more than `longest`; its unscaled change; and the
        Hessian.
        """
        descent, hessian = self.compute_derivatives(values)
        reach = self.reach(step := _solve(hessian, descent))
        return step / np.maximum(reach / longest, 1)[:, None], reach, hessian

    def fit(self, start: np.ndarray) -> RegressionResult:
        values, exists, pending = start.astype(float), np.zeros(len(start), bool), np.arange(len(start))
        for _ in range(MAX_NEWTON_STEPS):
            part = self.take(pending)
            step, reach, hessian = part.step(values[pending], longest=2.0)
            values[pending] += step
            has_converged = reach < MAX_FINAL_STEP
            # Far along a separating direction, the curvature underflows and the ridge hides the step.
            suspect, lost = has_converged & (part.reach(values[pending]) > UNDERFLOW), np.zeros(len(pending), bool)
            if suspect.any():
                flat = part.take(suspect).compute_derivatives(0 * step[suspect])[1]
                lost[suspect] = _count_null_directions(hessian[suspect]) > _count_null_directions(flat)
            exists[pending[has_converged & ~lost]] = True
            if not len(pending := pending[~has_converged]):
                break
        kkt = np.abs(self.compute_derivatives(values)[0]).max(axis=1, initial=0.0)
        return RegressionResult(
            values, exists, kkt, -2 * np.sum(self.weights * self.compute_log_densities(values), axis=1)
        )


def _solve(hessian: np.ndarray, descent: np.ndarray) -> np.ndarray:
    return np.linalg.solve(hessian + RIDGE * np.eye(hessian.shape[-1]), descent[..., None])[..., 0]


def _count_null_directions(hessians: np.ndarray) -> np.ndarray:
    return (np.linalg.eigvalsh(hessians) < SINGULAR).sum(axis=1)
