"""The default rule's steps: a lenient lasso proposes links, and refits without shrinkage test them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jaxpl.model.edges import DIRECTED
from jaxpl.selection.missed_pairs import find_correlated_residuals, flag_confounded_pairs
from jaxpl.selection.thresholds import HIGHEST_THRESHOLD_INDEX, LOWEST_THRESHOLD_INDEX, ThresholdGrid
from jaxpl.solver.batch import Batch
from jaxpl.solver.path import solve_problem
from jaxpl.solver.problem import Problem, Solution
from jaxpl.stats.constants import CONSTANTS
from jaxpl.stats.hubs import HubScores
from jaxpl.stats.inflation import VarianceInflation
from jaxpl.stats.links import Links
from jaxpl.stats.moments import RefitTable
from jaxpl.stats.pruning import Pruner, Refit
from jaxpl.stats.residuals import Residuals


@dataclass(frozen=True)
class LinkTester:
    problem: Problem
    grid: ThresholdGrid
    lasso: Solution  # nodewise, at the most lenient threshold
    inflations: list[VarianceInflation]  # per design
    pruner: Pruner

    @classmethod
    def from_problem(cls, problem: Problem, grid: ThresholdGrid, start: Solution | None = None) -> Self:
        """Fit the lasso, from the warm `start`."""
        batch = problem.batch
        nodewise = replace(problem, penalty=grid.penalty, coupling="or", tol=min(problem.tol, CONSTANTS.candidate_tol))
        lasso = solve_problem(nodewise, grid.get_alphas(LOWEST_THRESHOLD_INDEX), start)

        def analyse_residuals(design_index: int) -> tuple[VarianceInflation, RefitTable]:
            solution = lasso.take_design(batch, design_index)
            residuals = Residuals(batch.designs[design_index], solution.coefficients, solution.deviance)
            return residuals.inflation, RefitTable.from_residuals(residuals, batch, design_index)

        inflations, tables = zip(*batch.device_context.map_on_host(analyse_residuals, range(len(batch))), strict=True)
        return cls(problem, grid, lasso, list(inflations), Pruner(batch, list(tables)))

    @property
    def batch(self) -> Batch:
        return self.problem.batch

    def list_candidates(self) -> Links:
        return Links.from_solution(self.lasso, self.batch.nodes)

    def score_hubs(self, links: Links) -> HubScores:
        return HubScores(links, len(self.batch), self.batch.p)

    def drop_forbidden(self, links: Links) -> Links:
        return links.take(np.isfinite(self.grid.penalty.get_weights(links.subproblem % self.batch.p, links.partner)))

    def compute_critical_t(self, links: Links, threshold_index: np.ndarray) -> np.ndarray:
        """Return the absolute t statistic that each link needs. `threshold_index` broadcasts against the links."""
        batch = self.batch
        node = links.subproblem % batch.p
        starts = np.searchsorted(links.subproblem, np.arange(len(batch) + 1) * batch.p)
        factors = [
            inflation.compute_pair_factors(node[start:stop], links.partner[start:stop])
            for inflation, start, stop in zip(self.inflations, starts, starts[1:], strict=False)
        ]
        weights = self.grid.penalty.get_weights(node, links.partner)
        correlation = self.grid.correlations[threshold_index, links.subproblem] * weights
        correlation = np.minimum(correlation * np.sqrt(np.concatenate(factors)), 1 - 1e-12)
        return correlation * np.sqrt((self.pruner.degrees_of_freedom[links.subproblem] - 1) / (1 - correlation**2))

    def prune_links(
        self, links: Links, threshold_indices: np.ndarray, hubs: HubScores, is_tested: np.ndarray | bool = True
    ) -> tuple[Links, Refit]:
        """Return the links that pass their design's entry of `threshold_indices`, and their refit."""
        critical_t = self.compute_critical_t(links, threshold_indices[links.subproblem // self.batch.p]) * is_tested
        refit = self.pruner.prune(links, critical_t, hubs.compute_prior_deviance(links))
        kept = np.flatnonzero(refit.abs_t)
        return links.take(kept), refit._replace(abs_t=refit.abs_t[kept])

    def prune_candidates(self) -> tuple[Links, Refit]:
        """Prune the candidates at the most lenient threshold, and let hubs compete with their proxies."""
        p = self.batch.p
        lenient = np.full(len(self.batch), LOWEST_THRESHOLD_INDEX)
        candidates = self.list_candidates()
        links, refit = self.prune_links(candidates, lenient, self.score_hubs(candidates))
        initial_links = links
        is_active = np.ones(len(self.batch), bool)
        for _ in range(CONSTANTS.max_hub_rounds):
            hubs = self.score_hubs(links)
            hub_links = self.drop_forbidden(hubs.find_indirect_hubs())
            hub_links = hub_links.take(is_active[hub_links.subproblem // p])
            if not hub_links.size:
                break
            is_refitted = np.isin(links.subproblem, hub_links.subproblem)
            selected, _ = self.prune_links(links.take(is_refitted).union(hub_links, p), lenient, hubs)
            links = links.take(~is_refitted).union(selected, p)
            previous_fractions = hubs.compute_hub_link_fractions(hubs.links)
            is_active = hubs.compute_hub_link_fractions(links) > previous_fractions + CONSTANTS.min_hub_gain
        return (links, refit) if links is initial_links else self.prune_links(links, lenient, self.score_hubs(links))

    def add_missed_pairs(self, links: Links, refit: Refit) -> tuple[Links, int]:
        """Add the pairs whose residuals pass the strictest threshold. Also count design 0's confounded pairs."""
        if self.problem.coupling == DIRECTED:  # the search would cost as much as a fit of all pairs
            return links, 0
        p = self.batch.p
        deviations = np.sqrt([inflation.pooled for inflation in self.inflations]).repeat(p)
        thresholds = self.grid.correlations[HIGHEST_THRESHOLD_INDEX] * deviations
        missed = self.drop_forbidden(find_correlated_residuals(self.batch, self.pruner.tables, refit, thresholds))
        is_confounded = flag_confounded_pairs(self.batch, missed, links)
        return links.union(missed.take(~is_confounded), p), int(np.sum(missed.subproblem[is_confounded] < p)) // 2
