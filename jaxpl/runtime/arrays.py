"""Control flow for array code that is written once, and runs in NumPy on a CPU or compiled on an accelerator."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

type AnyArray = Any  # NumPy's or JAX's


class SubproblemState(Protocol):
    """A named tuple of arrays whose first axis runs over independent problems, the subproblems."""

    @property
    def is_active(self) -> AnyArray: ...


def take_subproblems[Tree](tree: Tree, index: AnyArray) -> Tree:
    """Return every array of `tree` indexed along its first axis."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def select_subproblems[Tree](mask: AnyArray, if_true: Tree, if_false: Tree) -> Tree:
    """Return the subproblems of `if_true` where `mask` (subproblems,) holds, and elsewhere those of `if_false`."""
    xp = mask.__array_namespace__()
    return jax.tree.map(lambda new, old: xp.where(mask.reshape(-1, *[1] * (new.ndim - 1)), new, old), if_true, if_false)


def iterate_subproblems[State: SubproblemState, Result](
    step: Callable[[State], State], state: State, get_result: Callable[[State], Result]
) -> Result:
    """Apply `step` to each subproblem until it is inactive, and return `get_result` of the final states.

    NumPy removes the inactive subproblems after each step. JAX needs constant shapes, and masks them.
    """
    if not isinstance(state.is_active, np.ndarray):
        masked_step = lambda state: select_subproblems(state.is_active, step(state), state)  # noqa: E731
        return get_result(lax.while_loop(lambda state: state.is_active.any(), masked_step, state))
    subproblems = np.arange(len(state.is_active))
    result = jax.tree.map(lambda leaf: np.empty((len(subproblems), *leaf.shape[1:]), leaf.dtype), get_result(state))
    while True:
        if not (is_active := state.is_active).all():
            jax.tree.map(
                partial(_assign_subproblems, subproblems[~is_active]),
                result,
                take_subproblems(get_result(state), ~is_active),
            )
            subproblems, state = subproblems[is_active], take_subproblems(state, is_active)
        if not len(subproblems):
            return result
        state = step(state)


def update_subproblems[Result](
    mask: AnyArray, function: Callable[..., Result], arguments: tuple[Any, ...], default: Result
) -> Result:
    """Return `function(*arguments)` where `mask` holds, and `default` elsewhere. NumPy overwrites `default`."""
    if not isinstance(mask, np.ndarray):
        return lax.cond(jnp.any(mask), lambda: select_subproblems(mask, function(*arguments), default), lambda: default)
    if mask.any():
        jax.tree.map(partial(_assign_subproblems, mask), default, function(*take_subproblems(arguments, mask)))
    return default


def _assign_subproblems(index: np.ndarray, target: np.ndarray, values: np.ndarray) -> None:
    target[index] = values
