"""How nodes are solved: on all columns or on working sets, of which widths, and through which operator."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import erfc, sqrt
from typing import NamedTuple

import numpy as np

from jaxpl.runtime.arrays import AnyArray
from jaxpl.runtime.tuning import Tuning, get_tuning
from jaxpl.solver.batch import Batch
from jaxpl.solver.initial_slots import InitialSlots
from jaxpl.solver.operators import (
    Data,
    Operator,
    build_correlation_operator,
    build_gram_operator,
    build_modelled_operator,
    build_sample_operator,
)
from jaxpl.solver.problem import Problem
from jaxpl.solver.signatures import KernelSignature

MIN_SPARE_SLOTS = 4  # free in a working set
MIN_GROWTH_SLOTS = 8  # reserved for the candidates of a round
# Below this p, widths between the powers of two cost more to compile than they save: for one fit, and for many.
FINE_WIDTHS = 4000, 1500
MIN_STANDARD_NODES = 512  # the p from which a batch of several designs takes standard shapes
SMALL_BATCH_CELLS = 200_000  # subproblems times samples, below which a CPU skips the widths that it would outgrow


def count_required_slots(kept: AnyArray, violators: AnyArray, candidate_count: int) -> AnyArray:
    """Return the slots that a subproblem needs until its next scan. If all candidates were violators, it may double."""
    entering = violators + (violators >= candidate_count) * kept
    return kept + kept.__array_namespace__().maximum(entering, kept // 2 + MIN_GROWTH_SLOTS)


class Step(NamedTuple):
    operator: Callable[..., Operator]
    multiplications: int  # for one node


@dataclass(frozen=True)
class Strategy:
    """The choices for the nodes of one signature and layer."""

    problem: Problem
    signature: KernelSignature
    nodes: int  # how many a design has
    depth: int  # of the scan's buckets
    buckets: int  # 0 if there is nothing to scan
    in_order: bool  # whether the scan reads every row of the data in order, with one penalty weight
    is_unpenalised: bool
    screens: bool  # whether the scan is in low precision: see `screen`

    @property
    def batch(self) -> Batch:
        return self.problem.batch

    @property
    def tuning(self) -> Tuning:
        return get_tuning(self.batch.device_context)

    @property
    def discrete(self) -> bool:
        return self.signature.family.is_discrete

    @cached_property
    def all_columns(self) -> bool:
        return self.signature.outputs > 1 or self.batch.is_narrow(self.tuning.all_columns[self.discrete])

    @property
    def is_standard(self) -> bool:
        """Whether the rounds take their inputs in standard shapes, and so each design in separate calls."""
        suits = self.batch.device_context.is_one_cpu and (len(self.batch) == 1 or self.batch.p >= MIN_STANDARD_NODES)
        return suits and self.in_order and not (self.all_columns or self.screens or self.signature.levels)

    @property
    def is_small(self) -> bool:
        return self.batch.device_context.is_cpu and self.batch.subproblem_count * self.batch.rows < SMALL_BATCH_CELLS

    @property
    def scanned(self) -> int:
        """The number of columns in a scan."""
        return 0 if self.all_columns else self.depth * self.buckets

    @property
    def models_hessian(self) -> bool:
        return self.discrete and self.all_columns and not self.is_unpenalised and self.batch.is_tall

    @property
    def data(self) -> Data:
        if not (self.models_hessian or self._uses_correlation(self.tuning.widths[0])):
            return self.batch.data
        if self.discrete or not self.all_columns:
            return self.batch.correlated
        return self.batch.correlated.drop_samples()

    def choose_operator(self, width: int) -> Step:
        """Return the cheapest operator for a working set of `width`, with its cost."""
        if self._uses_correlation(width) and self._uses_correlation(self.tuning.widths[0]):
            return Step(build_correlation_operator, width * width)
        if self.discrete or self.all_columns or width > 2 * self.batch.rows:
            return Step(
                build_modelled_operator if self.models_hessian else build_sample_operator, 2 * width * self.batch.rows
            )
        return Step(build_gram_operator, width * width)

    @property
    def has_pinned_slots(self) -> bool:
        return bool(len(self.problem.penalty.source)) or self.batch.nodes.has_blocks

    @property
    def max_weight(self) -> float:
        """The largest finite penalty weight, or a tiny positive number if that is 0."""
        return max(self.problem.penalty.max_finite_weight, 1e-30)

    def is_screened(self, width: int) -> bool:
        """A wide set has so many candidates to check that the screen would not repay its compilation."""
        return self.screens and 2 * width < self.batch.rows

    def choose_initial_widths(self, slots: InitialSlots, subproblems: np.ndarray, stage_count: int) -> np.ndarray:
        """Return widths for the subproblems' first `slots`, with spare slots after a warm start or along a path."""
        sizes = np.diff(slots.starts)[subproblems]
        will_grow = slots.values.any() or stage_count > 1
        return self.choose_widths(sizes, count_required_slots(sizes, 0 * sizes, 1) if will_grow else sizes)

    def choose_widths(self, kept: np.ndarray, required: np.ndarray) -> np.ndarray:
        """Return widths for subproblems with `kept` slots, of at least `required` if a scan can add any."""
        if not self.scanned:
            required = kept
        if self.batch.device_context.is_cpu and not self.discrete:  # a lasso has no more coefficients than samples
            required = np.where(
                kept + MIN_SPARE_SLOTS <= self.batch.rows, np.minimum(required, self.batch.rows), required
            )
        return self.round_up_widths(required)

    def round_up_widths(self, required: np.ndarray) -> np.ndarray:
        """Return the least compiled width that has `required` slots, or else all columns."""
        device_context = self.batch.device_context
        if self.all_columns:
            return np.full(len(required), self.signature.outputs * self.batch.size)
        grid = np.concatenate([self.tuning.widths, self.tuning.widths[-1] * 2 ** np.arange(1, 24)])
        if self.batch.p < FINE_WIDTHS[device_context.repeats or not device_context.is_cpu] or self.is_small:
            grid = grid[grid & (grid - 1) == 0]
        return np.minimum(grid[np.searchsorted(grid, required)], self.batch.size - 1)

    def predict_widths(self, width: int, alpha: float) -> Iterator[int]:
        """Yield the widths beyond `width` that null correlations alone will fill on the path down to `alpha`."""
        by_chance = self.scanned * erfc(
            alpha * self.problem.penalty.max_finite_weight * sqrt(self.batch.designs[0].n / 2)
        )
        while 2 * width <= by_chance:
            outgrown = np.array([min(width * 2 // 3, self.batch.rows - MIN_SPARE_SLOTS)])
            if (
                wider := int(self.choose_widths(outgrown, count_required_slots(outgrown, 0 * outgrown, 1))[0])
            ) <= width:
                return
            yield (width := wider)

    def _uses_correlation(self, width: int) -> bool:
        """Whether gathering `width` rows of the correlation matrix is faster than using the samples."""
        gathered, rows = self.tuning.gather_flops * width, self.batch.rows
        # A lasso on known supports follows one that scanned, and so finds the matrix made.
        scanned = self.batch.size if self.problem.support_only and not self.is_unpenalised else self.scanned
        cheaper = gathered * self.batch.size < (2 * scanned + 4 * width**2 + gathered) * rows
        pays = self.all_columns or (cheaper and scanned > 0 and not self.screens)
        return pays and not self.discrete and self.batch.can_keep_correlation
