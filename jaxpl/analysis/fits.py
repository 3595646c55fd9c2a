"""What a network is computed from: a solution with its data in memory, or the arrays of a saved result."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Float

from jaxpl.analysis.residuals import ResidualChecks, check_residuals, check_without_samples
from jaxpl.data.dataset import Dataset
from jaxpl.design.design import Design
from jaxpl.errors import InputError
from jaxpl.fitting.refit import refit_support
from jaxpl.options import SHARED_COUPLINGS, Options
from jaxpl.penalties.pair_weights import PairWeights
from jaxpl.progress import Progress
from jaxpl.records.estimate import Estimate
from jaxpl.records.messages import Message, Topic
from jaxpl.runtime.devices import DeviceContext
from jaxpl.solver.conditionals import convert_to_data_units
from jaxpl.solver.correlation_batch import build_batch
from jaxpl.solver.problem import Problem, Solution

type RankReference = Float[np.ndarray, "ranked_features samples"]  # sorted, for ranking new samples


@dataclass(frozen=True, eq=False)
class InMemoryFit:
    """A solution with its data. Each analysis runs on first use. It holds nothing on a device, so it pickles."""

    dataset: Dataset
    options: Options
    design: Design
    penalty: PairWeights
    coupling: str
    solution: Solution  # with the penalty, also in a refit
    refit_estimate: Estimate | None = None  # set if this is the refit

    def build_problem(self) -> Problem:
        device_context = DeviceContext.find(self.options.memory_bytes, self.options.dtype)
        batch = build_batch([self.design], device_context, self.coupling in SHARED_COUPLINGS)
        return Problem(batch, self.penalty, self.coupling, self.options.tol, Progress(self.options.progress))

    @cached_property
    def estimate(self) -> Estimate:
        return self.refit_estimate or self._convert_solution(self.solution)

    @cached_property
    def refitted(self) -> Self:
        """The fit of the same edges without the penalty."""
        if self.refit_estimate is not None:
            return self
        solution, has_minimum = refit_support(self.build_problem(), self.solution)
        return replace(self, refit_estimate=replace(self._convert_solution(solution), exists=has_minimum))

    @cached_property
    def residual_checks(self) -> ResidualChecks:
        conditionals = self.estimate.conditionals
        if self.dataset.ids is None:
            return check_without_samples(self.dataset.features, self.design, conditionals)
        try:
            return check_residuals(self.dataset, conditionals)
        except InputError as error:  # streamed samples were closed or modified after the fit, which must still save
            message = Message(Topic.RESULT, f"The residuals were not checked, because {error}.")
            warnings.warn(message.text, stacklevel=2)
            return replace(check_without_samples(self.dataset.features, self.design, conditionals), messages=(message,))

    @cached_property
    def rank_reference(self) -> RankReference:
        if self.dataset.is_streamed:
            return np.empty((0, self.dataset.n))
        return np.sort(self.dataset.values[self.dataset.ranked], axis=1)

    def _convert_solution(self, solution: Solution) -> Estimate:
        conditionals = convert_to_data_units(self.design, solution, self.coupling)
        return Estimate(
            conditionals, np.array(solution.alpha, float), solution.kkt.astype(float), np.ones(self.design.p, bool)
        )


@dataclass(frozen=True, eq=False)
class SavedFit:
    """The analyses of an `InMemoryFit`, as they were saved."""

    estimate: Estimate
    refit_estimate: Estimate
    residual_checks: ResidualChecks | None  # None for a refit after loading
    rank_reference: RankReference
    dataset: None = None

    @property
    def refitted(self) -> Self:
        return replace(self, estimate=self.refit_estimate, residual_checks=None)


type Fit = InMemoryFit | SavedFit
