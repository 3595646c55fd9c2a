"""Divides the subproblems of a nodewise fit by form and layer, and prepares the inputs of their rounds."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxpl.families.nodes import NodeGroup
from jaxpl.parallel import group_by_value
from jaxpl.runtime.tuning import get_tuning
from jaxpl.solver.batch import gather_scanned_rows
from jaxpl.solver.initial_slots import InitialSlots, build_initial_slots
from jaxpl.solver.nodewise.device_sets import DeviceSets
from jaxpl.solver.nodewise.host_sets import HostSets
from jaxpl.solver.nodewise.node_round import NodeInputs
from jaxpl.solver.nodewise.screen import build_screen_if_faster
from jaxpl.solver.nodewise.strategy import Strategy
from jaxpl.solver.path_state import PathState
from jaxpl.solver.problem import Problem, Solution
from jaxpl.solver.signatures import KernelSignature

type NodeSets = HostSets | DeviceSets


def iterate_node_sets(
    path_state: PathState, start: Solution | None, active: np.ndarray, never_stops: bool
) -> Iterator[NodeSets]:
    """Yield the working sets of each signature and layer. The next executable compiles while this one runs."""
    problem, batch = path_state.problem, path_state.problem.batch
    slots, signatures, signature_of_node = (
        build_initial_slots(problem, start),
        list(batch.signatures("or").items()),
        np.empty(batch.p, int),
    )
    for number, (_, node_groups) in enumerate(signatures):
        signature_of_node[np.concatenate([node_group.nodes for node_group in node_groups])] = number
    waiting: NodeSets | None = None
    for value, subproblems in group_by_value(
        np.tile(len(signatures) * problem.penalty.layer + signature_of_node, len(batch)), active
    ):
        layer, number = divmod(value, len(signatures))
        sets = _create_sets(path_state, layer, *signatures[number], slots, subproblems, never_stops)
        if waiting is not None:
            if len(signatures) > 1:
                sets.precompile()
            yield waiting
        waiting = sets
    if waiting is not None:
        yield waiting


def precompile_support_fit(problem: Problem) -> None:
    """Start compiling the executable of a `support_only` fit of continuous nodes with few neighbours each."""
    batch, problem = problem.batch, replace(problem, support_only=True)
    signature, node_groups = next(iter(batch.signatures("or").items()))
    if not batch.is_narrow(get_tuning(batch.device_context).all_columns[False]) and not signature.family.is_discrete:
        path_state = PathState(problem, np.ones((1, batch.subproblem_count)), lambda _: batch.usable, lambda _: None)
        _create_sets(
            path_state, 0, signature, node_groups, build_initial_slots(problem, None), np.zeros(1, int), False
        ).precompile()


def _create_sets(
    path_state: PathState,
    layer: int,
    signature: KernelSignature,
    node_groups: list[NodeGroup],
    slots: InitialSlots,
    subproblems: np.ndarray,
    never_stops: bool,
) -> NodeSets:
    problem, batch, device_context = (
        path_state.problem,
        path_state.problem.batch,
        path_state.problem.batch.device_context,
    )
    targets, in_order = batch.targets(problem.penalty, layer, signature.family.is_discrete or batch.has_missing_values)
    scans = not problem.support_only and signature.outputs == 1
    screen_operands = (
        build_screen_if_faster(batch, targets, len(path_state.alphas) * len(subproblems)) if scans else None
    )
    count = sum(int(np.sum(problem.penalty.layer[node_group.nodes] == layer)) for node_group in node_groups)
    depth, buckets = targets.columns.shape if scans else (0, 0)
    strategy = Strategy(
        problem, signature, count, depth, buckets, in_order, path_state.is_unpenalised, screen_operands is not None
    )
    data = strategy.data
    scanned = (
        None if in_order or not strategy.scanned else device_context.apply(gather_scanned_rows, data.z, targets.columns)
    )
    tol, null, growth = device_context.place((problem.tol, batch.null, problem.penalty.growth))
    members = batch.members(signature, node_groups) if signature.levels else None
    inputs = NodeInputs(data, scanned, screen_operands, targets, tol, null, members, growth)
    return (HostSets if device_context.is_cpu else DeviceSets)(
        path_state, strategy, inputs, slots, subproblems, never_stops
    )
