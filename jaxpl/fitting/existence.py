"""Check that a minimum exists, given a node's unpenalised columns: covariates, pairs of weight 0, or all at alpha 0."""

from dataclasses import replace

import numpy as np

from jaxpl.data.screening import EXPLAINED, SEPARATED
from jaxpl.design.design import Design
from jaxpl.errors import InputError
from jaxpl.memory import require_memory
from jaxpl.penalties.pair_weights import PairWeights
from jaxpl.solver.batch import Batch
from jaxpl.solver.correlation_batch import fit_unpenalised
from jaxpl.solver.problem import Problem, Solution
from jaxpl.solver.unpenalised import find_separated_samples, solve_by_inversion

BYTES_PER_UNPENALISED_PAIR = 400


def drop_determined(problem: Problem) -> list[Design]:
    """Return the designs without the cells and nodes that the covariates alone determine.

    A sample whose level the covariates predict exactly, as in a site with one state, carries no information on that
    node's edges and is removed from its loss. This is the limit of the fit as the covariates' slopes grow. A node is
    excluded only if no sample remains.
    """
    batch = problem.batch
    is_discrete = problem.batch.nodes.discrete
    if batch.terms < 2 or not batch.needs_basis.any():
        return batch.designs
    designs = batch.designs
    is_unbounded = _flag_unbounded_nodes(problem)
    if (is_unbounded & is_discrete).any():
        designs = [
            design.exclude_cells(find_separated_samples(design, nodes)) if nodes.any() else design
            for design, nodes in zip(designs, is_unbounded & is_discrete, strict=True)
        ]
        designs = [design.exclude_nodes(design.usable & (design.counts == 0), SEPARATED) for design in designs]
        is_unbounded = _flag_unbounded_nodes(replace(problem, batch=Batch(designs, batch.device_context)))
    # With more than two levels, covariates may exclude only some. The solver then approaches the limit.
    has_excluded_levels = is_unbounded & (batch.nodes.levels > 2)
    return [
        replace(design, ruled_out=design_has_excluded_levels)
        .exclude_nodes(nodes & is_discrete, SEPARATED)
        .exclude_nodes(nodes & ~is_discrete, EXPLAINED)
        for design, nodes, design_has_excluded_levels in zip(
            designs, is_unbounded & ~has_excluded_levels, has_excluded_levels, strict=True
        )
    ]


def _flag_unbounded_nodes(problem: Problem) -> np.ndarray:
    no_pairs = np.empty(0, np.int64)
    return ~fit_unpenalised(problem, no_pairs, no_pairs, problem.batch.needs_basis)[1].reshape(len(problem.batch), -1)


def require_few_unpenalised_pairs(
    penalty: PairWeights, design: Design, names: np.ndarray, unpenalised: np.ndarray
) -> None:
    """Raise InputError, before pairs are listed, if a node has as many unpenalised predictors as samples."""
    if not unpenalised.any() and penalty.classes.all():
        return
    predictor_counts = np.where(
        unpenalised, penalty.count_partners(np.isfinite), penalty.count_partners(lambda weight: weight == 0)
    )
    if len(saturated_nodes := np.flatnonzero(predictor_counts >= design.degrees_of_freedom)):
        node = saturated_nodes[0]
        cause, remedy = ("alpha=0", "alpha") if unpenalised[node] else ("a penalty weight of 0", "weight")
        raise InputError(
            f"{cause} needs more samples than features: {names[node]!r} has {predictor_counts[node]:,} unpenalised "
            f"predictors and {design.counts[node]:,} samples, so it is fitted exactly and no minimum exists. "
            f"Use a positive {remedy}"
        )
    require_memory(
        BYTES_PER_UNPENALISED_PAIR * predictor_counts.sum() / 2,
        "fitting so many pairs without a penalty",
        "free fewer pairs",
    )


def fit_unpenalised_columns(problem: Problem, unpenalised: np.ndarray) -> tuple[Solution | None, np.ndarray]:
    """Fit each node on its pairs of weight 0, or on all allowed pairs where `unpenalised` (p,) is true.

    Return the solution (None if there are no such pairs), and whether each subproblem has a minimum.
    """
    batch = problem.batch
    penalty = problem.penalty
    source, target = penalty.list_unpenalised_pairs()
    if unpenalised.any():
        are_all_pairs_allowed = np.isfinite(penalty.classes).all() and np.isfinite(penalty.weight).all()
        if unpenalised.all() and are_all_pairs_allowed and penalty.predictors.all() and not batch.needs_basis.any():
            return solve_by_inversion(problem)
        node, partner = (
            ends.ravel() for ends in np.meshgrid(np.flatnonzero(unpenalised), np.flatnonzero(penalty.predictors))
        )
        is_allowed = (node != partner) & np.isfinite(penalty.get_weights(node, partner))
        is_penalised_node = ~unpenalised[source]
        source = np.concatenate([source[is_penalised_node], node[is_allowed]])
        target = np.concatenate([target[is_penalised_node], partner[is_allowed]])
    if not len(source):
        return None, np.ones(batch.subproblem_count, bool)
    return fit_unpenalised(problem, source, target, np.bincount(source, minlength=batch.p) > 0)
