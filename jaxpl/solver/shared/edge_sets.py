"""Rounds for shared parameters: solve on an edge list, scan all pairs, and add the violators."""

from typing import NamedTuple

import jax
import numpy as np

from jaxpl.parallel import round_up
from jaxpl.runtime.tuning import get_tuning
from jaxpl.solver.lbfgs import minimise_smooth
from jaxpl.solver.loop import MAX_STEPS, TOL_MARGIN, extrapolate, minimise
from jaxpl.solver.path_state import PathState
from jaxpl.solver.problem import Solution
from jaxpl.solver.row_scan import scan_nodes
from jaxpl.solver.shared.edge_list import ROW_WIDTH, EdgeList
from jaxpl.solver.shared.network_round import NetworkInputs, NetworkOutcome, NetworkPlan, Slots, solve_designs

CANDIDATES = 10
ADMISSION_MARGIN = 0.03  # a pair this close to its threshold, as a fraction of it, joins the working set
INEXACT_TOL_FRACTION = 0.02  # while the scan still finds violations, solve only to this fraction of the largest


class ScanCandidates(NamedTuple):
    """A scan's candidates, with the absolute gradient and the penalty weight of each."""

    design: np.ndarray
    node: np.ndarray
    partner: np.ndarray
    gradient: np.ndarray
    weight: np.ndarray


class EdgeSets:
    """Each design's network is one problem, so its subproblems share an alpha and end a stage together."""

    def __init__(self, path_state: PathState, start: Solution | None, active: np.ndarray) -> None:
        self.path_state, self.problem, self.batch = path_state, path_state.problem, path_state.problem.batch
        batch, self.device_context, self.tuning = (
            self.batch,
            self.batch.device_context,
            get_tuning(self.batch.device_context),
        )
        signatures, all_columns = batch.signatures(self.problem.coupling), batch.is_narrow(self.tuning.all_pairs)
        is_smooth = path_state.is_unpenalised and batch.nodes.discrete.any()
        piece = min(self.tuning.cache_bytes, self.device_context.budget / 16)
        self.plan = NetworkPlan(tuple(signatures), minimise_smooth if is_smooth else minimise, all_columns, piece)
        if batch.nodes.discrete.any():  # for a model of the Hessian
            correlated = all_columns and not is_smooth and batch.is_tall
        else:  # for Gram matrices that are read, not multiplied out
            correlated = (
                not all_columns and batch.rows >= self.tuning.gram_gather_samples and batch.can_keep_correlation
            )
        is_uniform = len(signatures) == 1 and not self.plan.signatures[0].levels
        members = None if is_uniform else tuple(batch.members(*item) for item in signatures.items())
        self.inputs = NetworkInputs(
            batch.correlated if correlated else batch.data, members, self.device_context.place(batch.p)
        )
        self.edges = EdgeList.from_start(self.problem, start, all_columns)
        self.subproblems = np.arange(len(active)).reshape(len(batch), batch.p)
        self.pending = np.array(active[self.subproblems].any(axis=1))
        self.found: ScanCandidates | None = None

    @property
    def has_pending(self) -> bool:
        return bool(self.pending.any())

    def advance(self) -> None:
        path_state, pending, p = self.path_state, self.pending.copy(), self.batch.p
        leading = self.subproblems[np.arange(len(pending)), path_state.alpha(self.subproblems).argmax(axis=1)]
        alpha, step_ratio, subproblems = (
            path_state.alpha(leading),
            path_state.step_ratio(leading),
            self.subproblems[pending].ravel(),
        )
        outside = self._add_candidates(alpha, pending)
        outcome = self._minimise(
            alpha, np.maximum(TOL_MARGIN * self.problem.tol, INEXACT_TOL_FRACTION * outside), pending
        )
        kkt, deviance, diagonal = (part[pending, :p] for part in (outcome.kkt, outcome.deviance, outcome.diagonal))
        if outcome.operands is not None:
            kkt = np.maximum(kkt, self._scan(outcome.operands, alpha, pending))
        kkt = np.where(self.batch.usable[self.subproblems[pending]], np.nan_to_num(kkt, nan=np.inf, posinf=np.inf), 0.0)

        def solution(rows: np.ndarray, _: np.ndarray) -> Solution:
            stage, fitted = path_state.stage[subproblems], (kkt.ravel(), deviance.ravel(), diagonal.ravel())
            coefficients = self.edges.build_coefficients()[subproblems]
            return Solution(subproblems, stage, stage + 1, alpha[subproblems // p], *fitted, coefficients).take(rows)

        finished, continues = path_state.record_round(subproblems, kkt.max(axis=1).repeat(p), False, solution)
        edges, moves_on = self.edges, pending.copy()
        moves_on[pending], self.pending[pending] = finished[::p], continues[::p]
        if (moved := (moves_on & self.pending)[edges.design]).any():
            values, ratio = edges.values[moved], step_ratio[edges.design[moved]]
            edges.values[moved], edges.previous[moved] = extrapolate(values, edges.previous[moved], ratio), values

    def _add_candidates(self, alpha: np.ndarray, pending: np.ndarray) -> np.ndarray:
        """Add the last scan's candidates to the working set. Return each design's largest violation in that scan."""
        outside = np.zeros(len(self.batch))
        if (found := self.found) is not None:
            threshold = alpha[found.design] * found.weight
            is_added = (found.gradient >= (1 - ADMISSION_MARGIN) * threshold) & pending[found.design]
            self.edges = self.edges.add_pairs(found.design[is_added], found.node[is_added], found.partner[is_added])
            np.maximum.at(outside, found.design, found.gradient - threshold)
        return outside

    def _minimise(self, alpha: np.ndarray, tol: np.ndarray, pending: np.ndarray) -> NetworkOutcome:
        edges, batch, devices = self.edges, self.batch, len(self.device_context.devices)
        tiles = edges.list_tiles()
        # Gathered products run at about an eighth of the speed of dense ones.
        gathered = edges.predictors.size * batch.rows if tiles is None else tiles.size * ROW_WIDTH**2
        step_flops = 4 * gathered * (1 if edges.all_columns else 8)
        limit = int(np.clip(4 * self.tuning.round_flops / step_flops, 10, MAX_STEPS))
        slots = Slots(
            np.arange(len(batch)), alpha, tol, limit * pending, edges.owner, edges.predictors,
            edges.mirror_index, edges.weight, edges.scatter(edges.values, 0.0), tiles,
            edges.groups,
        )  # fmt: skip
        if len(batch) % devices:  # spare devices repeat a design
            slots = jax.tree.map(lambda leaf: leaf[np.arange(round_up(len(batch), devices)) % len(batch)], slots)
        while True:  # in short calls, which keeps Ctrl-C prompt without a scan after each
            launched = self.device_context.launch(solve_designs, self.plan, self.inputs, slots)
            values, kkt, deviance, diagonal = jax.device_get(launched[:4])
            limit, slots = limit + slots.limit.max(), slots._replace(start=values)
            if limit > MAX_STEPS or (kkt.max(axis=1) <= slots.tol)[slots.limit > 0].all():
                break
        edges.values = edges.gather(values[: len(batch)]).copy()
        kkt = kkt[: len(batch)].copy()
        np.maximum.at(kkt.T, batch.nodes.owner[batch.p :], kkt.T[batch.p : batch.nodes.columns])
        return NetworkOutcome(values, kkt, deviance[: len(batch)], diagonal[: len(batch)], launched.operands)

    def _scan(self, operands: tuple[jax.Array, jax.Array], alpha: np.ndarray, pending: np.ndarray) -> np.ndarray:
        """Return each pending node's largest excess over all pairs, including its edges, whose excess is about 0."""
        designs, penalty = np.flatnonzero(pending), self.problem.penalty
        alphas = dict(zip(designs.tolist(), alpha[designs], strict=True))
        # A dense network would take many rounds to grow by a few edges a node.
        degree = np.count_nonzero(self.edges.values) / self.batch.subproblem_count
        count = CANDIDATES if degree < 2 * CANDIDATES else 4 * CANDIDATES
        top, partners = scan_nodes(self.batch, penalty, *operands, alphas, count, is_symmetric=True)
        design_row, node, _ = entries = np.nonzero(top > -np.inf)
        weight = penalty.classes[penalty.layer[node], penalty.layer[partners[entries]]]
        self.found = ScanCandidates(
            designs[design_row], node, partners[entries], top[entries] + alpha[designs[design_row]] * weight, weight
        )
        worst = top[..., 0].copy()
        np.maximum.at(worst, (design_row, partners[entries]), top[entries])
        return worst
