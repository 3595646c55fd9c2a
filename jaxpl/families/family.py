"""The interface of a node family.

The mathematics is written once, for NumPy and JAX arrays. `eta` is a node's linear predictor, `y` its value, and
`weights` the rows' weights in its loss, which sum to 1. `parameters` holds those that are not slopes.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

type Array = Any  # a NumPy array on the host, and a JAX array inside a kernel
type NodeParameters = Any  # a discrete node's `Levels`, or a continuous node's variance

# One node, in the solver
type Predictor = Float[Array, "*outputs n"]
type PerSample = Float[Array, " n"]
type Scalar = Float[Array, ""]

# Many nodes, on the host
type BatchPredictor = Float[Array, "*nodes columns n"]
type BatchValues = Shaped[Array, "*nodes n"]


class Conventions(NamedTuple):
    """Default options of a network. A family's apply if all nodes are of that family."""

    coupling: str = "or"
    rule: str = "noise"  # `selection.default`, whose thresholds come from null correlations; saved in run records
    gamma: float = 0.5


class Wording(NamedTuple):
    """How a report describes a family."""

    adjective: str = ""  # of its nodes, if that is not the family's name
    model: str = "a graphical model"  # the name of a model with only such nodes
    # of an edge between two such nodes
    weights: str = "interaction parameters times the root of each end's mean conditional variance"
    unit: str = "the root of the mean conditional variance"  # u in a weight
    cited: str = ""  # the reference for its L1-penalised regression
    method: str = ""  # any further sentence on its model


@dataclass(frozen=True)
class Family(ABC):
    name: ClassVar[str]
    is_discrete: ClassVar[bool]  # if false, the regression is least squares and needs only correlations
    conventions: ClassVar[Conventions] = Conventions()
    wording: ClassVar[Wording] = Wording()

    # Coding

    def columns(self, level_count: int) -> np.ndarray | None:
        """Return each level's predictor values, (columns, levels), or None if a node's value is its predictor."""
        return None

    def resolve_for_levels(self, level_count: int) -> "Family":
        """Return the family to use for a column declared as this one that has `level_count` distinct values."""
        return self

    def with_coupling(self, coupling: str) -> "Family | None":
        """Return the variant that the solver uses under `coupling`, or None if it is unsupported."""
        return self

    # For the solver, on one node

    @abstractmethod
    def compute_loss(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Scalar: ...

    @abstractmethod
    def compute_residual(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Predictor:
        """Return the negative derivative of the loss with respect to `eta`."""

    @abstractmethod
    def compute_curvature(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Predictor:
        """Return the second derivative of the loss in each entry of `eta`."""

    def compute_deviance(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Scalar:
        """Return the mean deviance per sample; for a continuous node, not scaled by its variance."""
        return 2 * self.compute_loss(eta, y, weights, parameters)

    def compute_diagonal(
        self, eta: Predictor, y: PerSample, weights: PerSample, parameters: NodeParameters = None
    ) -> Scalar:
        """Return the conditional precision d_j, or 1 if it is not a free parameter."""
        return get_namespace(eta).ones((), eta.dtype)

    @abstractmethod
    def compute_curvature_rate(self, max_abs_value: Array, parameters: NodeParameters = None) -> Array | float:
        """Bound the change in log curvature per unit slope, on a predictor of at most `max_abs_value`.

        The solver's descent test depends on this bound.
        """

    # On the host, on many nodes

    @abstractmethod
    def compute_mean(self, eta: BatchPredictor, parameters: NodeParameters) -> BatchPredictor:
        """Return the conditional mean of each column."""

    @abstractmethod
    def compute_log_density(self, eta: BatchPredictor, y: BatchValues, parameters: NodeParameters) -> BatchValues: ...

    @abstractmethod
    def draw_values(self, eta: np.ndarray, parameters: NodeParameters, rng: np.random.Generator) -> np.ndarray:
        """Draw values (nodes, n) from the conditional distributions."""

    # For the result's tables

    @property
    def adjective(self) -> str:
        return self.wording.adjective or self.name

    def build_prediction_columns(self, name: str, labels: list[str], mean: np.ndarray) -> dict[str, np.ndarray]:
        """Return one node's columns of `predict`. `mean` is its level probabilities, or its mean (1, n)."""
        return {name: mean[0]}

    def build_edge_columns(self, weight: np.ndarray) -> dict[str, np.ndarray]:
        """Return extra columns for the edges between two nodes of this family."""
        return {}

    def build_node_columns(self, intercept: np.ndarray, slope_sums: np.ndarray) -> dict[str, np.ndarray]:
        """Return extra node columns. `slope_sums` is each node's sum of slopes on nodes of this family."""
        return {}

    def build_level_columns(self, labels: list[list[str]]) -> dict[str, list[str]]:
        """Return the node columns that describe how the levels were coded."""
        return {}


def get_namespace(*arrays: Array) -> ModuleType:
    """Return jax.numpy if any of `arrays` is a JAX array, otherwise numpy."""
    return next(
        (array.__array_namespace__() for array in arrays if not isinstance(array, np.ndarray | np.generic | float)), np
    )
