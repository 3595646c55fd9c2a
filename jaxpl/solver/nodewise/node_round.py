"""One round of one node's regression: solve on the working set, scan the rest, refill the set."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxpl.penalties.group import GroupNorm, compute_size_factor
from jaxpl.penalties.l1 import L1
from jaxpl.penalties.penalty import FORBIDDEN_THRESHOLD, Penalty, compute_thresholds
from jaxpl.runtime.arrays import AnyArray
from jaxpl.runtime.products import multiply
from jaxpl.solver.batch import select_design, vmap_in_chunks
from jaxpl.solver.initial_slots import UNPINNED
from jaxpl.solver.loop import SUBPROBLEMS, TOL_MARGIN, State, extrapolate
from jaxpl.solver.nodewise.screen import ScreenOperands, rescan_uncertain, screen_columns
from jaxpl.solver.operators import Data, Operator, Regression, build_correlation_operator
from jaxpl.solver.scan import ScanPredictors, find_top_violators, find_top_violators_in_tiles
from jaxpl.solver.signatures import KernelSignature, SignatureNodes

MIN_GROWING_VIOLATION = 1e-3  # a violation that a working set which is too small can still explain


class NodePlan(NamedTuple):
    """What a compiled round is specialised to, beside the shapes."""

    signature: KernelSignature
    groups: int  # of the group penalty; 0 for the L1 norm
    operator: Callable[..., Operator]
    minimise: Callable[..., State]
    restart_cost_steps: int | None  # see `loop.minimise`
    all_columns: bool
    candidates: int  # 0 skips the scan
    nodes_per_loop: int  # few enough to stay in the cache, and not to wait long for the slowest
    panels_per_loop: int


class NodeInputs(NamedTuple):
    data: Data  # with a leading axis of designs, as `scanned` has
    scanned: Array | None  # the rows of z that `targets` lists; None if that is z itself
    screen_operands: ScreenOperands | None  # the same rows for the screen, where it pays
    targets: ScanPredictors
    tol: Array
    null: Array  # the row of zeros that empty slots and idle subproblems point to
    members: SignatureNodes | None  # if the signature has levels
    growth: Array  # see `penalties.group.compute_size_factor`


class Subproblem(NamedTuple):
    node: AnyArray
    alpha: AnyArray
    step_ratio: AnyArray  # the next step in alpha, as a multiple of the last
    predictors: Int[AnyArray, " k"]  # the working set; for a node with several outputs, each output's in turn
    start: Float[AnyArray, " k"]
    previous: Float[AnyArray, " k"]  # the solution at the previous alpha
    pinned: Float[AnyArray, " k"] | None  # the weight of a slot that never leaves the set; else UNPINNED


class SubproblemPanels(NamedTuple):
    """A panel is some subproblems of one design. They share the matrix product of their scan."""

    design_index: Int[AnyArray, " panels"]  # the design
    limit: Int[AnyArray, " panels"]  # of steps; 0 for an idle panel
    subproblems: Subproblem  # (panels, nodes, ...)


class NodeOutcome(NamedTuple):
    predictors: AnyArray  # (k + candidates,) kept slots stay where they were; the others hold the best candidates
    start: AnyArray  # for the next round; extrapolated if this one met `tol`
    previous: AnyArray  # the solution, if this round met `tol`
    kkt: AnyArray
    excess: AnyArray  # the largest violation among the zeros; negative if all are below their thresholds
    deviance: AnyArray
    kept: AnyArray
    violators: AnyArray
    is_growing: AnyArray  # more is entering the working set than fits, so the violation need not fall yet
    steps: AnyArray


class NodeSolution(NamedTuple):
    x: Array  # (k,)
    is_kept: Array  # (k,)
    error: Array
    excess: Array  # (k,) each zero's violation
    deviance: Array
    residual: Array  # see `Operator.finish`
    steps: Array


def solve_node(plan: NodePlan, inputs: NodeInputs, limit: Array, subproblem: Subproblem) -> NodeSolution:
    """Minimise one node's objective on its working set, for at most `limit` steps."""
    data, signature, members = inputs.data, plan.signature, inputs.members
    width = len(subproblem.predictors) // signature.outputs
    index = jnp.arange(width) if plan.all_columns else subproblem.predictors
    weight = inputs.targets.weight[subproblem.predictors[:width]]
    is_pinned = jnp.zeros(width, bool) if subproblem.pinned is None else subproblem.pinned[:width] != UNPINNED
    if subproblem.pinned is not None:
        weight = jnp.where(is_pinned, subproblem.pinned[:width], weight)
    is_padding = subproblem.node == inputs.null
    owner = index if data.blocks is None else data.blocks.owner[index]
    weight = jnp.where((owner == subproblem.node) | is_padding, jnp.inf, weight)
    penalty = _build_penalty(plan, inputs, subproblem, index, weight)
    levels = None if members is None else members.levels.take(members.member_index[subproblem.node])
    start = subproblem.start.reshape(signature.outputs, width) if signature.levels else subproblem.start
    operator = plan.operator(
        Regression(signature.family, data, subproblem.node, None if plan.all_columns else index, levels), start
    )
    minimise = (
        plan.minimise
        if plan.restart_cost_steps is None
        else partial(plan.minimise, restart_cost_steps=plan.restart_cost_steps)
    )
    state = minimise(operator.smooth, penalty, start, TOL_MARGIN * inputs.tol, limit)
    excess = jnp.where(state.x == 0, penalty.compute_violation(state.x, state.gradient), -jnp.inf)
    # No claim finer than the rounding of the coefficients themselves.
    error = jnp.maximum(state.error, np.finfo(weight.dtype).eps * jnp.sum(jnp.abs(state.x)))
    is_kept = (state.x != 0) | (weight == 0) | is_pinned
    return NodeSolution(
        state.x.ravel(), is_kept.ravel(), error, excess.ravel(), *operator.finish(state.x), state.step_count
    )


def _build_penalty(plan: NodePlan, inputs: NodeInputs, subproblem: Subproblem, index: Array, weight: Array) -> Penalty:
    if (blocks := inputs.data.blocks) is None:
        return L1(compute_thresholds(subproblem.alpha, weight))
    size = blocks.rank[subproblem.node] * blocks.rank[index]
    return GroupNorm(
        compute_thresholds(subproblem.alpha, weight * compute_size_factor(size, inputs.growth)),
        blocks.group[index],
        plan.groups,
        size,
    )


def scan_node(plan: NodePlan, inputs: NodeInputs, subproblem: Subproblem, solved: NodeSolution) -> tuple[Array, Array]:
    """Return the excesses and the rows of the largest violators outside the working set."""
    targets = inputs.targets
    masked = targets.position[
        jnp.append(jnp.where(solved.is_kept, subproblem.predictors, subproblem.node), subproblem.node)
    ]
    if targets.tiles is not None:
        is_masked = jnp.zeros(targets.columns.size, bool).at[masked].set(True)
        return find_top_violators_in_tiles(
            inputs.data.z, solved.residual, is_masked, subproblem.alpha, targets, plan.candidates
        )
    if plan.operator is not build_correlation_operator:
        gradient = multiply(inputs.data.z if inputs.scanned is None else inputs.scanned, solved.residual)
    else:
        gradient = solved.residual if inputs.scanned is None else solved.residual[targets.columns.ravel()]
    return find_top_violators(gradient.at[masked].set(0.0, mode="drop"), subproblem.alpha, targets, plan.candidates)


def screen_node(
    plan: NodePlan, inputs: NodeInputs, subproblem: Subproblem, solved: NodeSolution
) -> tuple[Array, Array, Array]:
    """`scan_node` in low precision, with a bound on the excess of the columns that were not recomputed."""
    assert inputs.screen_operands is not None
    known = jnp.append(subproblem.predictors, subproblem.node)
    excess = jnp.append(
        jnp.where(solved.is_kept | (solved.excess < -FORBIDDEN_THRESHOLD / 2), -jnp.inf, solved.excess), -jnp.inf
    )
    weight = inputs.targets.bucket_weight
    return screen_columns(
        inputs.data.z, inputs.screen_operands, weight, plan.candidates, solved.residual, subproblem.alpha, known, excess
    )


def scan_panel(
    plan: NodePlan, inputs: NodeInputs, subproblems: Subproblem, solved: NodeSolution
) -> tuple[Array, Array, Array]:
    """Return the candidates' excesses, the candidates, and an upper bound on any excess."""

    def scan(nodes: Array | slice) -> tuple[Array, Array]:
        return jax.vmap(partial(scan_node, plan, inputs))(
            *jax.tree.map(lambda leaf: leaf[nodes], (subproblems, solved))
        )

    if inputs.screen_operands is not None:
        return rescan_uncertain(jax.vmap(partial(screen_node, plan, inputs))(subproblems, solved), scan, inputs.tol)
    top, candidates = scan(slice(None))
    return top, candidates, top[:, 0]


def refill_node(
    plan: NodePlan, inputs: NodeInputs, subproblem: Subproblem, solved: NodeSolution, scanned: tuple[Array, ...] | None
) -> NodeOutcome:
    """Put the candidates in the free slots, and extrapolate the warm start if the round has met `tol`."""
    x, is_kept, error, excess, deviance, _, steps = solved
    index, excess, violators, null = subproblem.predictors, excess.max(), jnp.int32(0), inputs.null
    if scanned is not None:
        top, candidates, upper_bound = scanned
        excess, violators = jnp.maximum(excess, upper_bound), jnp.sum(top > inputs.tol)
        candidates = jnp.append(jnp.where(top > -jnp.inf, candidates, null), null)
        is_free = jnp.append(~is_kept, jnp.ones(plan.candidates, bool))
        rank = jnp.minimum(jnp.cumsum(is_free) - 1, plan.candidates)
        index = jnp.where(is_free, candidates[rank], jnp.pad(index, (0, plan.candidates)))
    kkt = jnp.maximum(error, excess)
    is_converged = kkt <= inputs.tol
    start = jnp.where(is_converged, extrapolate(x, subproblem.previous, subproblem.step_ratio), x)
    previous = jnp.where(is_converged | (x == 0), x, subproblem.previous)
    is_growing = (violators >= max(plan.candidates, 1)) & (kkt > MIN_GROWING_VIOLATION)
    return NodeOutcome(index, start, previous, kkt, excess, deviance, jnp.sum(is_kept), violators, is_growing, steps)


def solve_panels(plan: NodePlan, inputs: NodeInputs, panels: SubproblemPanels) -> NodeOutcome:
    """Run one round on a call's panels, `plan.panels_per_loop` of them at a time."""

    def solve_panel(design_index: Array, limit: Array, subproblems: Subproblem) -> NodeOutcome:
        members = inputs.members and inputs.members._replace(levels=select_design(inputs.members.levels, design_index))
        data, rows, screen_operands = select_design(inputs[:3], design_index)
        design_inputs = inputs._replace(data=data, scanned=rows, screen_operands=screen_operands, members=members)
        solved = vmap_in_chunks(
            partial(solve_node, plan, design_inputs, limit), subproblems, plan.nodes_per_loop, SUBPROBLEMS
        )
        scanned = scan_panel(plan, design_inputs, subproblems, solved) if plan.candidates else None
        return jax.vmap(partial(refill_node, plan, design_inputs))(subproblems, solved, scanned)

    def run_loop(loop_panels: SubproblemPanels) -> NodeOutcome:
        return vmap_in_chunks(lambda panel: solve_panel(*panel), loop_panels, plan.panels_per_loop)

    if len(panels.design_index) == plan.panels_per_loop:
        return run_loop(panels)
    loops = jax.tree.map(lambda leaf: leaf.reshape(-1, plan.panels_per_loop, *leaf.shape[1:]), panels)
    traced = jax.jit(run_loop)

    def store_outcome(index: Array, outcomes: NodeOutcome) -> NodeOutcome:
        outcome = traced(jax.tree.map(lambda leaf: leaf[index], loops))
        return jax.tree.map(
            lambda whole, part: lax.dynamic_update_index_in_dim(whole, part, index, 0), outcomes, outcome
        )

    shapes = traced.eval_shape(jax.tree.map(lambda leaf: leaf[0], loops))
    initial = jax.tree.map(lambda leaf: jnp.zeros((len(loops.design_index), *leaf.shape), leaf.dtype), shapes)
    used_count = jnp.sum(loops.limit[:, 0] > 0, dtype=jnp.uint32)  # the unused loops come last
    outcomes = lax.fori_loop(jnp.uint32(0), used_count, store_outcome, initial)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), outcomes)
