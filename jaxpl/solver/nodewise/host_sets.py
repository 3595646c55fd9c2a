"""Working sets on a CPU. The host starts each round, and between rounds regroups the subproblems by width."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import jax
import numpy as np

from jaxpl.parallel import ceil_div, group_by_value, round_up
from jaxpl.solver.convergence import count_empty_stages
from jaxpl.solver.initial_slots import InitialSlots
from jaxpl.solver.nodewise import standard_shapes
from jaxpl.solver.nodewise.node_round import NodeInputs, NodeOutcome, Subproblem, SubproblemPanels, solve_panels
from jaxpl.solver.nodewise.set_buffer import SetBuffer, WorkingSetArrays
from jaxpl.solver.nodewise.sizing import CallShape, choose_call_shape
from jaxpl.solver.nodewise.strategy import Strategy, count_required_slots
from jaxpl.solver.nodewise.subproblems import Subproblems, build_initial_subproblems
from jaxpl.solver.operators import build_correlation_operator
from jaxpl.solver.path_state import PathState
from jaxpl.solver.problem import Solution


class _Call(NamedTuple):
    subproblems: Subproblems
    width: int
    shape: CallShape
    inputs: NodeInputs
    rows: np.ndarray  # (panels, nodes) of `subproblems`; -1 is padding
    first: int  # the offset of its sets in the next buffer


class HostSets:
    """The working sets of `subproblem_ids`, which are of one signature and layer."""

    def __init__(
        self,
        path_state: PathState,
        strategy: Strategy,
        inputs: NodeInputs,
        slots: InitialSlots,
        subproblem_ids: np.ndarray,
        never_stops: bool,
    ) -> None:
        self.path_state, self.strategy, self.inputs = path_state, strategy, inputs
        self.batch = batch = strategy.batch
        self.device_context = batch.device_context
        self._get_shape = cache(partial(choose_call_shape, strategy))
        self._get_standard_inputs = cache(
            lambda shaped: shaped(batch, inputs)
        )  # not of self, or only the collector would free it
        widths = strategy.choose_initial_widths(slots, subproblem_ids, len(path_state.alphas))
        # A path that is long enough to be screened leaves no core idle, and compiling beside it only costs memory.
        should_precompile = never_stops and not strategy.screens
        later_widths = (
            [*strategy.predict_widths(int(widths.max()), path_state.alphas[-1, subproblem_ids].max())]
            if should_precompile
            else []
        )
        if later_widths and strategy.is_small:
            widths[:] = later_widths.pop(0)
        self.by_width, self.buffer = build_initial_subproblems(strategy, slots, subproblem_ids, widths)
        for width in later_widths:
            self.precompile(width)

    @property
    def has_pending(self) -> bool:
        return bool(self.by_width)

    def advance(self) -> None:
        calls, slots, widest_first = [], 0, sorted(self.by_width.items(), key=lambda item: -item[0])
        for width, subproblems in widest_first:
            shape = self._get_shape(width)
            for rows in self._divide_into_calls(subproblems, shape):
                inputs = self._get_inputs(width, subproblems.subproblem_ids[rows[0, 0]] // self.batch.p)
                calls.append(_Call(subproblems, width, shape, inputs, rows, slots))
                slots += shape.panels * shape.nodes * (width + shape.plan.candidates)
        previous_buffer, self.buffer = self.buffer, SetBuffer(self.batch, slots, self.strategy.has_pinned_slots)
        # Results are taken as they come, so the host's work on them overlaps the later calls.
        results, regrouped = (
            self.device_context.map(partial(self._run_call, previous_buffer), calls),
            defaultdict[int, list[Subproblems]](list),
        )
        for width, subproblems in widest_first:
            outcome, offset = _concatenate_rows(list(islice(results, sum(call.width == width for call in calls))))
            candidates = self._get_shape(width).plan.candidates
            subproblems = Subproblems(subproblems.subproblem_ids, offset, np.full(len(offset), width + candidates))
            solution = partial(self._read_solution, subproblems, outcome, width)
            finished, continues = self.path_state.record_round(
                subproblems.subproblem_ids, outcome.kkt, outcome.is_growing, solution
            )
            self._regroup(regrouped, subproblems, outcome, width, finished, continues)
        self.by_width = {width: self._sort_by_design(_concatenate_rows(parts)) for width, parts in regrouped.items()}

    def precompile(self, width: int | None = None) -> None:
        """Start compiling the program for `width`, by default the first that will run."""
        width = width or max(self.by_width)
        shape, example = self._get_shape(width), self.by_width[max(self.by_width)]
        panels = self._build_panels(example, self.buffer, width, shape, np.zeros((shape.panels, shape.nodes), int))
        self.device_context.precompile(solve_panels, shape.plan, self._get_inputs(width), panels)

    def _get_inputs(self, width: int, design: int = 0) -> NodeInputs:
        if self.strategy.is_standard:
            reads_matrix = self.strategy.choose_operator(width).operator is build_correlation_operator
            return self._get_standard_inputs(
                standard_shapes.pad_correlation_inputs if reads_matrix else standard_shapes.pad_sample_inputs
            )[design]
        return self.inputs if self.strategy.is_screened(width) else self.inputs._replace(screen_operands=None)

    def _divide_into_calls(self, subproblems: Subproblems, shape: CallShape) -> list[np.ndarray]:
        """Return, for each call, the rows of `subproblems` in panels that each belong to one design."""
        design = subproblems.subproblem_ids // self.batch.p
        rank = np.arange(len(design)) - np.searchsorted(design, design)
        panel = np.cumsum(rank % shape.nodes == 0) - 1
        rows = np.full((panel[-1] + 1, shape.nodes), -1)
        rows[panel, rank % shape.nodes] = np.arange(len(design))
        if self.strategy.is_standard and len(self.batch) > 1:
            starts_call = rank[rows[:, 0]] % (shape.panels * shape.nodes) == 0
            return np.split(rows, np.flatnonzero(starts_call)[1:])
        # The unused loops of a call cost nothing, so the panels are divided among all workers.
        per_turn = shape.plan.panels_per_loop * len(self.device_context.devices)
        turns = ceil_div(len(rows), per_turn)
        calls = min(round_up(ceil_div(len(rows), shape.panels), self.device_context.workers), turns)
        return np.split(rows, per_turn * (np.arange(1, calls) * turns // calls))

    def _run_call(self, previous_buffer: SetBuffer, call: _Call) -> tuple[NodeOutcome, np.ndarray]:
        """Return the outcome without the working sets, and the offsets of those in the new buffer."""
        subproblems, width, shape, inputs, used_rows, first = call
        # The devices get the panels in turn, and so equal shares of a part-filled call.
        used = np.arange(shape.panels).reshape(len(self.device_context.devices), -1).T.ravel()[: len(used_rows)]
        rows = np.full((shape.panels, shape.nodes), -1)
        rows[used] = used_rows
        panels = self._build_panels(subproblems, previous_buffer, width, shape, rows)
        outcome = self.device_context.launch(solve_panels, shape.plan, inputs, panels)
        self.buffer.write(
            first, WorkingSetArrays(outcome.predictors, outcome.start, outcome.previous, panels.subproblems.pinned)
        )
        status = self.device_context.fetch(outcome._replace(predictors=None, start=None, previous=None))
        index = (used[:, None] * shape.nodes + np.arange(shape.nodes))[used_rows >= 0]
        return jax.tree.map(lambda leaf: leaf.take(index), status), first + index * outcome.predictors.shape[-1]

    def _build_panels(
        self, subproblems: Subproblems, buffer: SetBuffer, width: int, shape: CallShape, rows: np.ndarray
    ) -> SubproblemPanels:
        is_subproblem, subproblem_ids = rows >= 0, subproblems.subproblem_ids[rows]
        subproblem = Subproblem(
            node=np.where(is_subproblem, subproblem_ids % self.batch.p, self.batch.null),
            alpha=self.path_state.alpha(subproblem_ids),
            step_ratio=self.path_state.step_ratio(subproblem_ids),
            **buffer.read(subproblems.offset[rows], subproblems.length[rows] * is_subproblem, width)._asdict(),
        )
        return SubproblemPanels(subproblem_ids[:, 0] // self.batch.p, is_subproblem[:, 0] * shape.limit, subproblem)

    def _read_solution(
        self, subproblems: Subproblems, outcome: NodeOutcome, width: int, rows: np.ndarray, is_converged: np.ndarray
    ) -> Solution:
        path_state, subproblem_ids = self.path_state, subproblems.subproblem_ids[rows]
        stage, alpha, kkt = path_state.stage[subproblem_ids], path_state.alpha(subproblem_ids), outcome.kkt[rows]
        coefficients = self.buffer.solutions(subproblems.offset[rows], is_converged, width)
        fitted = np.where(np.isnan(kkt), np.inf, kkt), outcome.deviance[rows], np.ones(len(rows))
        solution = Solution(subproblem_ids, stage, stage + 1, alpha, *fitted, coefficients)
        # A node without neighbours stays so until alpha falls to its largest gradient.
        is_empty = (solution.count_slopes(self.batch.nodes) == 0) & is_converged
        excess = outcome.excess[rows[is_empty]].astype(float)
        still_empty = count_empty_stages(
            path_state.alphas[:, subproblem_ids[is_empty]], alpha[is_empty], excess, self.strategy.max_weight
        )
        solution.end_stage[is_empty] = np.maximum(stage[is_empty] + 1, still_empty)
        return solution

    def _regroup(
        self,
        by_width: dict[int, list[Subproblems]],
        subproblems: Subproblems,
        outcome: NodeOutcome,
        width: int,
        finished: np.ndarray,
        continues: np.ndarray,
    ) -> None:
        if self.strategy.all_columns:
            if continues.any():
                by_width[width].append(subproblems.take(continues))
            return
        required = count_required_slots(outcome.kept, outcome.violators, self._get_shape(width).plan.candidates)
        widths = self.strategy.choose_widths(outcome.kept, required)
        # Subproblems that will need about as many steps go together, since each waits for its neighbours.
        effort = outcome.kept + width * finished
        for next_width, rows in group_by_value(np.maximum(widths, width), continues):
            by_width[next_width].append(subproblems.take(rows[np.argsort(effort[rows], kind="stable")]))

    def _sort_by_design(self, subproblems: Subproblems) -> Subproblems:
        return (
            subproblems
            if len(self.batch) == 1
            else subproblems.take(np.argsort(subproblems.subproblem_ids // self.batch.p, kind="stable"))
        )


def _concatenate_rows[Rows](parts: Sequence[Rows]) -> Rows:
    """Concatenate named tuples of arrays along the first axis."""
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
