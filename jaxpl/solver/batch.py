"""Designs on the device: one for a plain fit, or several resamples along a leading axis."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxpl.design.compaction import compact
from jaxpl.design.design import Design
from jaxpl.families.nodes import NodeGroup
from jaxpl.memory import MIN_CHECKED_BYTES, require_memory
from jaxpl.parallel import allocate_aligned_zeros, compute_extent, copy_rows
from jaxpl.penalties.pair_weights import PairWeights
from jaxpl.runtime.arrays import AnyArray
from jaxpl.runtime.devices import DeviceContext
from jaxpl.runtime.products import multiply
from jaxpl.runtime.tuning import get_tuning
from jaxpl.solver.operators import Blocks, Data
from jaxpl.solver.scan import ScanPredictors, build_bucketed_targets
from jaxpl.solver.shapes import (
    MAX_SAMPLES_WITH_SPARE_SLOTS,
    ROUNDED_CORRELATION_SIZES,
    TILE,
    pad_with_zeros,
    round_down_to_power_of_two,
    round_up_size,
    round_up_to_power_of_two,
)
from jaxpl.solver.signatures import KernelSignature, SignatureNodes, build_signature_nodes, group_by_signature

MAX_CORRELATION_SIZE = 8192
MIN_PANEL_SIZE = 8
# Doubling these costs less than compiling: multiplications, and discrete cells without and with working sets.
SMALL_SCAN, SMALL_STEP = 1e10, (2e5, 2e6)
MIN_MODELLED_SAMPLES = 200  # samples; with fewer, a step is too cheap to be worth modelling


def select_design(tree: Any, design_index: Array) -> Any:
    """Return one design's arrays from a batch's. A batch of one is not copied."""
    return jax.tree.map(lambda leaf: leaf[0] if len(leaf) == 1 else leaf[design_index], tree)


def vmap_in_chunks(function: Callable[[Any], Any], items: Any, chunk_size: int, axis: str | None = None) -> Any:
    """`vmap` over the leading axis of `items`, in chunks of `chunk_size`, which must divide their number."""
    count = len(jax.tree.leaves(items)[0])
    if count == 1 and axis is None:
        return jax.tree.map(lambda leaf: leaf[None], function(jax.tree.map(lambda leaf: leaf[0], items)))
    if chunk_size >= count:
        return jax.vmap(function, axis_name=axis)(items)
    sets = jax.tree.map(lambda leaf: leaf.reshape(-1, chunk_size, *leaf.shape[1:]), items)
    results = jax.lax.map(jax.vmap(function, axis_name=axis), sets)
    return jax.tree.map(lambda leaf: leaf.reshape(count, *leaf.shape[2:]), results)


class Batch:
    """Designs of the same features. Subproblem r * p + j is node j of design r."""

    holds_samples = True
    is_rounded = False

    def __init__(self, designs: Sequence[Design], device_context: DeviceContext) -> None:
        self.designs, self.device_context = list(designs), device_context
        self.p, self.nodes = designs[0].p, designs[0].nodes
        self.has_missing_values = any(design.observed is not None for design in designs)
        self.terms = max(len(design.basis) for design in designs)
        self.usable = np.concatenate([design.usable for design in designs])
        # Without missing values a continuous node is already orthogonal to the covariates.
        self.needs_basis = self.nodes.discrete | self.has_missing_values
        self._plan_layout()

    @cached_property
    def compacted(self) -> list[Design]:
        return [compact(design) for design in self.designs]

    def _plan_layout(self) -> None:
        """Set the padded sizes, and require the memory for them."""
        designs, device_context = self.designs, self.device_context
        slots, rows = self.slots + 1, max(design.z.shape[1] for design in self.compacted)
        self.is_rounded = self._is_worth_rounding(slots, rows)
        # The device holds `size` slots of `rows` samples for each design, both counts with padding.
        self.size = round_up_to_power_of_two(slots) if self.is_rounded and slots <= TILE else round_up_size(slots)
        self.rows = round_up_to_power_of_two(rows) if self.is_rounded else round_up_size(rows)
        self.null = self.size - 1  # a row of zeros, which empty slots and idle subproblems point to
        copies = 1 + bool(self.nodes.discrete.any()) + self.has_missing_values
        self.bytes = len(designs) * copies * self.size * self.rows * device_context.dtype.itemsize
        device_context.require(2 * self.bytes, "the data", "raise `memory`, or keep fewer features with `top_variance`")
        if (
            self.bytes > MIN_CHECKED_BYTES
        ):  # the host stacks a copy, beside the tables that it has taken on since the start
            on_host = self.bytes * (1 + device_context.is_cpu * jax.local_device_count())
            require_memory(
                on_host, "the data", "keep fewer features with `top_variance`", device_context.get_host_memory()
            )

    def __len__(self) -> int:
        return len(self.designs)

    def _is_worth_rounding(self, slots: int, rows: int) -> bool:
        """Whether to pad to powers of two, because compilation would take longer than the fit."""
        cells = len(self) * rows
        is_small = slots * slots * cells <= SMALL_SCAN and self.nodes.discrete.sum() * cells <= SMALL_STEP[slots > TILE]
        could_share = slots <= TILE or rows <= MAX_SAMPLES_WITH_SPARE_SLOTS or self.nodes.discrete.all()
        return bool(is_small and could_share and self.device_context.is_one_cpu and not self.device_context.repeats)

    @property
    def subproblem_count(self) -> int:
        return len(self.usable)

    @property
    def slots(self) -> int:
        """The number of columns, thresholds and covariate basis functions."""
        return self.nodes.first_term + self.terms

    @property
    def coefficients(self) -> int:
        """The length of a subproblem's row of coefficients."""
        return self.nodes.outputs * self.slots

    @cached_property
    def data(self) -> Data:
        nodes, z = self.nodes, self._stack([design.z for design in self.compacted])
        for rows, design in zip(z, self.compacted, strict=True):
            rows[nodes.first_term :][: len(design.basis), : design.z.shape[1]] = design.basis
        weights = [design.get_node_weights() for design in self.compacted]
        if self.has_missing_values:
            weights = [np.broadcast_to(rows, (self.p, rows.shape[1])) for rows in weights]
        spread, peak = np.ones((2, len(self), self.size))
        data = Data(
            z, None, self._stack(weights, self.size if self.has_missing_values else 1), spread, peak, 0 * peak, None
        )
        if not nodes.discrete.any():
            data = self.device_context.place(data)
            return data._replace(response=data.z)
        spread[:, : nodes.columns] = [design.spread for design in self.designs]
        low, high, _ = (end.reshape(peak.shape) for end in compute_extent(z.reshape(-1, self.rows)))
        # Exact for a column with two values, as a block's first is.
        data.skew[:, : self.p] = (high + low)[:, : self.p] * ((nodes.levels == 2) | nodes.is_block)
        data = data._replace(
            response=self._stack([design.get_response() for design in self.compacted]), peak=np.maximum(high, -low)
        )
        return self.device_context.place(
            data._replace(threshold_number=self._build_thresholds(), blocks=self._build_blocks())
        )

    def signatures(self, coupling: str) -> dict[KernelSignature, list[NodeGroup]]:
        return group_by_signature(self.nodes, coupling, len(self) * self.size * self.rows)

    def members(self, signature: KernelSignature, node_groups: list[NodeGroup]) -> SignatureNodes:
        count = (round_up_to_power_of_two if self.is_rounded else round_up_size)(
            sum(len(node_group.nodes) for node_group in node_groups) + 1
        )
        return self.device_context.place(build_signature_nodes(signature, node_groups, self.designs, count, self.size))

    def _build_thresholds(self) -> np.ndarray | None:
        if self.nodes.first_term == self.nodes.columns:
            return None
        row = np.tile(np.arange(self.size), (len(self), 1))
        return np.where(row < self.nodes.first_term, row - self.nodes.columns, -1).clip(min=-1)

    def _build_blocks(self) -> Blocks | None:
        if not (nodes := self.nodes).has_blocks:
            return None
        owner, rank = np.arange(self.size), np.ones((len(self), self.size))
        owner[: nodes.columns], rank[:, : nodes.columns] = (
            nodes.owner,
            [design.ranks[nodes.owner] for design in self.designs],
        )
        group = np.full(self.size, self.groups)
        group[np.flatnonzero(nodes.is_block)] = np.arange(nodes.is_block.sum())
        return Blocks(np.tile(owner, (len(self), 1)), np.tile(group[owner], (len(self), 1)), rank)

    @property
    def groups(self) -> int:
        """At least the number of blocks; 0 if there is none."""
        count = int(self.nodes.is_block.sum())
        return round_up_to_power_of_two(count) if count and self.is_rounded else round_up_size(count)

    @cached_property
    def correlated(self) -> Data:
        """`data` with the correlation matrix."""
        if not self.device_context.is_one_cpu:
            return self.data._replace(
                correlation=self.device_context.apply(_compute_correlations, self.data.z, self.data.weights)
            )
        # BLAS makes only half of a symmetric product, and needs no compiling.
        rows = np.asarray(self.data.z) * np.sqrt(np.asarray(self.data.weights))
        matrices = np.matmul(rows, rows.mT, out=allocate_aligned_zeros((len(self), self.size, self.size), rows.dtype))
        return self.data._replace(correlation=self.device_context.place(matrices))

    @cached_property
    def standard_correlations(self) -> list[Data]:
        """Each design's matrix without its samples, rounded up unless it is large."""
        size = (
            round_up_to_power_of_two(max(self.size, ROUNDED_CORRELATION_SIZES.start))
            if self.size < ROUNDED_CORRELATION_SIZES.stop
            else self.size
        )
        return self.pad_designs(self.correlated.drop_samples(), size)

    def pad_designs(self, data: Data, size: int) -> list[Data]:
        """Return each design padded to `size` slots, as a batch of one."""

        def grow(design_index: int, leaf: AnyArray) -> AnyArray:
            slots = size if leaf.shape[1] == self.size else leaf.shape[1]
            rest = (size,) if leaf is data.correlation else leaf.shape[2:]
            part = leaf if len(leaf) == 1 else np.asarray(leaf)[design_index, None]
            return self.device_context.place(pad_with_zeros(part, (1, slots, *rest)))

        is_own_response = data.response is data.z
        data = data._replace(response=None) if is_own_response else data
        designs = [jax.tree.map(partial(grow, design_index), data) for design_index in range(len(self))]
        return [part._replace(response=part.z) if is_own_response else part for part in designs]

    @property
    def can_keep_correlation(self) -> bool:
        size = len(self) * self.size**2 * self.device_context.dtype.itemsize
        return (
            not self.has_missing_values and self.size <= MAX_CORRELATION_SIZE and 4 * size < self.device_context.budget
        )

    @property
    def is_tall(self) -> bool:
        """Whether a step on all samples costs several on a model of the Hessian."""
        return self.rows >= 2 * self.size + MIN_MODELLED_SAMPLES and self.can_keep_correlation

    def is_narrow(self, most_columns: int) -> bool:
        """Whether working sets would save little: there are few columns, or many belong to blocks, which every set
        holds.
        """
        nodes = self.nodes
        return nodes.columns <= most_columns or 4 * nodes.widths[nodes.is_block].sum() > nodes.columns

    def count_fitting_subproblems(self, held: float, flops: float) -> int:
        """Return the largest panel size, if each subproblem holds `held` bytes and costs `flops` operations."""
        device_context, tuning, reserved = self.device_context, get_tuning(self.device_context), 2 * self.bytes
        device_context.require(
            reserved + MIN_PANEL_SIZE * held * device_context.workers, "one block of nodes", "raise `memory`"
        )
        available_bytes = min(tuning.panel_bytes, (device_context.budget - reserved) / device_context.workers)
        return max(round_down_to_power_of_two(min(available_bytes / held, tuning.round_flops / flops)), MIN_PANEL_SIZE)

    def targets(
        self, penalty: PairWeights, layer: int, with_basis: bool, among: np.ndarray | bool = True
    ) -> tuple[ScanPredictors, bool]:
        """What the nodes of one layer scan, on the device, and whether that is all rows in order.

        Blocks are never scanned: they stay in every working set.
        """
        nodes, weight = self.nodes, np.full(self.size, np.inf)
        among = among & penalty.predictors
        weight[: nodes.columns] = np.where(among, penalty.classes[layer, penalty.layer], np.inf)[nodes.owner]
        weight[nodes.columns : self.slots] = 0.0 if with_basis else np.inf
        targets, in_order = build_bucketed_targets(
            np.where(np.pad(nodes.is_block, (0, self.size - self.p)), np.inf, weight), self.p
        )
        return self.device_context.place(targets._replace(weight=weight)), in_order and not nodes.has_blocks

    def compute_initial_intercepts(self) -> np.ndarray:
        """Return each subproblem's coefficient on the constant, for a start without neighbours."""
        intercepts = np.zeros((len(self), self.p))
        for row, design in zip(intercepts, self.designs, strict=True):
            for node_group in self.nodes.discrete_node_groups:
                row[node_group.nodes] = (
                    node_group.discrete.compute_initial_intercept(design.compute_level_frequencies(node_group))
                    * design.scale[node_group.nodes]
                )
        return intercepts.ravel() * self.usable

    def _stack(self, arrays: list[np.ndarray], height: int | None = None) -> np.ndarray:
        stacked = allocate_aligned_zeros((len(self), height or self.size, self.rows), self.device_context.dtype)
        for target, array in zip(stacked, arrays, strict=True):
            copy_rows(target, array)
        return stacked


def _compute_correlations(z: Array, weights: Array) -> Array:
    return multiply(z * weights, z.mT)


def gather_scanned_rows(stacked: Array, columns: Array) -> Array:
    """Return the rows that a scan's `columns` list, in every design."""
    return stacked[:, columns.ravel()]
