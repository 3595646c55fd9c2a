"""How subproblems are divided into calls. A call runs panels in sequence, and a panel has nodes.

A panel is as large as memory allows, since its nodes share one matrix product. The subproblems of one loop are few
enough to stay in the cache. A call lasts at most about a second, so that Ctrl-C is prompt.
"""

from typing import NamedTuple

import numpy as np

from jaxpl.parallel import ceil_div, round_up
from jaxpl.solver.batch import MIN_PANEL_SIZE
from jaxpl.solver.lbfgs import minimise_smooth
from jaxpl.solver.loop import MAX_STEPS, minimise
from jaxpl.solver.nodewise.node_round import NodePlan
from jaxpl.solver.nodewise.round_loop import LoopPlan
from jaxpl.solver.nodewise.strategy import Step, Strategy
from jaxpl.solver.operators import build_correlation_operator
from jaxpl.solver.scan import MIN_BUCKETS
from jaxpl.solver.shapes import round_down_to_power_of_two, round_up_size, round_up_to_power_of_two

TYPICAL_STEPS, MIN_STEPS = 20, 20  # in a round: what is planned for, and the least that is allowed
MIN_CANDIDATES = 16
MIN_PARALLEL_FLOPS = 1e8  # operations, beyond which a design's nodes are shared among the cores
MAX_UNPADDED_BLOCKS = 32  # up to this many nodes with several outputs, padding them costs more than another executable
# An accelerator's calls are measured in proximal steps of a full panel, which take about 0.1 ms each.
CALL_STEPS = 8000
ROUND_STEPS = 4  # the fixed cost of a round
STEP_FLOPS = 5e9  # of a float32 product that takes as long as a step
SCREEN_SPEEDUP = 6
TABLE_SLOTS = 2**22  # the most in the working sets of one call
TABLE_ROUNDS = 64  # the most rounds that one pass over a call's subproblems may take


class CallShape(NamedTuple):
    plan: NodePlan
    panels: int  # over all devices
    nodes: int  # in a panel
    limit: int  # steps in one round


def choose_call_shape(strategy: Strategy, width: int) -> CallShape:
    batch, tuning, step = strategy.batch, strategy.tuning, strategy.choose_operator(width)
    step_bytes, held_bytes = _estimate_bytes(strategy, step, width)
    flops = 2 * TYPICAL_STEPS * step.multiplications + 2 * strategy.scanned * batch.rows
    max_subproblems = batch.count_fitting_subproblems(held_bytes, flops)
    max_panel_size = min(
        max_subproblems, max(round_down_to_power_of_two(tuning.step_bytes / step_bytes), MIN_PANEL_SIZE)
    )
    is_light = strategy.all_columns or strategy.is_standard  # no product with all columns is held
    nodes = _choose_panel_size(strategy, min(max_panel_size, tuning.panel_nodes * (2 if is_light else 1)), flops)
    in_cache = round_down_to_power_of_two(min(tuning.cache_bytes / step_bytes, max_panel_size))
    loop_size = min(in_cache, tuning.nodes_per_loop)
    loop_size = nodes if strategy.all_columns or nodes <= loop_size else int(np.gcd(nodes, loop_size))
    # Small designs, which fit in a panel each, iterate side by side.
    designs = ceil_div(1 if strategy.is_standard else len(batch), devices := len(batch.device_context.devices))
    parallel_designs = (
        min(round_down_to_power_of_two(in_cache / nodes), designs)
        if loop_size == nodes >= _count_panel_nodes(strategy)
        else 1
    )
    loop_count = min(
        round_down_to_power_of_two(tuning.round_flops / (flops * nodes * parallel_designs)), tuning.loops_per_call
    )
    if strategy.is_standard:
        loop_count = min(loop_count, tuning.loops_per_call // 2)
    if strategy.all_columns:
        loop_count = min(
            loop_count, round_down_to_power_of_two(designs / parallel_designs / batch.device_context.workers)
        )
    is_smooth, restart_cost_steps = strategy.is_unpenalised and strategy.discrete, None
    if tuning.restart_cost_steps is not None and not (is_smooth or strategy.all_columns):
        restart_cost_steps = tuning.restart_cost_steps + 2 * strategy.scanned * batch.rows // (
            tuning.gather_flops * step.multiplications
        )
    buckets = min(strategy.buckets, MIN_BUCKETS) if strategy.is_standard else strategy.buckets
    plan = NodePlan(
        signature=strategy.signature,
        groups=batch.groups,
        operator=step.operator,
        minimise=minimise_smooth if is_smooth else minimise,
        restart_cost_steps=restart_cost_steps,
        all_columns=strategy.all_columns,
        candidates=min(strategy.scanned, buckets, max(MIN_CANDIDATES, width // 2)),
        nodes_per_loop=loop_size,
        panels_per_loop=parallel_designs,
    )
    limit = tuning.round_flops / (2 * step.multiplications * nodes * parallel_designs * loop_count)
    return CallShape(plan, loop_count * parallel_designs * devices, nodes, int(np.clip(limit, MIN_STEPS, MAX_STEPS)))


def plan_round_loop(strategy: Strategy, width: int) -> tuple[LoopPlan, int]:
    """Return the plan of an accelerator's loop over rounds, and the rows of its table of subproblems on each device."""
    batch, shape = strategy.batch, choose_call_shape(strategy, width)
    subproblems_per_round = shape.nodes * shape.plan.panels_per_loop
    scan_flops = (
        2
        * strategy.scanned
        * batch.rows
        * subproblems_per_round
        / (SCREEN_SPEEDUP if strategy.is_screened(width) else 1)
    )
    can_grow = bool(strategy.scanned) and width < batch.size - 1
    plan = LoopPlan(
        shape.plan, shape.nodes, shape.limit, int(scan_flops / STEP_FLOPS) + ROUND_STEPS, CALL_STEPS, can_grow
    )
    subproblem_count = ceil_div(len(batch) * _count_panel_nodes(strategy), len(batch.device_context.devices))
    max_subproblems = max(min(TABLE_SLOTS // width, TABLE_ROUNDS * subproblems_per_round), subproblems_per_round)
    return plan, round_up_size(min(subproblem_count, max_subproblems) + 1)


def _estimate_bytes(strategy: Strategy, step: Step, width: int) -> tuple[int, int]:
    """Return the bytes that one subproblem reads in a step, and those that it holds during a round."""
    batch, reads_matrix = strategy.batch, step.operator is build_correlation_operator
    if strategy.all_columns:
        step_bytes = held_bytes = 4 * width + (not reads_matrix) * (6 + 2 * strategy.signature.levels) * batch.rows
    else:
        gathered = step.multiplications + width * (batch.size if reads_matrix else batch.rows)
        # A CPU gathers columns for a few subproblems at a time.
        step_bytes, held_bytes = (
            step.multiplications,
            2 * strategy.scanned + 12 * width + gathered * (not batch.device_context.is_cpu),
        )
    return batch.device_context.dtype.itemsize * step_bytes, batch.device_context.dtype.itemsize * held_bytes


def _count_panel_nodes(strategy: Strategy) -> int:
    """Return the nodes that a design's panels are sized for: the same in all layers, unless padding is costly."""
    batch, signature = strategy.batch, strategy.signature
    node_count = strategy.nodes if signature.levels else batch.p
    return (
        round_up_to_power_of_two(node_count + 1)
        if batch.is_rounded and strategy.all_columns and signature.outputs == 1
        else node_count
    )


def _choose_panel_size(strategy: Strategy, max_subproblems: int, flops: float) -> int:
    batch, device_context, node_count = strategy.batch, strategy.batch.device_context, _count_panel_nodes(strategy)
    panels = max(ceil_div(node_count, max_subproblems), ceil_div(len(device_context.devices), len(batch)))
    if strategy.all_columns and len(batch) > 1 and panels == 1:
        return node_count
    if strategy.all_columns and device_context.is_cpu and flops * node_count > MIN_PARALLEL_FLOPS:
        panels = round_up(panels, device_context.workers)
    if not strategy.all_columns and device_context.is_cpu and (panels > 1 or strategy.is_standard):
        return max_subproblems  # the same for every p
    nodes = ceil_div(node_count, panels)
    return nodes if strategy.signature.outputs > 1 and node_count < MAX_UNPADDED_BLOCKS else round_up_size(nodes)
