"""optax's L-BFGS for discrete nodes with nothing penalised. It stands in for `loop.minimise`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpl.penalties.penalty import Penalty
from jaxpl.solver.loop import SUFFICIENT_DECREASE, SmoothLoss, State, bound_loss_increase


def minimise_smooth(smooth: SmoothLoss, penalty: Penalty, start: Array, tol: Array, limit: Array) -> State:
    """Minimise over the coordinates whose threshold is 0; the others stay at zero.

    optax's line searches compare float32 losses, which stop resolving descent before `tol` is met,
    so the steps are shortened by the proximal loop's own test instead.
    """
    import optax

    memory = optax.scale_by_lbfgs(memory_size=6)
    unit = (penalty.threshold == 0) * lax.rsqrt(smooth.metric)

    def step(carry: tuple[State, Any]) -> tuple[State, Any]:
        state, history = carry
        direction, updated = memory.update(unit * state.gradient, history, state.x * jnp.sqrt(smooth.metric))
        move = -state.step * unit * direction
        gradient = smooth.gradient(state.x + move)
        increase = bound_loss_increase(smooth, move, state.gradient, jnp.sum(move * (gradient - state.gradient)))
        is_accepted = increase <= SUFFICIENT_DECREASE * jnp.sum(move * state.gradient)
        moved = state._replace(x=state.x + move, gradient=gradient, step=jnp.ones_like(increase), error=error(gradient))
        stayed = state._replace(step=state.step / 2)
        state, history = jax.tree.map(
            lambda new, old: jnp.where(is_accepted, new, old), (moved, updated), (stayed, history)
        )
        return state._replace(step_count=state.step_count + 1), history

    def error(gradient: Array) -> Array:
        return jnp.max(penalty.compute_dual_norm(gradient) * (penalty.threshold == 0))

    gradient, one = smooth.gradient(start), jnp.ones((), start.dtype)
    first = State(start, gradient, one, 0 * one, error(gradient), jnp.int32(0))
    return lax.while_loop(
        lambda carry: ~(carry[0].error <= tol) & (carry[0].step_count < limit), step, (first, memory.init(start))
    )[0]
