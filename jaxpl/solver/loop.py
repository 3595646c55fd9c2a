"""The proximal-gradient loop. It is written for one problem; callers batch it with `vmap`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpl.penalties.penalty import Penalty
from jaxpl.runtime.arrays import AnyArray

SUFFICIENT_DECREASE = 1e-4  # the decrease required of a step, as a fraction of its squared length
SLACK_DECAY = 0.9  # the fraction of past decreases by which later steps may increase the objective
STEP_SIZE_RANGE = (1e-8, 1e6)  # the least and the largest step size
TOL_MARGIN = 0.9  # callers solve a little past `tol`, since a scan rounds differently
MAX_STEPS = 500  # in a round
MODELLED_STEPS = 16  # the first steps of a round, which use a model of the Hessian where there is one
FORCING_FRACTION, INNER_STEPS = 0.1, 20  # a model is solved to this fraction of the violation, or for this many steps
SUBPROBLEMS = "subproblems"
MAX_UNFINISHED_FRACTION = 0.15  # of the subproblems, that a round leaves to the next
STEPS_PER_TEST = 6  # steps between the tests of subproblems that stop together; each test synchronises with the host


class SmoothLoss(NamedTuple):
    """The smooth, convex part of an objective."""

    gradient: Callable[[Array], Array]
    metric: Array | float = 1.0  # about the diagonal of the Hessian
    # A bound on the change in log curvature along a move.
    curvature_change: Callable[[Array], Array | float] = lambda move: 0.0
    hessian: Callable[[Array], Array] | None = None  # a cheap model of its product with a move


class State(NamedTuple):
    x: Array
    gradient: Array
    step: Array
    slack: Array  # how far the objective may rise: a running mean of past values, less the present one
    error: Array
    step_count: Array


def bound_loss_increase(smooth: SmoothLoss, move: Array, gradient: Array, slope_change: Array) -> Array:
    """Return an upper bound on the change in loss along `move`, over which the slope changed by `slope_change`.

    Differences of float32 losses fall below rounding error long before `tol` is met; slopes do not. The trapezoid rule
    (a factor of 1/2 on `slope_change`) is exact for a quadratic, convexity alone allows a factor of 1, and log
    curvature that changes by at most m allows 1 / (1 - exp(-m)) - 1 / m <= 1/2 + m / 12.
    """
    return jnp.sum(gradient * move) + jnp.minimum(0.5 + smooth.curvature_change(move) / 12, 1.0) * slope_change


def solve_quadratic_model(smooth: SmoothLoss, penalty: Penalty, tol: Array, state: State, limit: Array) -> Array:
    """Return an approximate minimiser of the penalty plus the quadratic given by the model of the Hessian."""
    hessian = smooth.hessian
    assert hessian is not None
    model = SmoothLoss(lambda x: state.gradient + hessian(x - state.x) / state.step, smooth.metric / state.step)
    return minimise(model, penalty, state.x, jnp.maximum(FORCING_FRACTION * state.error, tol / 2), limit).x


def take_proximal_step(smooth: SmoothLoss, penalty: Penalty, tol: Array, state: State) -> State:
    """Try one Barzilai-Borwein step. Accept it if it passes a non-monotone descent test, else shorten it.

    The first MODELLED_STEPS steps use the model of the Hessian, if there is one. An accurate model converges within
    them; otherwise the diagonal metric does better.
    """
    x, gradient, modelled = state.x, state.gradient, state.step_count < MODELLED_STEPS
    rate = state.step / smooth.metric
    trial = penalty.apply_prox(x - rate * gradient, rate)
    if smooth.hessian is not None:
        trial = jnp.where(modelled, solve_quadratic_model(smooth, penalty, tol, state, INNER_STEPS * modelled), trial)
    trial_gradient = smooth.gradient(trial)
    move = trial - x
    change = jnp.where(move != 0, trial_gradient - gradient, 0.0)
    slope_change = jnp.sum(move * change)
    length, secant = jnp.sum(smooth.metric * move**2), slope_change / jnp.sum(change**2 / smooth.metric)
    if smooth.hessian is not None:
        secant = jnp.where(modelled, jnp.sum(move * smooth.hessian(move)) / slope_change, secant)
    increase = bound_loss_increase(smooth, move, gradient, slope_change) + penalty.compute_increase(x, trial)
    is_accepted = increase <= state.slack - SUFFICIENT_DECREASE * length / state.step  # false for NaN
    secant = jnp.where(slope_change > 0, secant, 4 * state.step)
    return State(
        x=jnp.where(is_accepted, trial, x),
        gradient=jnp.where(is_accepted, trial_gradient, gradient),
        step=jnp.clip(jnp.where(is_accepted, secant, jnp.fmin(secant, state.step / 2)), *STEP_SIZE_RANGE),
        slack=jnp.where(is_accepted, SLACK_DECAY * (state.slack - increase), state.slack),
        error=jnp.where(is_accepted, jnp.max(penalty.compute_violation(trial, trial_gradient)), state.error),
        step_count=state.step_count + 1,
    )


def minimise(
    smooth: SmoothLoss, penalty: Penalty, start: Array, tol: Array, limit: Array, restart_cost_steps: int | None = None
) -> State:
    """Minimise loss + penalty until no violation exceeds `tol`, or for `limit` steps.

    Under `vmap` all subproblems wait for the slowest. Given `restart_cost_steps`, the cost of another round in steps,
    those along the axis SUBPROBLEMS stop together once it is cheaper to leave the last few unfinished.
    """
    smooth, gradient = smooth._replace(metric=penalty.equalise_metric(smooth.metric)), smooth.gradient(start)
    error = jnp.max(penalty.compute_violation(start, gradient))
    first = State(start, gradient, jnp.ones_like(error), jnp.zeros_like(error), error, jnp.int32(0))
    step = partial(take_proximal_step, smooth, penalty, tol)

    def is_unfinished(state: State) -> Array:
        return ~(state.error <= tol) & (state.step_count < limit)

    if restart_cost_steps is None:
        return lax.while_loop(is_unfinished, step, first)

    def step_if_unfinished(_: Array, state: State) -> State:
        return jax.tree.map(partial(jnp.where, is_unfinished(state)), step(state), state)

    def should_continue(state: State) -> Array:
        unfinished_count, steps = (
            lax.psum(is_unfinished(state) * 1.0, SUBPROBLEMS),
            lax.pmax(state.step_count, SUBPROBLEMS),
        )
        return unfinished_count * (restart_cost_steps + steps) > MAX_UNFINISHED_FRACTION * steps * lax.psum(
            is_unfinished(first) * 1.0, SUBPROBLEMS
        )

    return lax.while_loop(should_continue, partial(lax.fori_loop, 0, STEPS_PER_TEST, step_if_unfinished), first)


def compute_step_ratios(alphas: np.ndarray) -> np.ndarray:
    """Return, for each stage along the first axis, the next step in alpha divided by the last."""
    steps, ratios = np.diff(alphas, axis=0), np.zeros(alphas.shape)
    np.divide(steps[1:], steps[:-1], out=ratios[1:-1], where=steps[:-1] != 0)
    return ratios.clip(max=2)


def extrapolate(x: AnyArray, previous: AnyArray, step_ratio: AnyArray) -> AnyArray:
    """Return a warm start for the next alpha. Paths are nearly linear until a coefficient reaches zero."""
    extrapolated = x + step_ratio * (x - previous)
    return extrapolated * (extrapolated * x > 0)
