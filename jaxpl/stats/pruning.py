"""Refit each node on its candidate links without shrinkage, and keep a subset in which every link is significant.

The lasso's shrinkage leaves part of every strong edge unexplained, and indirect partners enter to explain it.
Without shrinkage they have nothing to explain. Nodes with similar numbers of candidates are refitted together.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpl.parallel import concatenate_ranges, group_by_value, round_up
from jaxpl.runtime.arrays import AnyArray, take_subproblems
from jaxpl.solver.batch import Batch
from jaxpl.solver.shapes import round_down_to_power_of_two, round_up_size
from jaxpl.stats.links import Links
from jaxpl.stats.moments import RefitTable, SampleRows, compute_sample_moments
from jaxpl.stats.stepwise import Candidates, StepwiseResult, select_stepwise

HOST_CELLS = 2**18  # of candidate columns that are gathered at once
DEVICE_CELLS = 2**27  # the same on an accelerator
DEVICE_WIDTH = 24
DEVICE_SUBPROBLEMS = 2**14  # the most in one call
MIN_DEVICE_SUBPROBLEMS = 4000  # with fewer, NumPy takes less time than a compilation would repay


class Slopes(NamedTuple):
    """Each entry is the slope of one output of a subproblem on one column."""

    subproblem: Int[np.ndarray, " slopes"]
    output: Int[np.ndarray, " slopes"]
    column: Int[np.ndarray, " slopes"]
    value: Float[np.ndarray, " slopes"]


class Refit(NamedTuple):
    slopes: Slopes  # of the selected links
    abs_t: Float[np.ndarray, " links"]  # for a block, the t statistic with the same p-value; 0 for a dropped link
    variance: Float[np.ndarray, " subproblems"]  # of the residual
    exit_alpha: Float[np.ndarray, " subproblems"]  # at which a lasso on these links first sets a slope to 0


class _Chunk(NamedTuple):
    """Subproblems with equally many outputs, which are refitted together."""

    subproblems: np.ndarray
    width: int  # their padded number of candidate columns
    capacity: int  # of the compiled program, in subproblems; 0 where NumPy does the work


class _Problems(NamedTuple):
    """The least squares problems of a chunk."""

    moments: AnyArray | None  # None where they are computed from the samples
    index: AnyArray  # (subproblems, width + outputs) the rows of the candidates and then of the responses
    node: AnyArray
    candidates: Candidates


class Pruner:
    """Refits a batch's nodes, in NumPy or, where the work is large, on the accelerator."""

    def __init__(self, batch: Batch, tables: list[RefitTable]) -> None:
        self.batch = batch
        self.tables = tables
        self.device_context = replace(batch.device_context, dtype=np.dtype(np.float64))
        self.reads_samples = not all(table.reads_correlations for table in tables)
        self.ranks = np.concatenate([design.ranks for design in batch.designs])
        self.degrees_of_freedom = np.concatenate([design.degrees_of_freedom for design in batch.designs])
        is_large = len(self.ranks) >= MIN_DEVICE_SUBPROBLEMS and not (self.reads_samples and len(batch) > 1)
        is_possible = is_large and not self.device_context.is_cpu and self.device_context.has_float64
        samples = tables[0].samples if is_possible and self.reads_samples else ()
        sample_bytes = sum(array.nbytes for array in samples if array is not None)
        # A chunk and its temporaries take up to a quarter of the budget.
        self.uses_device = is_possible and 2 * batch.bytes + sample_bytes <= 0.75 * self.device_context.budget
        places_samples = self.uses_device and self.reads_samples
        self.device_samples = self.device_context.place(tables[0].samples) if places_samples else None

    def prune(self, links: Links, critical_t: np.ndarray, prior_deviance: np.ndarray) -> Refit:
        """Drop links until each has its `critical_t`. Its `prior_deviance` only decide between competing links."""
        link, column = self._list_columns(links)
        sizes = np.bincount(links.subproblem[link], minlength=len(self.ranks))
        starts = np.cumsum(sizes) - sizes
        abs_t = np.zeros(links.size)
        variance = np.ones(len(sizes))
        exit_alpha = np.full(len(sizes), np.inf)

        def refit_chunk(chunk: _Chunk) -> Slopes:
            subproblems, width, _ = chunk
            row = np.arange(len(subproblems)).repeat(sizes[subproblems])
            slot = concatenate_ranges(sizes[subproblems])
            entry = starts[subproblems][row] + slot
            chunk_links = link[entry]

            def scatter_to_slots(values: np.ndarray, fill: np.ndarray | float) -> np.ndarray:
                table = np.full((len(subproblems), width), fill, values.dtype)
                table[row, slot] = values
                return table

            columns = scatter_to_slots(column[entry], 0)
            candidates = Candidates(
                critical_t=scatter_to_slots(critical_t[chunk_links], np.nan),
                prior_deviance=scatter_to_slots(prior_deviance[chunk_links], 0),
                group=scatter_to_slots(chunk_links, -1 - np.arange(width)) if self.batch.nodes.has_blocks else None,
                degrees_of_freedom=self.degrees_of_freedom[subproblems],
            )
            result = self._select_links(chunk, columns, candidates)
            abs_t[chunk_links] = result.abs_t[row, slot]
            variance[subproblems] = result.variance
            exit_alpha[subproblems] = result.exit_alpha
            row, slot, output = np.nonzero(result.slopes)
            return Slopes(subproblems[row], output, columns[row, slot], result.slopes[row, slot, output])

        chunks = list(self._iterate_chunks(sizes))
        on_device = self.device_context.map(refit_chunk, [chunk for chunk in chunks if chunk.capacity])
        on_host = self.device_context.map_on_host(refit_chunk, [chunk for chunk in chunks if not chunk.capacity])
        empty = Slopes(*(np.empty(0, dtype) for dtype in (int, int, int, float)))
        slopes = Slopes(*map(np.concatenate, zip(empty, *on_device, *on_host, strict=True)))
        return Refit(slopes, abs_t, variance, exit_alpha)

    def _list_columns(self, links: Links) -> tuple[np.ndarray, np.ndarray]:
        """Return the link index and the column of every non-zero column of the links' partners."""
        if not self.batch.nodes.has_blocks:
            return np.arange(links.size), links.partner
        link, column = self.batch.nodes.list_columns(links.partner)
        design_index = links.subproblem[link] // self.batch.p
        in_use = np.array([design.in_use for design in self.batch.designs])[design_index, column]
        return link[in_use], column[in_use]

    def _iterate_chunks(self, sizes: np.ndarray) -> Iterator[_Chunk]:
        """An accelerator takes one width, so that it compiles one program. Wider subproblems stay on the host."""
        row_count = len(self.tables[0].design.weights) if self.reads_samples else 0
        widths = round_up(sizes, np.maximum(4, 2 ** np.log2(np.maximum(sizes, 4) / 4).astype(int)))
        is_pending = sizes > 0
        if self.uses_device:
            is_on_device = is_pending & (sizes <= DEVICE_WIDTH) & (self.ranks == 1)
            is_pending &= ~is_on_device
            cells = min(DEVICE_CELLS, self.device_context.budget / 128)
            max_count = min(cells / (DEVICE_WIDTH * max(row_count, 4 * DEVICE_WIDTH)), DEVICE_SUBPROBLEMS)
            count = min(round_down_to_power_of_two(max_count), round_up_size(len(sizes)))
            capacity = round_up(count, len(self.device_context.devices))
            subproblems = np.flatnonzero(is_on_device)
            for first in range(0, len(subproblems), capacity):
                yield _Chunk(subproblems[first : first + capacity], DEVICE_WIDTH, capacity)
        max_rank = self.ranks.max()
        for shape_key, subproblems in group_by_value(widths * max_rank + self.ranks - 1, is_pending):
            width = shape_key // max_rank
            count = max(HOST_CELLS // (width * max(row_count, width)), 1)
            for first in range(0, len(subproblems), count):
                yield _Chunk(subproblems[first : first + count], width, 0)

    def _select_links(self, chunk: _Chunk, columns: np.ndarray, candidates: Candidates) -> StepwiseResult:
        design_indices, node = np.divmod(chunk.subproblems, self.batch.p)
        outputs = self.batch.nodes.get_column_index(node[:, None], np.arange(self.ranks[chunk.subproblems[0]]))
        index = np.hstack([columns, outputs + self.tables[0].first_response])
        moments = None
        if not (chunk.capacity and self.reads_samples):
            moments = np.concatenate(
                [
                    self.tables[design_index].compute_moments(index[rows], node[rows])
                    for design_index, rows in group_by_value(design_indices)
                ]
            )
        if not chunk.capacity:
            return select_stepwise(moments, candidates)
        problems = take_subproblems(_Problems(moments, index, node, candidates), np.arange(chunk.capacity) % len(node))
        result = self.device_context.run(_solve_problems, None, self.device_samples, problems)
        return take_subproblems(result, slice(len(node)))


def _solve_problems(_: None, samples: SampleRows | None, problems: _Problems) -> StepwiseResult:
    moments = problems.moments if samples is None else compute_sample_moments(samples, problems.index, problems.node)
    return select_stepwise(moments, problems.candidates)
