"""Working sets on an accelerator. The host starts a `round_loop` per width, and reads its log of solutions."""

from collections import defaultdict
from functools import cache, partial
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxpl.parallel import ceil_div, group_by_value
from jaxpl.solver.convergence import StallState
from jaxpl.solver.initial_slots import InitialSlots
from jaxpl.solver.nodewise.node_round import NodeInputs
from jaxpl.solver.nodewise.round_loop import Log, LoopState, SubproblemTable, run_rounds
from jaxpl.solver.nodewise.set_buffer import WorkingSetArrays, get_blank_slot
from jaxpl.solver.nodewise.sizing import plan_round_loop
from jaxpl.solver.nodewise.strategy import Strategy
from jaxpl.solver.nodewise.subproblems import create_initial_sets
from jaxpl.solver.path_state import PathState
from jaxpl.solver.problem import Solution

WINDOW = 16  # the stages of a path that one call may solve
SPECULATIVE_STAGES = 8  # the same where `visit` may stop a subproblem, whose later solutions are then discarded


class SubproblemGroup(NamedTuple):
    subproblems: np.ndarray  # (count,)
    sets: WorkingSetArrays  # (count, slots)

    def take(self, rows: np.ndarray | slice) -> "SubproblemGroup":
        return jax.tree.map(lambda leaf: leaf[rows], self)


class DeviceSets:
    """The working sets of the `subproblems` of one form and layer."""

    def __init__(
        self,
        path_state: PathState,
        strategy: Strategy,
        inputs: NodeInputs,
        slots: InitialSlots,
        subproblems: np.ndarray,
        never_stops: bool,
    ) -> None:
        self.path_state, self.strategy, self.inputs = path_state, strategy, inputs
        self.batch, self.device_context = strategy.batch, strategy.batch.device_context
        self.window = 1 if len(path_state.alphas) == 1 else WINDOW
        self.never_stops = never_stops
        self.get_plan = cache(partial(plan_round_loop, strategy))
        self.blank = get_blank_slot(self.batch, strategy.has_pinned_slots)
        self.waiting: dict[int, list[SubproblemGroup]] = defaultdict(list)
        widths = strategy.choose_initial_widths(slots, subproblems, len(path_state.alphas))
        for width, rows in group_by_value(widths):
            self.waiting[width].append(
                SubproblemGroup(subproblems[rows], create_initial_sets(strategy, slots, subproblems[rows], width))
            )
        later = (
            strategy.predict_widths(max(self.waiting), path_state.alphas[-1, subproblems].max()) if never_stops else ()
        )
        for width in [*sorted(self.waiting)[1:], *later]:
            self.precompile(width)

    @property
    def has_pending(self) -> bool:
        return bool(self.waiting)

    def precompile(self, width: int | None = None) -> None:
        """Start compiling the program for `width`, by default the first that will run."""
        width = width or min(self.waiting)
        self.device_context.precompile(
            run_rounds, self.get_plan(width)[0], self._get_inputs(width), self._allocate(width)
        )

    def advance(self) -> None:
        """Run the subproblems of one width.

        The narrowest go first, so that those which outgrow their width join the wider ones before these start. Where
        `visit` may stop the path, the earliest stage has priority over that.
        """
        width = min(sorted(self.waiting), key=lambda width: 0 if self.never_stops else self._get_first_stage(width))
        group = self._merge(self.waiting.pop(width))
        device_count = len(self.device_context.devices)
        call_count = ceil_div(len(group.subproblems), device_count * (self.get_plan(width)[1] - 1))
        bounds = np.arange(call_count * device_count + 1) * len(group.subproblems) // (call_count * device_count)
        shards = [group.take(slice(start, stop)) for start, stop in zip(bounds, bounds[1:], strict=False)]
        calls = [shards[first : first + device_count] for first in range(0, len(shards), device_count)]
        for call, states in zip(calls, self.device_context.map(partial(self._run_call, width), calls), strict=True):
            for shard, state in zip(call, states, strict=True):
                self._record(width, shard, state)

    def _get_first_stage(self, width: int) -> int:
        return min(self.path_state.stage[group.subproblems].min() for group in self.waiting[width])

    def _merge(self, groups: list[SubproblemGroup]) -> SubproblemGroup:
        """Return one group, sorted by design."""
        group = groups[0] if len(groups) == 1 else jax.tree.map(lambda *leaves: np.concatenate(leaves), *groups)
        design = group.subproblems // self.batch.p
        return group if (design[1:] >= design[:-1]).all() else group.take(np.argsort(design, kind="stable"))

    def _get_inputs(self, width: int) -> NodeInputs:
        return self.inputs if self.strategy.is_screened(width) else self.inputs._replace(screen_operands=None)

    def _allocate(self, width: int) -> SubproblemTable:
        """Return a table per device, whose rows are not yet written."""
        batch, dtype, device_count = self.batch, self.device_context.dtype, len(self.device_context.devices)
        shape = device_count, self.get_plan(width)[1]
        return SubproblemTable(
            design_starts=np.zeros((device_count, len(batch) + 1), np.int32),
            node=np.full(shape, batch.null, np.int32),
            alphas=np.zeros((*shape, self.window), dtype),
            step_ratios=np.zeros((*shape, self.window), dtype),
            stage_count=np.zeros(shape, np.int32),
            sets=jax.tree.map(lambda blank: np.empty((*shape, width), blank.dtype), self.blank),
            stalls=StallState(np.zeros(shape, dtype), *np.zeros((2, *shape), np.int32)),
            column_count=np.full(device_count, batch.nodes.columns),
            slots_per_output=np.full(device_count, batch.slots),
            max_weight=np.full(device_count, self.strategy.max_weight),
        )

    def _fill(self, table: SubproblemTable, group: SubproblemGroup) -> None:
        path_state, subproblems, count = self.path_state, group.subproblems, len(group.subproblems)
        stage_limit = self.window if self.never_stops else SPECULATIVE_STAGES
        stage, last_stage = path_state.stage[subproblems], len(path_state.alphas) - 1
        stages = np.minimum(stage[:, None] + np.arange(self.window), last_stage)
        design, table.node[:count] = np.divmod(subproblems, self.batch.p)
        table.design_starts[:] = np.searchsorted(design, np.arange(len(self.batch) + 1))
        table.alphas[:count] = path_state.alphas[stages, subproblems[:, None]]
        table.step_ratios[:count] = path_state.step_ratios[stages, subproblems[:, None]]
        table.stage_count[:count] = np.minimum(last_stage + 1 - stage, stage_limit)
        jax.tree.map(
            lambda whole, part: np.copyto(whole[:count], part), table.stalls, path_state.get_stall_state(subproblems)
        )
        jax.tree.map(lambda whole, part: np.copyto(whole[:count], part), table.sets, group.sets)
        jax.tree.map(lambda whole, blank: whole[-1].fill(blank), table.sets, self.blank)

    def _run_call(self, width: int, shards: list[SubproblemGroup]) -> list[LoopState]:
        """Return each device's final state on the host, with `sets` None if no subproblem can continue."""
        tables = self._allocate(width)
        for index, shard in enumerate(shards):
            self._fill(_get_shard(tables, index), shard)
        state = self.device_context.launch(run_rounds, self.get_plan(width)[0], self._get_inputs(width), tables)
        summary = self.device_context.fetch(state._replace(sets=None, log=state.log._replace(slots=None, values=None)))
        page_count = max(ceil_div(int(summary.log.coefficient_count.max()), state.log.values[0].shape[1]), 1)
        can_continue = any(
            (
                self.path_state.stage[shard.subproblems] + stage[: len(shard.subproblems)] < len(self.path_state.alphas)
            ).any()
            for shard, stage in zip(shards, summary.stage, strict=True)
        )
        sets, slots, values = self.device_context.fetch(
            (state.sets if can_continue else None, state.log.slots[:page_count], state.log.values[:page_count])
        )
        log = summary.log._replace(slots=np.hstack(slots), values=np.hstack(values))
        return [_get_shard(summary._replace(sets=sets, log=log), index) for index in range(len(shards))]

    def _record(self, width: int, group: SubproblemGroup, state: LoopState) -> None:
        """Report the logged solutions in the order of their stages, and queue the subproblems that continue."""
        count = len(group.subproblems)
        solutions = self._read_log(state.log, group.subproblems)
        rows, stages = (field[: len(solutions.subproblems)] for field in state.log.records[:2])
        continues = np.ones(count, bool)
        for _, records in group_by_value(stages):
            if len(records := records[continues[rows[records]]]):
                continues[rows[records]] = self.path_state.record_solution(solutions.take(records))
        self.path_state.record_progress(
            group.subproblems, StallState(*(field[:count] for field in state.stalls)), continues
        )
        widths = np.maximum(self.strategy.round_up_widths(state.required_width[:count]), width)
        for next_width, rows in group_by_value(widths, continues):
            resize = partial(_take_resized, rows=rows, width=next_width)
            sets = jax.tree.map(resize, state.sets._replace(pinned=group.sets.pinned), self.blank)
            self.waiting[next_width].append(SubproblemGroup(group.subproblems[rows], sets))

    def _read_log(self, log: Log, subproblems: np.ndarray) -> Solution:
        row, stage, end_stage, size, kkt, deviance = (field[: log.record_count] for field in log.records)
        subproblems = subproblems[row]
        first_stage, alphas = self.path_state.stage[subproblems], self.path_state.alphas
        starts = np.cumulative_sum(size, dtype=np.int32, include_initial=True)
        entries = log.values[: starts[-1]], log.slots[: starts[-1]], starts
        return Solution(
            subproblems=subproblems,
            stage=first_stage + stage,
            end_stage=np.minimum(first_stage + end_stage, len(alphas)),
            alpha=alphas[first_stage + stage, subproblems],
            kkt=np.where(np.isnan(kkt), np.inf, kkt),
            deviance=deviance,
            diagonal=np.ones(len(subproblems)),
            coefficients=sparse.csr_array(entries, shape=(len(subproblems), self.batch.coefficients)),
        )


def _get_shard[Tree](tree: Tree, index: int) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _take_resized(values: np.ndarray, blank: np.generic, rows: np.ndarray, width: int) -> np.ndarray:
    """Return `values[rows]`, truncated or padded with `blank` to `width` columns."""
    resized = np.empty((len(rows), width), values.dtype)
    resized[:, : values.shape[1]] = values[rows, :width]
    resized[:, values.shape[1] :] = blank
    return resized
