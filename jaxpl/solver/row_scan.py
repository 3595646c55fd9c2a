"""The scan alone, over many rows at once: for shared parameters, and to find the largest correlations."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from jaxpl.parallel import ceil_div, group_by_value, round_up
from jaxpl.penalties.pair_weights import PairWeights
from jaxpl.runtime.arrays import AnyArray
from jaxpl.runtime.products import multiply
from jaxpl.runtime.tuning import CPU, get_tuning
from jaxpl.solver.all_pairs import iterate_block_squares
from jaxpl.solver.batch import Batch, gather_scanned_rows, select_design
from jaxpl.solver.scan import ScanPredictors, build_tiled_targets, find_top_violators, find_top_violators_in_tiles
from jaxpl.solver.shapes import (
    choose_capacity,
    pad_with_zeros,
    round_down_to_power_of_two,
    round_up_size,
    round_up_to_power_of_two,
)

RING_PARTS = (
    9  # of the nodes, in a ring. If each scans itself and the next four, every pair is seen from at least one end
)
STANDARD_PANELS = 128, 2  # rows in a panel, and panels in a call


class ScanOperands(NamedTuple):
    """The gradient of row j in predictor k is `left[j] @ right[k]`. Both have a leading axis of designs."""

    left: AnyArray
    right: AnyArray  # the rows that `targets` lists
    targets: ScanPredictors

    @classmethod
    def in_order(cls, batch: Batch, left: AnyArray, right: AnyArray, targets: ScanPredictors) -> "ScanOperands":
        """For `targets` that are all rows in order. One design on a CPU gets standard shapes."""
        if len(left) > 1 or not batch.device_context.is_one_cpu:
            return cls(left, right, targets)
        left, right = (
            pad_with_zeros(side, (1, choose_capacity(*side.shape[1:]), side.shape[2])) for side in (left, right)
        )
        return batch.device_context.place(
            cls(left, right, build_tiled_targets(np.asarray(targets.weight), right.shape[1]))
        )


class ScanPanel(NamedTuple):
    design_index: AnyArray  # the design
    alpha: AnyArray
    rows: Int[AnyArray, " nodes"]  # of `left`
    masked_row: Int[AnyArray, " pairs"]  # to ignore, as positions in `rows`; padding lies past the end
    masked_column: Int[AnyArray, " pairs"]


def scan_panels(count: int, operands: ScanOperands, panels: ScanPanel) -> tuple[Array, Array]:
    def scan(panel: ScanPanel) -> tuple[Array, Array]:
        left, right = select_design((operands.left, operands.right), panel.design_index)
        masked = (panel.masked_row, operands.targets.position[panel.masked_column])
        rows, alpha, targets = left[panel.rows], panel.alpha, operands.targets
        if targets.tiles is not None:
            is_masked = jnp.zeros((len(rows), len(right)), bool).at[masked].set(True, mode="drop")
            in_tiles = partial(find_top_violators_in_tiles, right, alpha=alpha, targets=targets, count=count)
            return jax.vmap(in_tiles)(rows, is_masked)
        gradients = multiply(rows, right.T).at[masked].set(0.0, mode="drop")
        return jax.vmap(lambda gradient: find_top_violators(gradient, alpha, targets, count))(gradients)

    return jax.lax.map(scan, panels)


def scan_rows(
    batch: Batch, operands: ScanOperands, rows: np.ndarray, alphas: dict[int, float], masked: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the excesses and candidates (designs, rows, count) of the sorted `rows`, in the designs of `alphas`.

    `masked` is (2, pairs): a row among `rows`, and a predictor that its scan ignores.
    """
    device_context, count = batch.device_context, min(count, operands.targets.columns.shape[1])
    if not count:
        return np.full((len(alphas), len(rows), 1), -np.inf), np.full((len(alphas), len(rows), 1), batch.null)
    is_standard = operands.targets.tiles is not None
    nodes, per_call = STANDARD_PANELS if is_standard else _choose_panel_sizes(batch, len(rows), operands)
    by_panel = np.resize(rows, (ceil_div(len(rows), nodes), nodes))
    panel, within = np.divmod(np.searchsorted(rows, masked[0]), nodes)
    order = np.argsort(panel, kind="stable")
    rank = np.arange(len(panel)) - np.searchsorted(panel[order], panel[order])
    masked_positions = np.full(
        (2, len(by_panel), round_up_to_power_of_two(max(int(rank.max(initial=0)) + 1, nodes))), nodes
    )
    masked_positions[:, panel[order], rank] = within[order], masked[1][order]
    design, panel_index = np.divmod(np.arange(len(alphas) * len(by_panel)), len(by_panel))
    design_index, alpha = np.array(list(alphas)), np.array(list(alphas.values()), float)
    panels = ScanPanel(design_index[design], alpha[design], by_panel[panel_index], *masked_positions[:, panel_index])
    shared_out = ceil_div(len(design), len(device_context.devices) * device_context.workers)
    size = per_call if is_standard else min(per_call, shared_out) * len(device_context.devices)
    calls = np.arange(round_up(len(design), size)).clip(max=len(design) - 1).reshape(-1, size)

    def run(call: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return device_context.run(scan_panels, count, operands, ScanPanel(*(leaf[call] for leaf in panels)))

    top, candidates = (
        np.concatenate(leaves)[: len(design)].reshape(len(alphas), -1, count)[:, : len(rows)]
        for leaves in zip(*device_context.map(run, calls), strict=True)
    )
    return top, candidates


def _choose_panel_sizes(batch: Batch, rows: int, operands: ScanOperands) -> tuple[int, int]:
    """Return the rows in a panel, and the maximum number of panels in a call."""
    columns = operands.targets.columns.size
    tuning, flops = get_tuning(batch.device_context), 2 * columns * operands.left.shape[2]
    most = min(
        batch.count_fitting_subproblems(2 * columns * batch.device_context.dtype.itemsize, flops),
        2 * tuning.panel_nodes,
    )
    nodes = round_up_size(ceil_div(rows, max(ceil_div(rows, most), len(batch.device_context.devices))))
    return nodes, min(round_down_to_power_of_two(tuning.round_flops / (flops * nodes)), CPU.loops_per_call)


def scan_nodes(
    batch: Batch,
    penalty: PairWeights,
    left: Array,
    right: Array,
    alphas: dict[int, float],
    count: int,
    is_symmetric: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """`scan_rows` for every node over its allowed predictors, except itself, its named pairs and blocks.

    If the gradient `is_symmetric`, most pairs of a large problem are scanned from one end only.
    """
    top = np.full((len(alphas), batch.p, count), -np.inf)
    candidates = np.full(top.shape, batch.null)
    parts = RING_PARTS if is_symmetric and batch.p >= get_tuning(batch.device_context).half_scan_features else 1
    part_of = np.arange(batch.p) % parts
    kind = penalty.layer * parts + part_of
    for value, nodes in group_by_value(kind, ~batch.nodes.is_block):
        is_scanned, named = (
            (part_of - value) % parts <= parts // 2,
            (kind == value)[penalty.source] & ~batch.nodes.is_block[penalty.source],
        )
        targets, in_order = batch.targets(penalty, value // parts, with_basis=False, among=is_scanned)
        if in_order:
            operands = ScanOperands.in_order(batch, left, right, targets)
        else:
            operands = ScanOperands(
                left, batch.device_context.apply(gather_scanned_rows, right, targets.columns), targets
            )
        masked = np.hstack([[nodes, nodes], [penalty.source[named], penalty.target[named]]])
        excess, found = scan_rows(batch, operands, nodes, alphas, masked, count)
        top[:, nodes, : excess.shape[2]], candidates[:, nodes, : excess.shape[2]] = excess, found
    return np.where(candidates < batch.p, top, -np.inf), candidates


def find_closest_partners(batch: Batch, penalty: PairWeights, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's largest absolute correlations and their partners (designs, p, count), named pairs aside."""
    left, right = batch.device_context.apply(_build_correlation_operands, batch.data.z, batch.data.weights, batch.p)
    return scan_nodes(batch, penalty, left, right, dict.fromkeys(range(len(batch)), 0.0), count)


def compute_entry_alphas(batch: Batch, penalty: PairWeights) -> np.ndarray:
    """Return, for each subproblem, the alpha at which its first penalised pair enters the empty graph."""
    entry = np.zeros((len(batch), batch.p))
    for weight in np.unique(penalty.classes[(penalty.classes > 0) & np.isfinite(penalty.classes)]):
        classes = np.where(penalty.classes == weight, 1.0, np.inf)
        alone = PairWeights(penalty.layer, classes, penalty.source, penalty.target, penalty.weight, penalty.regulators)
        entry = np.maximum(entry, find_closest_partners(batch, alone, 1)[0][..., 0] / weight)
    named = (penalty.weight > 0) & np.isfinite(penalty.weight)
    named &= ~(batch.nodes.is_block[penalty.source] | batch.nodes.is_block[penalty.target])
    source, target = penalty.source[named], penalty.target[named]
    for row, design in zip(entry, batch.compacted, strict=True):
        for part in np.array_split(np.arange(len(source)), 1 + len(source) * batch.rows // 2**22):
            products = design.z[source[part]] * design.get_node_weights(source[part]) * design.z[target[part]]
            np.maximum.at(row, source[part], np.abs(products.sum(axis=1)) / penalty.weight[named][part])
        for blocks, squares in (
            iterate_block_squares(batch.nodes, design.z * np.sqrt(design.weights)) if batch.groups else ()
        ):
            block, other = np.broadcast_arrays(blocks[:, None], np.arange(batch.p))
            size = np.sqrt(squares / (design.ranks[block] * design.ranks)) * (block != other)
            for node, weight in (
                (block, penalty.get_weights(block, other)),
                (other, penalty.get_weights(other, block)),
            ):
                np.maximum.at(row, node, size / np.where(weight > 0, weight, np.inf))
    return entry.ravel()


def mask_covariate_rows(rows: Array, p: Array | int) -> Array:
    """Return `rows` (..., P, N) with those of the covariate basis zeroed, so that a scan ignores them."""
    return rows * (jnp.arange(rows.shape[-2]) < p)[:, None]


def _build_correlation_operands(z: Array, weights: Array, p: int) -> tuple[Array, Array]:
    return z * weights, mask_covariate_rows(z, p)
