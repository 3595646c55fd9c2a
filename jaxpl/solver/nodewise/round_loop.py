"""Many rounds in one compiled program: the scheduler of an accelerator.

Each iteration fills a few panels with pending subproblems, runs one round on them, and appends the solutions that have
ended a stage to a log. A subproblem is suspended when its working set is too narrow or its window of alphas is used up.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxpl.runtime.arrays import AnyArray
from jaxpl.solver.convergence import StallState, count_empty_stages, update_stall_state
from jaxpl.solver.nodewise.node_round import (
    NodeInputs,
    NodeOutcome,
    NodePlan,
    Subproblem,
    SubproblemPanels,
    solve_panels,
)
from jaxpl.solver.nodewise.set_buffer import WorkingSetArrays
from jaxpl.solver.nodewise.strategy import count_required_slots

PAGE_COUNT = 8  # of the log's coefficients; the host fetches only the pages in use
LOGGED_WIDTHS = 3  # along a path, the log has capacity for this many full working sets per subproblem


class LoopPlan(NamedTuple):
    """What the program is specialised to, beside the shapes."""

    round: NodePlan
    panel_size: int  # subproblems
    step_limit: int  # in one round
    scan_steps: int  # the time of a panel's scan, in proximal steps
    step_budget: int  # the program returns once its rounds have taken this many steps
    can_grow: bool  # whether a wider working set exists


class SubproblemTable(NamedTuple):
    """The subproblems of one call, sorted by design. Unused rows, and always the last, are padding."""

    design_starts: AnyArray  # (designs + 1,) the first row of each design
    node: Int[AnyArray, " rows"]
    alphas: Float[AnyArray, "rows window"]  # from each subproblem's current stage on
    step_ratios: Float[AnyArray, "rows window"]
    stage_count: Int[AnyArray, " rows"]  # of the window to solve; 0 for padding
    sets: WorkingSetArrays  # (rows, width)
    stalls: StallState  # (rows,)
    column_count: AnyArray  # slots below this hold slopes
    slots_per_output: AnyArray
    max_weight: AnyArray  # the largest finite penalty weight


class Records(NamedTuple):
    """One entry for each solution in the log."""

    row: AnyArray
    stage: AnyArray  # within the window
    end_stage: AnyArray
    size: AnyArray  # its number of coefficients
    kkt: AnyArray
    deviance: AnyArray


class Log(NamedTuple):
    record_count: AnyArray
    records: Records
    coefficient_count: AnyArray
    slots: AnyArray  # of the non-zero coefficients, in the order of the records
    values: AnyArray


class LoopState(NamedTuple):
    sets: WorkingSetArrays  # `predictors` has capacity for the candidates too; `pinned` never changes, and is None
    stage: Int[AnyArray, " rows"]  # within the window
    required_width: Int[AnyArray, " rows"]
    stalls: StallState
    log: Log
    step_count: AnyArray


def run_rounds(plan: LoopPlan, inputs: NodeInputs, tables: SubproblemTable) -> LoopState:
    """Run rounds until no subproblem is pending, the log is full or the step budget is spent.

    `tables` and the result have a leading axis of length 1, which is this device's part of the call.
    """
    table = jax.tree.map(lambda leaf: leaf[0], tables)
    width = table.sets.start.shape[1]
    subproblems_per_round = plan.panel_size * plan.round.panels_per_loop

    def find_pending(state: LoopState) -> Array:
        return (state.stage < table.stage_count) & (state.required_width <= width)

    def should_continue(state: LoopState) -> Array:
        log = state.log
        has_room = log.record_count + subproblems_per_round <= len(log.records.row)
        has_room &= log.coefficient_count + subproblems_per_round * width <= len(log.values)
        return find_pending(state).any() & has_room & (state.step_count < plan.step_budget)

    def run_round(state: LoopState) -> LoopState:
        designs, rows = _fill_panels(plan, table, find_pending(state))
        limits = jnp.full(len(designs), plan.step_limit, jnp.int32)
        outcome = solve_panels(
            plan.round, inputs, SubproblemPanels(designs, limits, _gather_subproblems(table, state, rows))
        )
        outcome = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), outcome)
        return _apply_outcome(plan, inputs, table, state, rows.ravel(), outcome)

    final = lax.while_loop(should_continue, run_round, _create_state(plan, inputs, table))
    log = final.log._replace(
        slots=jnp.split(final.log.slots, PAGE_COUNT), values=jnp.split(final.log.values, PAGE_COUNT)
    )
    return jax.tree.map(lambda leaf: leaf[None], final._replace(log=log))


def _create_state(plan: LoopPlan, inputs: NodeInputs, table: SubproblemTable) -> LoopState:
    predictors, start, previous, _ = table.sets
    (row_count, window), width = table.alphas.shape, start.shape[1]
    spare_rows = plan.panel_size * plan.round.panels_per_loop
    record_capacity = row_count * window + spare_rows
    coefficient_capacity = (row_count * min(window, LOGGED_WIDTHS) + spare_rows) * width
    coefficient_capacity += -coefficient_capacity % PAGE_COUNT
    zero = jnp.int32(0)
    integers, reals = partial(jnp.zeros, dtype=jnp.int32), partial(jnp.zeros, dtype=start.dtype)
    records = Records(*[integers(record_capacity)] * 4, *[reals(record_capacity)] * 2)
    predictors = jnp.pad(predictors, ((0, 0), (0, plan.round.candidates)), constant_values=inputs.null)
    return LoopState(
        sets=WorkingSetArrays(predictors, start, previous, None),
        stage=integers(row_count),
        required_width=integers(row_count),
        stalls=table.stalls,
        log=Log(zero, records, zero, integers(coefficient_capacity), reals(coefficient_capacity)),
        step_count=zero,
    )


def _fill_panels(plan: LoopPlan, table: SubproblemTable, is_pending: Array) -> tuple[Array, Array]:
    """Return the first designs (panels,) with pending rows, and the first such rows (panels, subproblems) of each.

    An unused position holds the row count: a gather clips it to the padding row, and a scatter drops it.
    """
    row_count = len(is_pending)
    pending_before = jnp.cumulative_sum(is_pending, dtype=jnp.int32, include_initial=True)
    ranks = jnp.where(is_pending, pending_before[:-1], row_count)
    pending_rows = jnp.zeros(row_count, jnp.int32).at[ranks].set(jnp.arange(row_count, dtype=jnp.int32), mode="drop")
    bounds = pending_before[table.design_starts]
    busy_count = jnp.cumsum(bounds[1:] > bounds[:-1])
    designs = jnp.sum(busy_count <= jnp.arange(plan.round.panels_per_loop)[:, None], axis=1, dtype=jnp.int32)
    first, last = (bounds.at[designs + offset].get(mode="clip")[:, None] for offset in (0, 1))
    ranks = first + jnp.arange(plan.panel_size)
    rows = jnp.where(ranks < last, pending_rows.at[ranks].get(mode="clip"), row_count)
    return jnp.minimum(designs, len(busy_count) - 1), rows


def _gather[Tree](tree: Tree, *index: Array) -> Tree:
    return jax.tree.map(lambda leaf: leaf.at[index].get(mode="clip"), tree)


def _scatter[Tree](tree: Tree, index: Array, values: Tree) -> Tree:
    return jax.tree.map(lambda leaf, part: leaf.at[index].set(part.astype(leaf.dtype), mode="drop"), tree, values)


def _gather_subproblems(table: SubproblemTable, state: LoopState, rows: Array) -> Subproblem:
    predictors, start, previous, pinned = _gather(state.sets._replace(pinned=table.sets.pinned), rows)
    alpha, step_ratio = _gather((table.alphas, table.step_ratios), rows, _gather(state.stage, rows))
    predictors = predictors[..., : start.shape[-1]]
    return Subproblem(_gather(table.node, rows), alpha, step_ratio, predictors, start, previous, pinned)


def _apply_outcome(
    plan: LoopPlan, inputs: NodeInputs, table: SubproblemTable, state: LoopState, rows: Array, outcome: NodeOutcome
) -> LoopState:
    stage, stalls, alphas = _gather((state.stage, state.stalls, table.alphas), rows)
    stalls, has_ended = update_stall_state(stalls, outcome.kkt, outcome.is_growing, inputs.tol)
    has_ended &= rows < len(table.node)
    is_converged = outcome.kkt <= inputs.tol
    values = jnp.where(is_converged[:, None], outcome.previous, outcome.start)
    slots = outcome.predictors[:, : values.shape[1]]
    has_neighbours = ((values != 0) & (slots % table.slots_per_output < table.column_count)).any(axis=1)
    alpha = _gather(table.alphas, rows, stage)
    empty_stages = count_empty_stages(alphas.T, alpha, outcome.excess, table.max_weight)
    end_stage = jnp.maximum(stage + 1, jnp.where(is_converged & ~has_neighbours, empty_stages, 0))
    records = Records(rows, stage, end_stage, jnp.sum(values != 0, axis=1), outcome.kkt, outcome.deviance)
    required_width = count_required_slots(outcome.kept, outcome.violators, plan.round.candidates) * plan.can_grow
    sets = WorkingSetArrays(outcome.predictors, outcome.start, outcome.previous, None)
    return LoopState(
        *_scatter(state[:4], rows, (sets, jnp.where(has_ended, end_stage, stage), required_width, stalls)),
        log=_append_solutions(state.log, has_ended, records, slots, values),
        step_count=state.step_count + plan.scan_steps + outcome.steps.max(),
    )


def _append_solutions(log: Log, is_logged: Array, records: Records, slots: Array, values: Array) -> Log:
    is_stored = is_logged[:, None] & (values != 0)
    sizes = jnp.where(is_logged, records.size, 0).astype(jnp.int32)
    record_ends, coefficient_ends = jnp.cumsum(jnp.stack([is_logged.astype(jnp.int32), sizes]), axis=1, dtype=jnp.int32)
    record_index = jnp.where(is_logged, log.record_count + record_ends - 1, len(log.records.row))
    index = (log.coefficient_count + coefficient_ends - sizes)[:, None] + jnp.cumsum(is_stored, axis=1) - 1
    return Log(
        log.record_count + record_ends[-1],
        _scatter(log.records, record_index, records),
        log.coefficient_count + coefficient_ends[-1],
        *_scatter((log.slots, log.values), jnp.where(is_stored, index, len(log.values)), (slots, values)),
    )
