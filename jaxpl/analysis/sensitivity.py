"""The edges of a fit under a perturbed alpha, and under the rank transform."""

from dataclasses import replace

import numpy as np

from jaxpl.analysis.fits import InMemoryFit
from jaxpl.analysis.keyed_edges import PairKeys
from jaxpl.design.build import make_design
from jaxpl.fitting.existence import drop_determined
from jaxpl.fitting.imputation import impute_missing_values
from jaxpl.selection.budget import list_design_edges
from jaxpl.selection.default import select_links
from jaxpl.selection.thresholds import ThresholdGrid
from jaxpl.solver.path import solve_problem
from jaxpl.solver.problem import Problem

ALPHA_FACTORS = {"smaller_alpha": 0.8, "larger_alpha": 1.25}


def select_perturbed_edges(fit: InMemoryFit, is_default_rule: bool) -> dict[str, PairKeys]:
    """Return the edges under each perturbation. Under the default rule, its thresholds are scaled instead of alpha."""
    dataset = fit.dataset
    seed = fit.options.seed

    def select_edges(problem: Problem, factor: float) -> PairKeys:
        if not is_default_rule:
            return list_design_edges(problem, solve_problem(problem, factor * fit.solution.alpha, fit.solution))[0]
        grid = ThresholdGrid.from_problem(problem, seed)
        grid = grid._replace(correlations=factor * grid.correlations)
        return list_design_edges(problem, select_links(problem, grid).solution)[0]

    problem = fit.build_problem()
    edges = {name: select_edges(problem, factor) for name, factor in ALPHA_FACTORS.items()}
    if dataset.ids is not None and not dataset.is_streamed and not np.all(dataset.nodes.discrete | dataset.ranked):
        layers = [replace(layer, transform="rank") for layer in dataset.features.layers]
        ranked_dataset = replace(dataset, features=replace(dataset.features, layers=layers))
        design = make_design(ranked_dataset, robust=fit.options.should_downweight(is_default_rule))
        (design,) = drop_determined(replace(fit, design=design).build_problem())
        edges["ranks"] = select_edges(impute_missing_values(replace(fit, design=design).build_problem(), seed), 1.0)
    return edges
