"""The state that all fits of one call share, and the construction of problems that have a minimum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from jaxpl.data.dataset import Dataset
from jaxpl.data.device_chunks import retain_chunks
from jaxpl.data.duplicates import describe_duplicates
from jaxpl.data.inestimable_pairs import forbid_inestimable_pairs
from jaxpl.data.penalty_weights import resolve_penalty_weights
from jaxpl.data.preparation import prepare_dataset
from jaxpl.data.screening import UNBOUNDED
from jaxpl.design.build import make_design, map_observations
from jaxpl.design.design import Design
from jaxpl.errors import InputError, format_names
from jaxpl.families.family import Conventions
from jaxpl.fitting.existence import drop_determined, fit_unpenalised_columns, require_few_unpenalised_pairs
from jaxpl.fitting.imputation import impute_missing_values
from jaxpl.fitting.notes import describe_determined_levels, describe_outliers
from jaxpl.model.edges import DIRECTED
from jaxpl.options import SHARED_COUPLINGS, Options
from jaxpl.parallel import compute_extent
from jaxpl.penalties.pair_weights import PairWeights
from jaxpl.progress import Progress
from jaxpl.runtime.devices import DeviceContext
from jaxpl.solver.correlation_batch import build_batch
from jaxpl.solver.problem import Problem, Solution
from jaxpl.stats.factors import Factors, describe_dominant_component


@dataclass(frozen=True)
class FitContext:
    """The dataset, options, penalty and design that all fits of one call share."""

    dataset: Dataset
    options: Options
    penalty: PairWeights
    coupling: str
    device_context: DeviceContext
    progress: Progress
    design: Design  # of all rows, before imputation
    robust: bool  # whether outlier samples get less weight, unless `options.outliers` is stated
    factors: Factors | None  # their scores are the last rows of `dataset.terms`
    has_hubs: bool = False  # if so, the general `Conventions` replace those of the family

    @classmethod
    def from_data(cls, data: Any, options: Options, robust: bool = False, by: Any = None) -> "FitContext":
        """Validate `data`, exclude unusable nodes, and adjust for `options.factors` principal components."""
        device_context = DeviceContext.find(options.memory_bytes, options.dtype)
        with retain_chunks(device_context):
            dataset = prepare_dataset(data, options, by)
            coupling = _resolve_coupling(dataset, options)
            create_context = partial(_create_context, options, coupling, device_context, robust)
            if options.factors:
                return _adjust_for_factors(create_context, dataset)
            return _exclude_unusable_nodes(create_context, dataset)

    def restrict_to(self, dataset: Dataset, rows: np.ndarray | None = None) -> Self:
        """Return the context for a subset of the features or `rows`. `design.usable` marks the nodes that remain."""
        penalty = _build_penalty(dataset, self.options)  # from all rows, so that row subsets share it
        dataset = dataset if rows is None else dataset.select_samples(rows)
        is_kept = np.isin(self.dataset.features.usable, dataset.features.usable)
        observed = dataset.features.observed.copy()
        observed[dataset.features.usable] = (
            dataset.n if dataset.is_streamed else compute_extent(dataset.values).observed
        )
        dataset = replace(dataset, features=replace(dataset.features, observed=observed))
        context = replace(
            self,
            dataset=dataset,
            penalty=penalty,
            factors=self.factors and self.factors.take_columns(is_kept[self.dataset.nodes.owner]),
        )
        design = make_design(dataset, np.arange(dataset.n), self.options.should_downweight(self.robust))
        return replace(context, design=context._exclude_covariate_determined(design))

    @property
    def conventions(self) -> Conventions:
        return Conventions() if self.has_hubs else self.dataset.nodes.conventions

    def with_hubs(self) -> Self:
        return replace(self, has_hubs=True, coupling=self.options.coupling or Conventions().coupling)

    def with_exact_shapes(self) -> Self:
        """Return a context that compiles for exact shapes, which pays off over hundreds of resamples."""
        return replace(self, device_context=replace(self.device_context, repeats=True))

    def build_problem(
        self, resamples: Sequence[np.ndarray] | None = None, alpha: np.ndarray | None = None
    ) -> tuple[Problem, Solution | None]:
        """Return the problem for all rows or for `resamples`, and a warm start where `alpha` (p,) is 0.

        If a node's unpenalised columns leave it no minimum, raise InputError; in a resample, exclude the node.
        """
        unpenalised = np.zeros(len(self.dataset.names), bool) if alpha is None else alpha == 0
        require_few_unpenalised_pairs(self.penalty, self.design, self.dataset.names, unpenalised & (resamples is None))
        if resamples is None:
            problem = self._create_problem([self.design])
        else:
            make_resample_design = partial(make_design, self.dataset, robust=self.design.is_weighted)
            problem = self._create_problem(list(self.device_context.map_on_host(make_resample_design, resamples)))
            if (designs := drop_determined(problem)) is not problem.batch.designs:
                problem = self._create_problem(designs)
        problem = impute_missing_values(problem, self.options.seed, None if alpha is None else float(alpha.min()))
        start, exists = fit_unpenalised_columns(problem, unpenalised)
        if exists.all():
            return problem, start if unpenalised.any() else None
        if resamples is None:
            cause = "alpha=0" if (unpenalised & ~exists).any() else "a penalty weight of 0"
            raise InputError(
                f"with {cause}, no minimum exists for {format_names(self.dataset.names[~exists])}: "
                "their unpenalised neighbours predict them exactly (collinear columns) or separate "
                "their two states. Use a small positive value"
            )
        is_unbounded = ~exists.reshape(len(problem.batch), -1)
        problem = self._create_problem(
            [
                design.exclude_nodes(nodes, UNBOUNDED)
                for design, nodes in zip(problem.batch.designs, is_unbounded, strict=True)
            ]
        )
        return problem, fit_unpenalised_columns(problem, unpenalised)[0] if unpenalised.any() else None

    def _exclude_covariate_determined(self, design: Design) -> Design:
        """Exclude what the covariates predict exactly. Standardising has done so for complete continuous data."""
        if len(design.basis) < 2 or not (design.nodes.discrete.any() or design.observed is not None):
            return design
        return drop_determined(self._create_problem([design]))[0]

    def _create_problem(self, designs: list[Design]) -> Problem:
        batch = build_batch(designs, self.device_context, self.coupling in SHARED_COUPLINGS)
        return Problem(batch, self.penalty, self.coupling, self.options.tol, self.progress)

    def collect_notes(self) -> list[str]:
        """Return notes on the adjustments made to samples and features after reading."""
        design = self.design
        notes = [] if self.factors is None else self.factors.describe(design.n)
        notes += self.penalty.notes
        notes += describe_duplicates(design.source.find_duplicate_pairs(), self.dataset.names, design.nodes.discrete)
        notes += describe_outliers(self.dataset, design)
        notes += describe_determined_levels(self.dataset.names, design)
        return notes + (describe_dominant_component(design) if self.robust and self.factors is None else [])

    @cached_property
    def sample_weights(self) -> dict[str, float]:
        """The sample weights below 1, by sample id, in ascending order."""
        design = self.design
        if not design.is_weighted or self.dataset.ids is None:
            return {}
        weights = design.weights / design.weights.max()
        order = np.argsort(weights, kind="stable")[: np.count_nonzero(weights < 1)]
        return dict(zip(self.dataset.ids[design.samples][order], weights[order].tolist(), strict=True))


type ContextFactory = Callable[[Dataset, Factors | None], FitContext]


def _resolve_coupling(dataset: Dataset, options: Options) -> str:
    """Return the coupling to use, or raise InputError if the regulators or a family do not allow it."""
    coupling = options.coupling or dataset.nodes.conventions.coupling
    if dataset.regulators is not None:
        if options.coupling not in (None, "or"):
            raise InputError(
                f"coupling={options.coupling!r} ties a pair's two regressions, and with regulators a target is no "
                "predictor: leave coupling out"
            )
        coupling = DIRECTED
    if any(node_group.family.with_coupling(coupling) is None for node_group in dataset.nodes.node_groups):
        raise InputError(
            f"coupling={coupling!r} is for continuous features, and these are not: "
            f"{format_names(dataset.names[dataset.nodes.discrete])}. Use 'symmetric', or family='gaussian'"
        )
    return coupling


def _create_context(
    options: Options,
    coupling: str,
    device_context: DeviceContext,
    robust: bool,
    dataset: Dataset,
    factors: Factors | None,
) -> FitContext:
    """Build the penalty and the design of `dataset`. The design may mark nodes as unusable."""
    penalty = _build_penalty(dataset, options)
    downweight = options.should_downweight(robust)
    needs_all_pairs = bool(options.factors) and factors is None  # for the principal components
    design = make_design(dataset, None, downweight, needs_all_pairs)
    progress = Progress(options.progress)
    context = FitContext(dataset, options, penalty, coupling, device_context, progress, design, robust, factors)
    return replace(context, design=context._exclude_covariate_determined(design))


def _exclude_unusable_nodes(create_context: ContextFactory, dataset: Dataset) -> FitContext:
    """Return a context without factors in which every node is usable. Excluding a node can change the others."""
    while not (context := create_context(dataset, None)).design.usable.all():
        dataset = dataset.exclude_nodes(context.design.status)
        del context  # frees a large correlation matrix before the next is allocated
    return context


def _estimate_factors(create_context: ContextFactory, dataset: Dataset) -> tuple[Dataset, Factors]:
    """Return the dataset of the usable nodes, and its leading principal components."""
    context = _exclude_unusable_nodes(create_context, dataset)
    context.dataset.require_samples("the option factors")
    return context.dataset, Factors.from_design(context.design, context.options.factors)


def _adjust_for_factors(create_context: ContextFactory, dataset: Dataset) -> FitContext:
    """Return a context with factor scores as covariates. If they determine a node, exclude it and estimate again."""
    dataset, factors = _estimate_factors(create_context, dataset)
    terms = np.hstack(list(map_observations(dataset, partial(factors.append_scores, dataset.nodes))))
    context = create_context(replace(dataset, terms=terms), factors)
    if context.design.usable.all():
        return context
    dataset = dataset.exclude_nodes(context.design.status)
    del context  # frees a large correlation matrix before the next is allocated
    return _adjust_for_factors(create_context, dataset)


def _build_penalty(dataset: Dataset, options: Options) -> PairWeights:
    """Return the user's penalty weights, with the dataset's inestimable pairs forbidden."""
    penalty = resolve_penalty_weights(options.penalty_weights, dataset.features)
    return forbid_inestimable_pairs(penalty, dataset.inestimable_pairs, dataset.names)
