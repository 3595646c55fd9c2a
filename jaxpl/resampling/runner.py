"""One runner for all resampling: batches of resamples through the solver, with a checkpoint after each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import TypedDict

import numpy as np

from jaxpl.analysis.keyed_edges import KeyedEdges
from jaxpl.fitting.context import FitContext
from jaxpl.fitting.imputation import count_imputations
from jaxpl.fitting.rules import resolve_rule, select_and_solve
from jaxpl.fitting.subsamples import describe_resamples
from jaxpl.model.edges import combine_directed_weights
from jaxpl.options import SelectionOptions
from jaxpl.parallel import ceil_div
from jaxpl.resampling.checkpoint import Checkpoint
from jaxpl.solver.conditionals import compute_directed_weights
from jaxpl.solver.problem import Problem, Solution

BATCH_CELLS = {True: 2e6, False: 3e7}  # data cells per batch, by `is_cpu`
MAX_BATCH_SIZE = 128


class ResampleRecord(TypedDict):
    """The outcome of one resample. A plain dict, so that a checkpoint can store it."""

    keys: list[np.ndarray]  # of the edges, per alpha
    weights: list[np.ndarray]
    left_out: np.ndarray  # the indices of the unusable nodes
    unconverged: bool


class ResampleRunner:
    """Fits resamples in order, and counts the features left out and the fits that did not converge."""

    def __init__(self, context: FitContext, checkpoint: Checkpoint) -> None:
        self.context = context.with_exact_shapes()
        self.checkpoint = checkpoint
        self.left_out = np.zeros(len(context.dataset.names), int)
        self.unconverged = 0
        self.done = 0

    def run(
        self,
        title: str,
        resample_count: int,
        draw_rows: Callable[[int], np.ndarray],
        fit_batch: Callable[[Sequence[np.ndarray]], tuple[Problem, list[Solution]]],
        is_unbatched: bool = False,
    ) -> Iterator[list[KeyedEdges]]:
        """Yield each resample's edges at each alpha that `fit_batch` solves. If `is_unbatched`, the batch size is 1."""
        batch_size = 1 if is_unbatched else self._choose_batch_size(resample_count, len(draw_rows(0)))

        def compute_batch(start: int) -> list[ResampleRecord]:
            # The last batch is padded to `batch_size`, so that it reuses the compiled programs.
            problem, solutions = fit_batch(
                [draw_rows(min(index, resample_count - 1)) for index in range(start, start + batch_size)]
            )
            design_indices = range(min(batch_size, resample_count - start))
            return [_record(problem, solutions, design_index) for design_index in design_indices]

        def load_or_compute_batch(start: int) -> list[ResampleRecord]:
            return self.checkpoint.load_or_compute(
                f"{title}-{start}-{batch_size}".replace(" ", "-"), lambda: compute_batch(start)
            )

        batches = self.context.device_context.overlapped(load_or_compute_batch, range(0, resample_count, batch_size))
        with self.context.progress.track_task(title, resample_count) as advance, closing(batches):
            for records in batches:
                self.done += len(records)
                for record in records:
                    self.left_out[record["left_out"]] += 1
                    self.unconverged += record["unconverged"]
                    yield [KeyedEdges(*pair) for pair in zip(record["keys"], record["weights"], strict=True)]
                advance(len(records))

    def iterate_fits(
        self,
        selection_options: SelectionOptions,
        title: str,
        resample_count: int,
        draw_rows: Callable[[int], np.ndarray],
    ) -> Iterator[KeyedEdges]:
        """Yield each resample's edges, with the penalty selected on that resample."""

        def fit_batch(resamples: Sequence[np.ndarray]) -> tuple[Problem, list[Solution]]:
            problem, solution, _ = select_and_solve(self.context, selection_options, resamples)
            return problem, [solution]

        is_unbatched = resolve_rule(self.context, selection_options) in ("edges", "cv", "stars")
        return (selected for (selected,) in self.run(title, resample_count, draw_rows, fit_batch, is_unbatched))

    def collect_notes(self) -> list[str]:
        return describe_resamples(self.context.dataset.names, self.left_out, self.unconverged)

    def _choose_batch_size(self, resample_count: int, row_count: int) -> int:
        """Return a size that saturates the device and divides the resamples into equal batches."""
        device_context = self.context.device_context
        p = len(self.context.dataset.names)
        cells = min(BATCH_CELLS[device_context.is_cpu], device_context.budget / 200) * len(device_context.devices)
        cells_per_resample = p * (row_count * count_imputations(self.context.design) + min(p, 128))
        max_batch_size = int(np.clip(cells // cells_per_resample, 1, MAX_BATCH_SIZE))
        return ceil_div(resample_count, ceil_div(resample_count, max_batch_size))


def _record(problem: Problem, solutions: list[Solution], design_index: int) -> ResampleRecord:
    design = problem.batch.designs[design_index]
    keys = []
    weights = []
    design_solutions = [solution.take_design(problem.batch, design_index) for solution in solutions]
    for solution in design_solutions:
        edges = combine_directed_weights(
            compute_directed_weights(design, solution, problem.coupling), design.nodes.discrete, problem.coupling
        )
        keys.append(edges.keys(design.p))
        weights.append(edges.weight)
    unconverged = (
        any((solution.kkt > problem.tol).any() for solution in design_solutions) or not design.imputation_converged
    )
    return {
        "keys": keys,
        "weights": weights,
        "left_out": np.flatnonzero(~design.usable),
        "unconverged": bool(unconverged),
    }
