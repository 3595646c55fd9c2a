"""Exact regressions for nodes that other features nearly determine, on the same predictors in every group.

The lasso divides such a node's slope arbitrarily among its near-duplicates. Equal groups would then condition a pair
on different features, and their weights would differ by many standard errors.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from jaxpl.fitting.context import FitContext
from jaxpl.solver.correlation_batch import build_batch, fit_unpenalised
from jaxpl.solver.problem import Problem, assemble_solution
from jaxpl.stats.constants import CONSTANTS
from jaxpl.stats.pairs.regressions import Regressions


def refit_determined_nodes(context: FitContext, fits: Sequence[Regressions]) -> tuple[list[Regressions], np.ndarray]:
    """Return each group's regressions with the nearly determined nodes refitted by least squares.

    The second result masks the nodes whose refit is singular in some group.
    """
    nodes = context.design.nodes
    min_variance = np.min([fit.solution.deviance for fit in fits], axis=0)
    is_determined = ~nodes.discrete & (min_variance < CONSTANTS.max_determined_variance)
    is_singular = np.zeros(nodes.p, bool)
    refitted = list(fits)
    for index, fit in enumerate(fits):
        is_refitted = is_determined & (fit.solution.alpha > 0)
        if not is_refitted.any():
            continue
        if fit.is_tall:
            source, target = np.nonzero(is_refitted[:, None] & ~np.eye(nodes.p, dtype=bool))
        else:
            source, target = _select_common_predictors(fits, is_refitted)
        is_allowed = np.isfinite(context.penalty.get_weights(source, target))
        batch = build_batch([fit.design], context.device_context, shared=False)
        problem = Problem(batch, context.penalty, "or", context.options.tol, context.progress)
        exact, exists = fit_unpenalised(problem, source[is_allowed], target[is_allowed], is_refitted)
        solution = assemble_solution(batch, [fit.solution, exact.take(np.flatnonzero(is_refitted & exists))])
        refitted[index] = replace(fit, solution=solution)
        is_singular |= ~exists
    return refitted, is_singular


def _select_common_predictors(fits: Sequence[Regressions], is_refitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (node, predictor) indices: the pairs that either end selected in any group.

    Near-duplicates share their predictors, because their weight is unstable if only one end is adjusted for a feature.
    The largest slopes are kept, about one per `min_samples_per_column` samples of the smallest group.
    """
    from scipy.sparse.csgraph import connected_components

    shape = (len(is_refitted),) * 2
    max_slopes = sparse.csr_array(shape)
    are_duplicates = sparse.csr_array(shape, dtype=bool)
    for fit in fits:
        source, target, slope = fit.solution.list_links(fit.design.nodes)
        is_kept = np.abs(slope) > CONSTANTS.min_tall_slope * fit.is_tall
        slopes = sparse.csr_array((np.abs(slope[is_kept]), (source[is_kept], target[is_kept])), shape)
        # Without a penalty, any node has large spurious slopes on near-duplicates, so those are not symmetrised.
        max_slopes = max_slopes.maximum(slopes if fit.is_tall else slopes.maximum(slopes.T))
        are_duplicates += slopes * slopes.T > CONSTANTS.min_duplicate_product
    cluster = connected_components(are_duplicates, directed=False)[1]
    links = max_slopes.tocoo()
    table = pd.DataFrame({"cluster": cluster[links.row], "predictor": links.col, "slope": links.data})
    table = table.sort_values("slope", ascending=False, kind="stable").drop_duplicates(["cluster", "predictor"])
    min_sample_count = min(np.median(fit.design.degrees_of_freedom) for fit in fits)
    table = table.groupby("cluster").head(1 + int(min_sample_count // CONSTANTS.min_samples_per_column))
    pairs = pd.DataFrame({"node": np.flatnonzero(is_refitted), "cluster": cluster[is_refitted]}).merge(table)
    pairs = pairs[pairs["node"] != pairs["predictor"]]
    return pairs["node"].to_numpy(), pairs["predictor"].to_numpy()
