"""The rules that end a stage of a path. They accept NumPy arrays on the host and JAX arrays on a device."""

from typing import NamedTuple

from jaxpl.runtime.arrays import AnyArray

REQUIRED_DECREASE = 0.9  # a round stalls unless the violation falls to this fraction of `least_violation`
MAX_STALLS = 100  # at either limit a stage ends, and is reported as not converged
MAX_ROUNDS = 1000
# A round with shared parameters takes a full budget of steps. Reaching `tol` takes about 90 decreases, which a problem
# that stalls for this many rounds at each cannot complete within MAX_ROUNDS.
MAX_SHARED_STALLS = 12
ROUNDING_FLOOR = 30  # times the machine epsilon
UNRECOVERABLE_STALL_COST = 20  # for a violation that is below the rounding floor, not finite, or exactly repeated


class StallState(NamedTuple):
    """Per subproblem, the progress within the current stage."""

    least_violation: AnyArray  # after the last round that did not stall; infinite at the start of a stage
    stall_count: AnyArray
    round_count: AnyArray


def update_stall_state(
    state: StallState, kkt: AnyArray, is_growing: AnyArray, tol: AnyArray, is_shared: bool = False
) -> tuple[StallState, AnyArray]:
    """Return the state after a round that left the violation `kkt`, and a mask of where the stage has ended.

    A subproblem whose working set `is_growing` does not stall, since its violation need not fall yet.
    """
    xp = kkt.__array_namespace__()
    has_improved = (is_growing | (kkt < REQUIRED_DECREASE * state.least_violation)) & xp.isfinite(kkt)
    is_above_rounding = kkt > ROUNDING_FLOOR * xp.finfo(tol.dtype).eps
    is_unrecoverable = ~is_above_rounding | xp.isinf(kkt) | (kkt == state.least_violation)
    stall_cost = xp.where(
        is_unrecoverable, UNRECOVERABLE_STALL_COST, MAX_STALLS // MAX_SHARED_STALLS if is_shared else 1
    )
    stall_count = xp.where(has_improved, 0, state.stall_count + stall_cost)
    has_ended = (kkt <= tol) | (stall_count >= MAX_STALLS) | (state.round_count >= MAX_ROUNDS)
    updated = StallState(
        least_violation=xp.where(has_ended, xp.inf, xp.where(has_improved, kkt, state.least_violation)),
        stall_count=xp.where(has_ended, 0, stall_count),
        round_count=xp.where(has_ended, 0, state.round_count + 1),
    )
    return updated, has_ended


def count_empty_stages(alphas: AnyArray, alpha: AnyArray, excess: AnyArray, max_weight: AnyArray) -> AnyArray:
    """Return how many of the descending `alphas` (stages, subproblems) add no neighbour to a node without any.

    `excess` is the largest gradient less its threshold at `alpha`, which is negative. Lowering alpha by d raises it by
    at most `d * max_weight`.
    """
    return (alphas >= alpha + excess / max_weight).sum(axis=0)
