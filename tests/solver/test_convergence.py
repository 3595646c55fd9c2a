"""The rule that ends a stage, on given sequences of KKT violations."""

import numpy as np
import pytest

from jaxpl.solver.convergence import StallState, update_stall_state

TOL = np.float32(1e-4)


def count_shared_rounds(decay):
    """Return the rounds until a stage ends, and whether it met `tol`, if each multiplies the violation by `decay`."""
    state = StallState(np.array([np.inf]), np.zeros(1, int), np.zeros(1, int))
    round_count, has_ended = 0, False
    while not has_ended:
        round_count += 1
        violation = np.array([0.4 * decay**round_count])
        state, (has_ended,) = update_stall_state(state, violation, False, TOL, is_shared=True)
    return round_count, violation[0] <= TOL


@pytest.mark.parametrize("decay", [0.998, 0.993, np.nan])
def test_shared_stage_stops_early_if_it_cannot_reach_tol(decay):
    round_count, is_converged = count_shared_rounds(decay)
    assert round_count < 15 and not is_converged


def test_slow_shared_stage_continues_if_it_can_reach_tol():
    round_count, is_converged = count_shared_rounds(0.985)
    assert round_count > 500 and is_converged
