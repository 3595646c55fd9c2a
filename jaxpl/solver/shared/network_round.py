"""A whole network with shared parameters, solved on a fixed working set of edges.

Each edge has a slot at both of its ends, laid out as for a nodewise fit. Averaging a slot's gradient
with its mirror's keeps the two equal, which is all that sharing the parameter takes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxpl.families import Discrete, Gaussian
from jaxpl.families.discrete import compute_level_range
from jaxpl.penalties.group import GroupNorm
from jaxpl.penalties.l1 import L1
from jaxpl.penalties.penalty import Penalty, compute_thresholds
from jaxpl.runtime.arrays import AnyArray
from jaxpl.runtime.products import multiply
from jaxpl.solver.batch import select_design, vmap_in_chunks
from jaxpl.solver.loop import SmoothLoss, State
from jaxpl.solver.operators import MIN_CURVATURE, Data, build_hessian_model, compute_threshold_metric
from jaxpl.solver.row_scan import mask_covariate_rows
from jaxpl.solver.signatures import KernelSignature, SignatureNodes


class NetworkPlan(NamedTuple):
    signatures: tuple[KernelSignature, ...]
    minimise: Callable[..., State]
    all_columns: bool
    gathered_bytes: float  # columns are gathered in pieces of this size


class NetworkInputs(NamedTuple):
    data: Data  # with a leading axis of designs
    members: tuple[SignatureNodes, ...] | None  # of each signature; None if one family without levels serves all rows
    p: Array


class Groups(NamedTuple):
    """For each slot, its block of parameters."""

    group: AnyArray  # below half the number of slots, or that for a slot that stands alone
    size: AnyArray


class Slots(NamedTuple):
    """One design's working set, in rows of a few slots that each belong to one node."""

    design_index: AnyArray
    alpha: AnyArray
    tol: AnyArray
    limit: AnyArray
    owner: Int[AnyArray, " rows"]  # sorted
    predictors: Int[AnyArray, "rows width"]
    mirror: Int[AnyArray, "rows width"]  # the flat position of the slot at the edge's other end
    weight: AnyArray
    start: AnyArray
    tiles: Int[AnyArray, "2 count"] | None  # the pairs of rows with one owner, where Gram matrices serve
    groups: Groups | None


class NetworkOutcome(NamedTuple):
    values: Float[AnyArray, "rows width"]
    kkt: Float[AnyArray, " P"]  # within the working set
    deviance: AnyArray
    diagonal: AnyArray
    operands: tuple[Array, Array] | None  # for the scan


class _Network:
    """One design's conditionals on its working set."""

    def __init__(self, plan: NetworkPlan, inputs: NetworkInputs, slots: Slots) -> None:
        self.plan, self.slots = plan, slots
        self.members = inputs.members and [
            part._replace(levels=select_design(part.levels, slots.design_index)) for part in inputs.members
        ]
        self.data: Data = select_design(inputs.data, slots.design_index)
        self.spread = self.data.spread[:, None]
        self.threshold_number = (
            None if self.data.threshold_number is None else self.data.threshold_number[slots.predictors]
        )
        self.rates = self.compute_curvature_rates()

    def sum_by_node(self, rows: AnyArray) -> Array:
        return jax.ops.segment_sum(rows, self.slots.owner, len(self.data.z), indices_are_sorted=True)

    def symmetrise(self, directed: Array) -> Array:
        return (directed + directed.ravel()[self.slots.mirror]) / 2

    def eta(self, values: Array) -> Array:
        z, index = self.data.z, self.slots.predictors
        if self.plan.all_columns:
            return multiply(values, z) / self.spread
        # Unrolled, the gathers fuse into one pass.
        return self.sum_by_node(sum(values[:, k, None] * z[index[:, k]] for k in range(index.shape[1]))) / self.spread

    def apply_family_method(self, method: str, values: Array) -> Array:
        """Return a method of the families at `values`, with a row for each column."""
        data, eta = self.data, self.eta(values)
        weights = jnp.broadcast_to(data.weights, eta.shape)
        if self.members is None:
            return jax.vmap(getattr(self.plan.signatures[0].family, method))(eta, data.response, weights)
        result = None
        for signature, (columns, _, levels) in zip(self.plan.signatures, self.members, strict=True):
            if method == "compute_threshold_gradient" and not signature.thresholds:
                continue
            node, rows = columns[:, 0], columns if signature.levels else columns[:, 0]
            if signature.thresholds:
                levels = levels.add_thresholds(self._build_thresholds(values, signature.thresholds)[node])
            part = jax.vmap(getattr(signature.family, method))(eta[rows], data.response[node], weights[node], levels)
            rows = rows if method in ("compute_residual", "compute_curvature") else node
            result = jnp.zeros((len(eta), *part.shape[rows.ndim :]), eta.dtype) if result is None else result
            result = result.at[rows].set(part)
        assert result is not None
        return result.at[-1].set(0.0)  # padding writes there

    def _build_thresholds(self, values: Array, count: int) -> Array:
        """Return the ordinal thresholds (P, count)."""
        assert self.threshold_number is not None
        return self.sum_by_node(
            jnp.sum(values[..., None] * (self.threshold_number[..., None] == jnp.arange(count)), axis=1)
        )

    def compute_curvature_rates(self) -> Array:
        """Return each slot's rate: see `Family.compute_curvature_rate`."""
        owner, peak = self.slots.owner, self.data.peak[self.slots.predictors]
        if self.members is None:
            return self.plan.signatures[0].family.compute_curvature_rate(peak) / self.spread[owner]
        rates = jnp.zeros_like(peak)
        for signature, (columns, member_index, levels) in zip(self.plan.signatures, self.members, strict=True):
            part = levels and levels.take(member_index[owner])
            rate = (
                jnp.reshape(jax.vmap(signature.family.compute_curvature_rate)(peak, part), (len(peak), -1))
                / self.spread[owner]
            )
            if signature.thresholds:
                assert self.threshold_number is not None and isinstance(signature.family, Discrete)
                rate = jnp.where(
                    self.threshold_number >= 0, compute_level_range(part.contrasts).max(axis=1, keepdims=True), rate
                )
            rates = jnp.where((member_index[owner] < len(columns) - 1)[:, None], rate, rates)
        return rates

    def curvature_change(self, move: Array) -> Array:
        rows = self.sum_by_node(jnp.sum(jnp.abs(move) * self.rates, axis=1))
        blocks = self.data.blocks
        return jnp.max(rows if blocks is None else jax.ops.segment_sum(rows, blocks.owner, len(rows)))

    def penalty(self) -> Penalty:
        threshold, groups = compute_thresholds(self.slots.alpha, self.slots.weight), self.slots.groups
        return L1(threshold) if groups is None else GroupNorm(threshold, groups.group, threshold.size // 2, groups.size)

    def build_sample_operator(self) -> SmoothLoss:
        slots, z = self.slots, self.data.z

        def correlate(rows: Array, columns: Array) -> Array:
            if self.plan.all_columns:
                return self.symmetrise(multiply(rows, columns.T))
            return self.symmetrise(
                self._map_in_chunks(
                    lambda row: multiply(columns[row[1]], rows[row[0]]), (slots.owner, slots.predictors)
                )
            )

        def gradient(values: Array) -> Array:
            slopes = -correlate(self.apply_family_method("compute_residual", values) / self.spread, z)
            if self.threshold_number is None:
                return slopes
            part = self.apply_family_method("compute_threshold_gradient", values)[
                slots.owner[:, None], self.threshold_number
            ]
            return jnp.where(self.threshold_number >= 0, part, slopes)

        curvature = self.apply_family_method("compute_curvature", slots.start)
        if self.plan.all_columns and self.data.correlation is not None:
            metric, hessian = build_hessian_model(self.data, curvature, self.spread)
            return SmoothLoss(
                gradient, self.symmetrise(metric), self.curvature_change, lambda move: self.symmetrise(hessian(move))
            )
        metric = correlate(curvature / self.spread**2, z**2)
        if self.threshold_number is not None:
            metric += (self.threshold_number >= 0) * compute_threshold_metric(curvature / self.spread**2)[slots.owner]
        return SmoothLoss(gradient, jnp.maximum(metric, MIN_CURVATURE), self.curvature_change)

    def build_gram_operator(self, tiles: Array) -> SmoothLoss:
        """Return the loss of continuous nodes on their Gram matrices, tiled so that all degrees share a shape."""
        slots, data, family = self.slots, self.data, self.plan.signatures[0].family
        assert isinstance(family, Gaussian)

        def weighted(row: Array) -> Array:
            return data.z[slots.predictors[row]] * data.weights_of(slots.owner[row])

        if data.correlation is None:
            gram = self._map_in_chunks(
                lambda tile: multiply(data.z[slots.predictors[tile[1]]], weighted(tile[0]).T), tuple(tiles)
            )
            rows = jnp.arange(len(slots.owner))
            cross = self._map_in_chunks(lambda row: multiply(weighted(row), data.z[slots.owner[row]]), rows)
        else:
            gram = data.correlation[slots.predictors[tiles[1], :, None], slots.predictors[tiles[0], None, :]]
            cross = data.correlation[slots.owner[:, None], slots.predictors]
        square = jnp.sum(data.weights * data.z**2, axis=1)

        def parts(values: Array) -> tuple[Array, Array, Array]:
            by_tile = sum(values[tiles[1], k, None] * gram[:, k] for k in range(values.shape[1]))
            fitted = jax.ops.segment_sum(by_tile, tiles[0], len(values), indices_are_sorted=True)
            moments = (self.sum_by_node(jnp.sum(values * other, axis=1)) for other in (cross, fitted))
            of_y, of_eta = family.compute_residual_multipliers(family.compute_optimal_diagonal(square, *moments))
            return of_y[slots.owner, None], of_eta[slots.owner, None], fitted

        def gradient(values: Array) -> Array:
            of_y, of_eta, fitted = parts(values)
            return self.symmetrise(of_eta * fitted - of_y * cross)

        return SmoothLoss(
            gradient, self.symmetrise(jnp.broadcast_to(parts(slots.start)[1], cross.shape)), self.curvature_change
        )

    def _map_in_chunks(self, function: Callable[[Any], Array], items: Any) -> Array:
        count = len(jax.tree.leaves(items)[0])
        fitting = max(int(self.plan.gathered_bytes / (self.slots.predictors.shape[1] * self.data.z[0].nbytes)), 1)
        return vmap_in_chunks(
            function, items, count if count <= fitting else min(2 ** (fitting.bit_length() - 1), count & -count)
        )


def solve_edges(plan: NetworkPlan, inputs: NetworkInputs, slots: Slots) -> NetworkOutcome:
    network = _Network(plan, inputs, slots)
    smooth = network.build_sample_operator() if slots.tiles is None else network.build_gram_operator(slots.tiles)
    penalty = network.penalty()
    state = plan.minimise(smooth, penalty, slots.start, slots.tol, slots.limit)
    errors = jnp.max(penalty.compute_violation(state.x, state.gradient), axis=1)
    rounding = np.finfo(errors.dtype).eps * network.sum_by_node(jnp.sum(jnp.abs(state.x), axis=1))
    kkt = jnp.maximum(jax.ops.segment_max(errors, slots.owner, len(rounding), indices_are_sorted=True), rounding)
    operands = None
    if not plan.all_columns:
        is_usable = network.data.peak[:, None] > 0
        residual = mask_covariate_rows(
            is_usable * network.apply_family_method("compute_residual", state.x) / network.spread / 2, inputs.p
        )
        z = mask_covariate_rows(network.data.z, inputs.p)
        operands = jnp.hstack([residual, z]), jnp.hstack([z, residual])
    return NetworkOutcome(
        state.x,
        kkt,
        network.apply_family_method("compute_deviance", state.x),
        network.apply_family_method("compute_diagonal", state.x),
        operands,
    )


def solve_designs(plan: NetworkPlan, inputs: NetworkInputs, slots: Slots) -> NetworkOutcome:
    return vmap_in_chunks(partial(solve_edges, plan, inputs), slots, len(slots.design_index))
