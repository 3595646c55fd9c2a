"""Continuous nodes. A variant with a free diagonal d_j is evaluated at the optimal d_j for its `eta`."""

from dataclasses import dataclass

import numpy as np

from jaxpl.families.family import (
    Array,
    BatchPredictor,
    BatchValues,
    Family,
    NodeParameters,
    PerSample,
    Predictor,
    Scalar,
    Wording,
    get_namespace,
)


def compute_gaussian_loss(eta: Array, y: Array, diagonal: Array) -> Array:
    """Return the negative log density of y ~ Normal(eta / d, 1 / d) per sample, minus log(2 pi) / 2."""
    return 0.5 * (diagonal * (y - eta / diagonal) ** 2 - get_namespace(diagonal).log(diagonal))


@dataclass(frozen=True)
class Gaussian(Family):
    """With d_j held at 1, a node's regression is the lasso."""

    name = "gaussian"
    is_discrete = False
    wording = Wording(
        adjective="continuous",
        model="a Gaussian graphical model",
        weights="partial correlations",
        unit="the residual standard deviation",
        cited="Meinshausen and Bühlmann, 2006",
    )

    def with_coupling(self, coupling: str) -> "Gaussian":
        return {"symmetric": FreeGaussian(), "concord": Concord()}.get(coupling, self)

    def compute_optimal_diagonal(self, mean_y_squared: Array, mean_y_eta: Array, mean_eta_squared: Array) -> Array:
        """Return the d_j that minimises the loss."""
        return get_namespace(mean_y_squared).ones_like(mean_y_squared)

    def compute_residual_multipliers(self, diagonal: Array) -> tuple[Array, Array]:
        """Return (a, b) such that the residual is `a * y - b * eta`."""
        return get_namespace(diagonal).ones_like(diagonal), 1 / diagonal

    def compute_diagonal(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Scalar:
        return self.compute_optimal_diagonal(*((weights * term).sum() for term in (y * y, y * eta, eta * eta)))

    def compute_loss(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Scalar:
        return (weights * compute_gaussian_loss(eta, y, self.compute_diagonal(eta, y, weights))).sum()

    def compute_residual(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Predictor:
        y_multiplier, eta_multiplier = self.compute_residual_multipliers(self.compute_diagonal(eta, y, weights))
        return weights * (y_multiplier * y - eta_multiplier * eta)

    def compute_curvature(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Predictor:
        """Return the curvature with the diagonal held fixed."""
        return weights * self.compute_residual_multipliers(self.compute_diagonal(eta, y, weights))[1]

    def compute_deviance(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Scalar:
        """Return the mean squared residual."""
        return (weights * (y - eta / self.compute_diagonal(eta, y, weights)) ** 2).sum()

    def compute_curvature_rate(self, max_abs_value: Array, parameters: NodeParameters = None) -> float:
        return 0.0

    def compute_mean(self, eta: BatchPredictor, parameters: NodeParameters) -> BatchPredictor:
        return eta

    def compute_log_density(self, eta: BatchPredictor, y: BatchValues, parameters: Array) -> BatchValues:
        precision = 1 / parameters[:, None]
        return -compute_gaussian_loss(eta[:, 0] * precision, y, precision) - 0.5 * np.log(2 * np.pi)

    def draw_values(self, eta: np.ndarray, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return eta[:, 0] + np.sqrt(parameters, dtype=eta.dtype)[:, None] * rng.standard_normal(
            eta[:, 0].shape, eta.dtype
        )


@dataclass(frozen=True)
class FreeGaussian(Gaussian):
    """The conditional precision d_j is estimated too."""

    def compute_optimal_diagonal(self, mean_y_squared: Array, mean_y_eta: Array, mean_eta_squared: Array) -> Array:
        xp = get_namespace(mean_y_squared, mean_y_eta, mean_eta_squared)
        return (1 + xp.sqrt(1 + 4 * mean_y_squared * mean_eta_squared)) / (2 * _replace_zero(mean_y_squared))

    def compute_curvature_rate(self, max_abs_value: Array, parameters: NodeParameters = None) -> float:
        """At the optimal d_j the loss is not quadratic. The tests check this bound against autodiff."""
        return 3.0


@dataclass(frozen=True)
class Concord(Gaussian):
    """One row of CONCORD's objective: -log d + |d y - eta|^2 / 2n."""

    def compute_optimal_diagonal(self, mean_y_squared: Array, mean_y_eta: Array, mean_eta_squared: Array) -> Array:
        xp = get_namespace(mean_y_squared, mean_y_eta, mean_eta_squared)
        mean_y_squared = _replace_zero(mean_y_squared)
        return (mean_y_eta + xp.sqrt(mean_y_eta**2 + 4 * mean_y_squared)) / (2 * mean_y_squared)

    def compute_residual_multipliers(self, diagonal: Array) -> tuple[Array, Array]:
        return diagonal, get_namespace(diagonal).ones_like(diagonal)

    def compute_loss(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Scalar:
        diagonal = self.compute_diagonal(eta, y, weights)
        return 0.5 * (weights * (diagonal * y - eta) ** 2).sum() - get_namespace(diagonal).log(diagonal)

    def compute_curvature_rate(self, max_abs_value: Array, parameters: NodeParameters = None) -> float:
        return 1.0


def _replace_zero(mean_y_squared: Array) -> Array:
    return get_namespace(mean_y_squared).where(mean_y_squared > 0, mean_y_squared, 1.0)  # padding nodes are all zero
