"""The `auto` rule for continuous and mixed data. The lasso proposes links, and tests without shrinkage select them.

A link is a directed pair (node, predictor) in one node's regression. The coupling combines a pair's two into an edge.

1. A lenient lasso gives each node its candidates, which are refitted and pruned. Hubs compete with their proxies.
2. The threshold is lowered from the strictest one while that adds far more edges than are expected under the null.
3. Pairs whose residuals still correlate join the candidates, unless a latent factor is the likelier cause. All are
   pruned again at that threshold, and the search is repeated while it adds many links.
4. The selected links are fitted, in any coupling, with a penalty that keeps them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxpl.model.edges import DIRECTED, decode_edge_links, encode_edge_keys, select_edge_keys
from jaxpl.penalties.pair_weights import PairWeights
from jaxpl.selection.link_tests import LinkTester
from jaxpl.selection.thresholds import HIGHEST_THRESHOLD_INDEX, LOWEST_THRESHOLD_INDEX, ThresholdGrid
from jaxpl.solver.batch import Batch
from jaxpl.solver.nodewise.node_sets import precompile_support_fit
from jaxpl.solver.path import solve_problem
from jaxpl.solver.problem import Problem, Solution, concatenate_solutions, convert_to_shared_start
from jaxpl.stats.constants import CONSTANTS
from jaxpl.stats.links import Links
from jaxpl.stats.pruning import Refit

MIN_REPORTED_INFLATION = 1.2


class SelectedLinks(NamedTuple):
    solution: Solution  # nodewise and unshrunk; its alpha is for the final fit
    expected_null_counts: Float[np.ndarray, " designs"]  # of the unlinked pairs that pass the chosen threshold
    inflation: float  # of a typical correlation's variance, in the first design
    confounded_count: int  # pairs that were attributed to a latent factor, in the first design
    unconverged_count: int  # nodes whose candidate lasso did not meet `tol`, in the first design


def select_links(problem: Problem, grid: ThresholdGrid, start: Solution | None = None) -> SelectedLinks:
    """Run steps 1 to 3. `start` is a warm start for the lasso."""
    batch = problem.batch
    tester = LinkTester.from_problem(problem, grid, start)
    links, refit = tester.prune_candidates()
    threshold_indices = _choose_thresholds(tester, links, refit.abs_t)
    for _ in range(CONSTANTS.max_missed_pair_rounds):
        previous = links
        candidates, confounded_count = tester.add_missed_pairs(links, refit)
        links, refit = tester.prune_links(candidates, threshold_indices, tester.score_hubs(links))
        if links.union(previous, batch.p).size <= (1 + CONSTANTS.min_missed_pair_gain) * previous.size:
            break
    solution = replace(
        tester.lasso,
        alpha=_compute_final_alphas(tester, threshold_indices, refit),
        deviance=refit.variance,
        coefficients=_build_start_coefficients(tester, links, refit),
    )
    inflation = tester.inflations[0].typical_factor
    unconverged_count = int(np.count_nonzero(tester.lasso.kkt[: batch.p] > problem.tol))
    null_counts = grid.expected_null_counts[threshold_indices]
    return SelectedLinks(solution, null_counts, inflation, confounded_count, unconverged_count)


def retest_pairs(problem: Problem, seed: int, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for one design, a mask of the `keys` that pass the most lenient test, and the keys of the strong edges.

    A strong edge would pass the strictest test on half of the samples. Targets of the same hubs are selected together
    in most resamples, so the test adjusts for every hub that may matter.
    """
    p = problem.batch.p
    coupling = DIRECTED if problem.coupling == DIRECTED else "or"
    tester = LinkTester.from_problem(problem, ThresholdGrid.from_problem(problem, seed))
    links, refit = tester.prune_candidates()
    hubs = tester.score_hubs(links)
    proposed = tester.list_candidates()
    hub_links = proposed.take(hubs.flag_hub_links(proposed)).union(tester.drop_forbidden(hubs.find_indirect_hubs()), p)
    requested = Links(*decode_edge_links(keys, p, coupling))
    candidates = tester.add_missed_pairs(links, refit)[0].union(requested, p).union(hub_links, p)
    is_tested = ~hubs.flag_hub_links(candidates) | np.isin(encode_edge_keys(*candidates, p, coupling), keys)
    links, refit = tester.prune_links(candidates, np.array([LOWEST_THRESHOLD_INDEX]), hubs, is_tested)
    strong = links.take(refit.abs_t > np.sqrt(2) * tester.compute_critical_t(links, np.array(HIGHEST_THRESHOLD_INDEX)))
    return np.isin(keys, select_edge_keys(*links, p, coupling)), select_edge_keys(*strong, p, coupling)


def precompile_link_fit(problem: Problem) -> None:
    """Start compiling the program of `fit_on_links`, which can proceed while the links are selected."""
    if not problem.shared and problem.batch.holds_samples:
        precompile_support_fit(replace(problem, penalty=problem.penalty.without_priors()))


def fit_on_links(problem: Problem, selected: Solution) -> Solution:
    """Solve the lasso with every pair outside `selected` forbidden. Its `kkt` covers only the selected links."""
    batch = problem.batch
    if problem.shared:
        solutions = [_fit_shared(problem, index, selected.take_design(batch, index)) for index in range(len(batch))]
        return replace(concatenate_solutions(solutions), subproblems=selected.subproblems)
    if not batch.holds_samples and len(batch) == 1:  # `support_only` would need pseudo-samples
        restricted = replace(problem, penalty=_restrict_penalty(problem.penalty, *selected.list_links(batch.nodes)[:2]))
    else:
        restricted = replace(problem, penalty=problem.penalty.without_priors(), support_only=True)
    return solve_problem(restricted, selected.alpha, selected)


def describe_selection(selected: SelectedLinks, grid: ThresholdGrid, penalty: PairWeights) -> dict[str, object]:
    """Return the run record's entries on the first design's selection."""
    null_count = float(selected.expected_null_counts[0])
    notes = []
    if selected.inflation >= MIN_REPORTED_INFLATION:
        notes.append(
            f"Thresholds allow for correlations that vary {selected.inflation:.2g} times as much as they would "
            "among independent samples of equal variance."
        )
    if selected.confounded_count > null_count:
        notes.append(
            f"The residuals of {selected.confounded_count:,} more pairs correlate in large groups, as they do under a "
            "hidden factor, so those were left out. Such a factor can still add edges: if you know it, give it in "
            "covariates."
        )
    if selected.unconverged_count:
        notes.append(
            f"The lasso that proposes the candidates did not meet tol for {selected.unconverged_count:,} nodes, so "
            "some of their edges may be missing. Try dtype='float64' or a larger tol."
        )
    requested = penalty.count_weights()[0]
    used = grid.penalty.count_weights()[0]
    if len(requested) and used[0] / used[-1] > 1.001 * requested[0] / requested[-1]:
        notes.append(
            f"Penalty weights below {used[0] * min(requested[-1], 1):.2f} were raised to that, since pairs of lower "
            "weight would pass by chance. With a stated alpha they apply in full."
        )
    return {"tested": True, "false_edges": null_count, "inflation": selected.inflation, "notes": notes}


def _restrict_penalty(penalty: PairWeights, source: np.ndarray, target: np.ndarray) -> PairWeights:
    return penalty.restrict_to_pairs(source, target, penalty.without_priors().get_weights(source, target))


def _fit_shared(problem: Problem, design_index: int, selected: Solution) -> Solution:
    batch = problem.batch
    keys = select_edge_keys(*selected.list_links(batch.nodes)[:2], batch.p, "or")
    source, target = decode_edge_links(keys, batch.p, "or")
    single = (
        problem
        if len(batch) == 1
        else replace(problem, batch=Batch([batch.designs[design_index]], batch.device_context))
    )
    # This is low enough for nearly every node, but not for a duplicate, whose parameter only the penalty bounds.
    low_alpha = np.quantile(selected.alpha[source], 0.1) if len(source) else 0.0
    alpha = CONSTANTS.shared_alpha_fraction * max(low_alpha, np.median(selected.alpha) / 2)
    restricted = replace(single, penalty=_restrict_penalty(problem.penalty, source, target))
    return solve_problem(restricted, alpha, convert_to_shared_start(single, selected))


def _choose_thresholds(tester: LinkTester, links: Links, abs_t: np.ndarray) -> np.ndarray:
    """Return, per design, the threshold index that maximises `edge_count - null_edge_cost * expected_null_count`.

    It is subject to `expected_null_count <= max_null_edge_fraction * edge_count`, and 0 if no threshold qualifies.
    """
    p = tester.batch.p
    coupling = tester.problem.coupling
    null_counts = tester.grid.expected_null_counts
    critical_t = tester.compute_critical_t(links, np.arange(len(null_counts))[:, None])
    passed_threshold_count = ((abs_t >= critical_t) & (critical_t > 0)).sum(axis=0)
    design_index, node = np.divmod(links.subproblem, p)
    keys = design_index * p * p + encode_edge_keys(node, links.partner, p, coupling)
    order = np.lexsort((passed_threshold_count, keys))
    weaker_end = order[np.diff(keys[order], prepend=-1) != 0]
    stronger_end = order[np.diff(keys[order], append=-1) != 0]
    deciding_end = weaker_end[weaker_end != stronger_end] if coupling == "and" else stronger_end
    # Count edges by the highest threshold that they pass; the cumulative sum is the edge count at each threshold.
    entry_counts = np.zeros((len(tester.batch), len(null_counts) + 1))
    np.add.at(entry_counts, (design_index[deciding_end], len(null_counts) - passed_threshold_count[deciding_end]), 1)
    edge_counts = entry_counts.cumsum(axis=1)[:, :-1]
    qualifies = null_counts <= CONSTANTS.max_null_edge_fraction * edge_counts
    return np.where(qualifies, edge_counts - CONSTANTS.null_edge_cost * null_counts, -np.inf).argmax(axis=1)


def _compute_final_alphas(tester: LinkTester, threshold_indices: np.ndarray, refit: Refit) -> np.ndarray:
    """Return each node's threshold on the scale of its residual, lowered where a lasso would lose a link."""
    batch = tester.batch
    subproblems = np.arange(batch.subproblem_count)
    is_discrete = np.tile(batch.nodes.discrete, len(batch))
    thresholds = tester.grid.correlations[threshold_indices[subproblems // batch.p], subproblems]
    deviation = np.sqrt(np.where(is_discrete, 1.0, refit.variance)).clip(min=CONSTANTS.min_residual_deviation)
    exit_fraction = np.where(is_discrete, CONSTANTS.discrete_exit_fraction, CONSTANTS.continuous_exit_fraction)
    return np.minimum(thresholds * tester.grid.alpha_factors * deviation, exit_fraction * refit.exit_alpha)


def _build_start_coefficients(tester: LinkTester, links: Links, refit: Refit) -> sparse.csr_array:
    """Return coefficients on `links`: the refit's for a continuous node, and the lasso's for a discrete node."""
    batch = tester.batch
    nodes = batch.nodes
    subproblem, output, column, value = refit.slopes
    # A tiny placeholder keeps a discrete node's link in the support where the lasso's slope is 0.
    value = np.where(nodes.discrete[subproblem % batch.p], 1e-6 * np.sign(value), value)
    lasso = tester.lasso.coefficients.tocoo()
    slot = lasso.col % batch.slots
    is_kept = slot >= nodes.columns  # thresholds and covariate terms
    is_discrete_slope = ~is_kept & nodes.discrete[lasso.row % batch.p]
    lasso_keys = lasso.row[is_discrete_slope].astype(np.int64) * batch.p + nodes.owner[slot[is_discrete_slope]]
    is_kept[is_discrete_slope] = np.isin(lasso_keys, links.subproblem * batch.p + links.partner)
    index = np.append(subproblem, lasso.row[is_kept]), np.append(output * batch.slots + column, lasso.col[is_kept])
    return sparse.csr_array((np.append(value, lasso.data[is_kept]), index), lasso.shape)
