"""Binary nodes, coded 0/1. Logistic regression has cheaper formulas than those of `Discrete`."""

from dataclasses import dataclass

import numpy as np

from jaxpl.errors import InputError, format_names
from jaxpl.families.discrete import Discrete, PerLevel
from jaxpl.families.family import (
    Array,
    BatchPredictor,
    BatchValues,
    Conventions,
    NodeParameters,
    PerSample,
    Predictor,
    Scalar,
    Wording,
    get_namespace,
)
from jaxpl.parallel import compute_extent


def compute_sigmoid(eta: Array) -> Array:
    """Return the probability at log odds `eta`, through tanh, which cannot overflow and is vectorised."""
    return 0.5 + 0.5 * get_namespace(eta).tanh(0.5 * eta)


def compute_logistic_loss(eta: Array, y: Array) -> Array:
    """Return the negative log probability of `y` in {0, 1} at log odds `eta`, per sample."""
    return get_namespace(eta).logaddexp(0.0, eta) - y * eta


@dataclass(frozen=True)
class Ising(Discrete):
    name = "ising"
    conventions = Conventions(coupling="and", rule="ebic", gamma=0.25)  # IsingFit's
    needs_levels = False
    unit = 0.5  # makes a weight the coupling of the Ising model on -1/+1
    wording = Wording(
        adjective="binary",
        model="an Ising model",
        weights="couplings on the -1/+1 scale, a quarter of the log odds",
        unit="1/2",
        cited="Ravikumar et al., 2010",
    )

    def code(self, values: np.ndarray, names: np.ndarray, others: np.ndarray) -> list[np.ndarray]:
        low, high, _ = compute_extent(values)
        if len(non_binary := np.flatnonzero(((values > low[:, None]) & (values < high[:, None])).any(axis=1))):
            distinct = np.unique(values[non_binary[0], ~np.isnan(values[non_binary[0]])])
            raise InputError(
                f"family='ising' needs two values in a column, but {names[non_binary[0]]!r} has {len(distinct)} "
                f"({format_names(f'{value:g}' for value in distinct)}): recode it, "
                "or leave the cells that mean 'missing' empty"
            )
        needs_recoding = (low != 0) | (high != 1)
        values[needs_recoding] = np.sign(values[needs_recoding] - low[needs_recoding, None])
        return list(np.column_stack([low, high]))

    def base(self, shares: np.ndarray) -> np.ndarray:
        return np.zeros(shares.shape)

    def compute_initial_intercept(self, shares: np.ndarray) -> np.ndarray:
        lower, upper = shares.clip(min=1e-9).T
        return np.log(upper / lower)

    def compute_log_partition(self, eta: BatchPredictor, parameters: NodeParameters) -> BatchValues:
        return get_namespace(eta).logaddexp(0.0, eta[..., 0, :])

    def compute_probabilities(self, eta: BatchPredictor, parameters: NodeParameters) -> PerLevel:
        upper = compute_sigmoid(eta)
        return get_namespace(eta).concatenate([1 - upper, upper], axis=-2)

    def compute_mean(self, eta: BatchPredictor, parameters: NodeParameters) -> BatchPredictor:
        return compute_sigmoid(eta)

    def compute_variance(self, eta: BatchPredictor, parameters: NodeParameters) -> BatchPredictor:
        probability = compute_sigmoid(eta)
        return probability * (1 - probability)

    def compute_log_density(self, eta: BatchPredictor, y: BatchValues, parameters: NodeParameters) -> BatchValues:
        return -compute_logistic_loss(eta[..., 0, :], y)

    def draw_values(self, eta: np.ndarray, parameters: NodeParameters, rng: np.random.Generator) -> np.ndarray:
        return rng.random(eta[:, 0].shape, eta.dtype) < compute_sigmoid(eta[:, 0])

    def compute_loss(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Scalar:
        return (weights * compute_logistic_loss(eta, y)).sum()

    def compute_residual(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Predictor:
        return weights * (y - compute_sigmoid(eta))

    def compute_curvature_rate(self, max_abs_value: Array, parameters: NodeParameters = None) -> Array:
        return max_abs_value

    def build_prediction_columns(self, name: str, labels: list[str], mean: np.ndarray) -> dict[str, np.ndarray]:
        """Return the probability of the upper state."""
        return {name: mean[1]}

    def build_edge_columns(self, weight: np.ndarray) -> dict[str, np.ndarray]:
        return {"log_odds": 4 * weight}

    def build_node_columns(self, intercept: np.ndarray, slope_sums: np.ndarray) -> dict[str, np.ndarray]:
        return {"threshold": intercept / 2 + slope_sums / 4}

    def build_level_columns(self, labels: list[list[str]]) -> dict[str, list[str]]:
        return {"upper_state": [node_labels[-1] for node_labels in labels]}
