"""The solver's entry points: any coupling, along a path or at one alpha."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxpl.errors import InputError
from jaxpl.memory import MIN_CHECKED_BYTES, format_bytes
from jaxpl.options import Options
from jaxpl.parallel import ceil_div
from jaxpl.solver.driver import collect_solutions, run_path, solve_subproblems
from jaxpl.solver.problem import Problem, Solution, concatenate_solutions, create_empty_solution, select_latest_solution

BYTES_PER_COEFFICIENT = 160  # in the working sets, the results and the edge table together
PILOT_SUBPROBLEMS = 64


def broadcast_alphas(problem: Problem, alphas: np.ndarray) -> np.ndarray:
    """Return `alphas` (stages,), (stages, p) or (stages, subproblems) as (stages, subproblems)."""
    stages, batch = np.asarray(alphas, float).reshape(len(alphas), -1), problem.batch
    if stages.shape[1] == batch.p:
        stages = np.tile(stages, len(batch))
    return np.broadcast_to(stages, (len(stages), batch.subproblem_count))


def iterate_path(
    problem: Problem,
    alphas: np.ndarray,
    should_continue: Callable[[Solution], bool],
    start: Solution | None = None,
) -> None:
    """Pass the whole solution at each alpha in turn to `should_continue`, until that returns False."""
    batch, alphas = problem.batch, broadcast_alphas(problem, alphas)
    pieces, reached = [], np.where(batch.usable, 0, len(alphas))
    if not batch.usable.all():
        unusable = create_empty_solution(batch).take(np.flatnonzero(~batch.usable))
        pieces.append(replace(unusable, end_stage=reached[unusable.subproblems]))
    reported_count, stopped = 0, False

    def flush() -> None:
        nonlocal reported_count, stopped
        while not stopped and reported_count < reached.min():
            solution = select_latest_solution(
                batch,
                concatenate_solutions([piece for piece in pieces if piece.stage.min() <= reported_count]),
                reported_count,
            )
            stopped, reported_count = (
                not should_continue(replace(solution, alpha=alphas[reported_count])),
                reported_count + 1,
            )
            # A few subproblems that run ahead should not keep a large piece alive.
            pieces[:] = [
                p.take(np.flatnonzero(p.end_stage > reported_count))
                for p in pieces
                if p.end_stage.max() > reported_count
            ]

    def visit(solution: Solution) -> np.ndarray:
        pieces.append(solution)
        reached[solution.subproblems] = solution.end_stage
        flush()
        return np.full(len(solution.subproblems), not stopped)

    run_path(problem, alphas, visit, start)
    flush()


def solve_path(problem: Problem, alphas: np.ndarray, start: Solution | None = None) -> list[Solution]:
    """Return the solution at each of the descending `alphas`, from the warm `start`."""
    batch, alphas = problem.batch, broadcast_alphas(problem, alphas)
    joined = collect_solutions(problem, alphas, start, batch.usable)
    return [replace(select_latest_solution(batch, joined, stage), alpha=alpha) for stage, alpha in enumerate(alphas)]


def solve_problem(problem: Problem, alpha: np.ndarray | float, start: Solution | None = None) -> Solution:
    """Return the solution at `alpha`. Where float32 cannot certify shared parameters, it is refined in float64."""
    (solution,), batch = solve_path(problem, np.asarray(alpha, float)[None], start), problem.batch
    if not _is_limited_by_rounding(problem, solution):
        return solution
    finer = type(batch)(batch.designs, replace(batch.device_context, dtype=np.dtype(np.float64)))
    return solve_path(replace(problem, batch=finer), np.asarray(alpha, float)[None], solution)[0]


def _is_limited_by_rounding(problem: Problem, solution: Solution) -> bool:
    """A hub that its neighbours predict almost exactly has shared parameters too large to certify in float32."""
    if not problem.shared or solution.kkt.max() <= problem.tol or not problem.batch.device_context.has_float64:
        return False
    rounding = np.finfo(problem.batch.device_context.dtype).eps * abs(solution.coefficients).sum(axis=1).max()
    return bool(2 * rounding > max(problem.tol, Options.tol))


def require_memory_for_alphas(problem: Problem, alphas: np.ndarray) -> None:
    """Raise InputError if the networks at `alphas` would exceed memory, as estimated from a sample of the nodes."""
    batch, alphas = problem.batch, broadcast_alphas(problem, alphas)
    device_context, subproblems = batch.device_context, np.flatnonzero(batch.usable)
    max_bytes = len(subproblems) * min(batch.p, batch.rows) * BYTES_PER_COEFFICIENT
    available_bytes = device_context.get_host_memory() if max_bytes > MIN_CHECKED_BYTES else np.inf
    available_bytes = (
        min(available_bytes, device_context.budget) if device_context.is_cpu or problem.shared else available_bytes
    )
    if max_bytes <= available_bytes:
        return
    sampled = np.zeros(batch.subproblem_count, bool)
    sampled[subproblems[:: ceil_div(len(subproblems), PILOT_SUBPROBLEMS)]] = True
    pilot = solve_subproblems(replace(problem, coupling="or", tol=max(problem.tol, 1e-3)), alphas[-1], None, sampled)
    coefficients = pilot.count_slopes(batch.nodes)[sampled].mean() * len(subproblems)
    if coefficients * BYTES_PER_COEFFICIENT > available_bytes:
        raise InputError(
            f"alpha={alphas[-1].min():g} gives about {coefficients:,.0f} coefficients, which need "
            f"{format_bytes(coefficients * BYTES_PER_COEFFICIENT)} of memory, and "
            f"{format_bytes(available_bytes)} is available: "
            "raise alpha or `memory`, or ask for a number of `edges`"
        )
