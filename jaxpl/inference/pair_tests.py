"""The test of conditional independence for every pair, with control of the false discovery rate."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jaxpl.fitting.context import FitContext
from jaxpl.inference.calibration import Calibration, choose_probe_pairs, estimate_null_deviation
from jaxpl.inference.discovery import Discoveries, apply_benjamini_hochberg
from jaxpl.inference.hypotheses import Hypotheses
from jaxpl.inference.regressions import fit_regressions
from jaxpl.parallel import merge_keys
from jaxpl.stats.confounding import Confounding
from jaxpl.stats.pair_screen import screen_block_pairs
from jaxpl.stats.pairs.estimates import compute_critical_trace, convert_to_weight_scale
from jaxpl.stats.pairs.evaluation import compute_associations, estimate_weights
from jaxpl.stats.pairs.regressions import PairScreen, Regressions


@dataclass(frozen=True)
class PairTester:
    hypotheses: Hypotheses
    fit: Regressions
    screen: PairScreen
    calibration: Calibration
    confounding: Confounding

    @classmethod
    def from_context(cls, context: FitContext, hypotheses: Hypotheses) -> Self:
        """Fit the regressions, and calibrate the null distribution."""
        fit = fit_regressions(context, "the data")
        design = fit.design
        probes = choose_probe_pairs(context.penalty.predictors, len(design.weights), context.options.seed)
        associations = compute_associations(fit, *probes)
        null_deviation = estimate_null_deviation(associations.chi_square, associations.parameter_count)
        calibration = Calibration(null_deviation, design.p, fit.is_tall)
        # Targets of the same regulators are not adjusted for each other, so their residuals correlate without a factor.
        if calibration.is_informative and context.penalty.regulators is None:
            confounding = Confounding.from_residuals(fit.residuals)
        else:
            confounding = Confounding.create_empty(design.p)
        return cls(hypotheses, fit, PairScreen(context.device_context, [fit]), calibration, confounding)

    def find_discoveries(self, fdr: float) -> Discoveries:
        return apply_benjamini_hochberg(self.hypotheses, fdr, self._screen_pairs, self._compute_p_values)

    def estimate_intervals(self, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the edge weights with their 95% bounds (3, pairs), and each estimate over its standard error."""
        nodes = self.fit.design.nodes
        weight = estimate_weights(self.fit, source, target)
        interval = weight.compute_interval(self._compute_inflation(source, target), nodes.is_signed(source, target))
        return convert_to_weight_scale(interval, nodes, source, target), weight.estimate / weight.standard_error

    def _compute_inflation(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return the factor on each pair's standard error."""
        confounded = self.confounding.compute_standard_error_inflation(source, target)
        return np.maximum(self.calibration.standard_error_inflation, confounded)

    def _compute_p_values(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        associations = compute_associations(self.fit, source, target)
        return associations.inflate_standard_error(self._compute_inflation(source, target)).p_value

    def _screen_pairs(self, cutoff: float) -> np.ndarray:
        """Return the keys of all pairs whose p-value may be at most `cutoff`."""
        fit = self.fit
        design = fit.design
        min_inflation = fit.residuals.inflation.pooled * self.calibration.standard_error_inflation**2
        max_degrees_of_freedom = (design.degrees_of_freedom.max() - 2) / min_inflation + 2
        ranks = np.arange(1, design.ranks.max() + 1)
        traces = compute_critical_trace(max_degrees_of_freedom, ranks[:, None], ranks, cutoff)
        limits = np.sqrt(traces) * fit.screening_slack * (cutoff < 1)
        keys = self.screen.find_keys(self.hypotheses.build_filter(limits[0, 0]))
        if not design.nodes.has_blocks:
            return keys

        def filter_blocks(squares: list[np.ndarray], blocks: np.ndarray) -> np.ndarray:
            is_tested = self.hypotheses.build_filter(0).apply(squares, blocks, slice(None))
            return is_tested & (squares[0] >= limits[design.ranks[blocks, None] - 1, design.ranks - 1] ** 2)

        return merge_keys(keys, screen_block_pairs(design.nodes, [fit.residuals.column_scores], filter_blocks))
