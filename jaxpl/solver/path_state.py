"""The position of each subproblem along its path of alphas."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from jaxpl.solver.convergence import StallState, update_stall_state
from jaxpl.solver.loop import compute_step_ratios
from jaxpl.solver.problem import Problem, Solution, Visit

# From positions among a round's subproblems, and whether each met `tol`, to their solution.
SolutionReader = Callable[[np.ndarray, np.ndarray], Solution]


class WorkingSets(Protocol):
    @property
    def has_pending(self) -> bool: ...

    def advance(self) -> None:
        """Run at least one round on some pending subproblems, and report the outcome to the `PathState`."""


class PathState:
    def __init__(
        self, problem: Problem, alphas: np.ndarray, visit: Visit, update_progress: Callable[[float], object]
    ) -> None:
        self.problem, self.alphas, self.visit, self.update_progress = problem, alphas, visit, update_progress
        subproblem_count = alphas.shape[1]
        self.step_ratios = compute_step_ratios(alphas)
        self.stage = np.zeros(subproblem_count, int)
        self.stalls = StallState(np.full(subproblem_count, np.inf), *np.zeros((2, subproblem_count), int))
        self.reported_progress = np.zeros(subproblem_count)

    @property
    def is_unpenalised(self) -> bool:
        return not self.alphas.any() or self.problem.penalty.max_finite_weight == 0

    def alpha(self, subproblems: np.ndarray) -> np.ndarray:
        return self.alphas[self.stage[subproblems], subproblems]

    def step_ratio(self, subproblems: np.ndarray) -> np.ndarray:
        return self.step_ratios[self.stage[subproblems], subproblems]

    def get_stall_state(self, subproblems: np.ndarray) -> StallState:
        return StallState(*(field[subproblems] for field in self.stalls))

    def record_round(
        self, subproblems: np.ndarray, kkt: np.ndarray, is_growing: np.ndarray | bool, read_solution: SolutionReader
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the `subproblems` whose stage ends at the violation `kkt`, and of those that continue."""
        tol = self.problem.batch.device_context.dtype.type(self.problem.tol)
        stalls, has_ended = update_stall_state(
            self.get_stall_state(subproblems), kkt, is_growing, tol, self.problem.shared
        )
        continues = np.ones(len(subproblems), bool)
        if has_ended.any():
            continues[has_ended] = self.record_solution(read_solution(np.flatnonzero(has_ended), kkt[has_ended] <= tol))
        self.record_progress(subproblems, stalls, continues)
        return has_ended, continues

    def record_solution(self, solution: Solution) -> np.ndarray:
        """Pass a solution of distinct subproblems to `visit`, and return a mask of those that continue."""
        continues = self.visit(solution) & (solution.end_stage < len(self.alphas))
        self.stage[solution.subproblems] = np.minimum(solution.end_stage, len(self.alphas) - 1)
        return continues

    def record_progress(self, subproblems: np.ndarray, stalls: StallState, continues: np.ndarray) -> None:
        """Store `stalls`, and advance the progress bar by the decrease in the logarithm of the violations."""
        for field, values in zip(self.stalls, stalls, strict=True):
            field[subproblems] = values
        if self.problem.progress.is_enabled:
            within = (np.log(stalls.least_violation) / np.log(min(self.problem.tol, 0.5))).clip(0, 1)
            reached = np.where(continues, self.stage[subproblems] + within, len(self.alphas))
            self.update_progress((reached - self.reported_progress[subproblems]).sum())
            self.reported_progress[subproblems] = reached
