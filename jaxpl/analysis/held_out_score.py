"""A held-out log pseudolikelihood that can be compared between fits with different `transform` or `top_variance`.

`Network.score` sums densities of the transformed values, over the nodes only. Here each density is converted to the
data's own units by its Jacobian, and a feature below `top_variance` counts as a node without edges.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import logsumexp
from scipy.stats import iqr, norm

from jaxpl.analysis.prediction import Predictor
from jaxpl.data import depth
from jaxpl.data.features import OK, Features, Layer
from jaxpl.data.kernels import apply_kernels
from jaxpl.data.new_samples import encode_samples
from jaxpl.data.screening import BELOW_TOP_VARIANCE
from jaxpl.data.stream import choose_spaced_indices
from jaxpl.data.transforms import measure_new_depths
from jaxpl.solver.conditionals import Conditionals

MAX_KERNELS = 500  # of a marginal density estimate
RELATIVE_STEP = 1e-6  # of finite differences


@dataclass(frozen=True)
class HeldOutScorer:
    """Scores tables under a network of one layer. `mean` and `scale` describe the features below `top_variance`."""

    predictor: Predictor
    mean: Float[np.ndarray, "dropped_features 1"]
    scale: Float[np.ndarray, "dropped_features 1"]

    @classmethod
    def from_training_table(cls, predictor: Predictor, table: pd.DataFrame) -> Self:
        dropped = _encode_untransformed(table, predictor.features, predictor.features.status == BELOW_TOP_VARIANCE)
        return cls(predictor, np.nanmean(dropped, axis=1, keepdims=True), np.nanstd(dropped, axis=1, keepdims=True))

    def compute_score(self, table: pd.DataFrame) -> float:
        """Return the sum over samples and features."""
        return (
            float(self.predictor.compute_node_scores(table).sum())
            + self._sum_log_jacobians(table)
            + self._score_dropped_features(table)
        )

    def _score_dropped_features(self, table: pd.DataFrame) -> float:
        features = self.predictor.features
        is_dropped = features.status == BELOW_TOP_VARIANCE
        values = _encode_untransformed(table, features, is_dropped)
        is_binary = features.discrete[is_dropped]
        log_densities = norm.logpdf(values, self.mean, self.scale)
        log_densities[is_binary] = np.log(np.abs(values - 1 + self.mean)[is_binary])
        return float(np.nansum(log_densities))

    def _sum_log_jacobians(self, table: pd.DataFrame) -> float:
        features = self.predictor.features
        layer = features.layers[0]
        is_node = features.status == OK
        if layer.transform == "none":
            return 0.0
        raw = _encode_untransformed(table, features, is_node)
        if layer.transform == "log":
            return -float(np.nansum(np.log(raw + layer.shift)))
        values, terms, _ = self.predictor.encode_samples(table)
        if layer.transform == "rank":  # the derivative of a normal score is the marginal density over the normal's
            marginals = list(map(_estimate_log_density, raw, self.predictor.rank_reference))
            return float(np.nansum(marginals - norm.logpdf(values)))
        assert layer.counted is not None
        counts = _encode_untransformed(table, features, layer.counted)
        derivatives = _differentiate_residuals(counts, layer, is_node, self.predictor.conditionals, values, terms)
        return float(np.nansum(np.log(np.abs(derivatives))))


def _encode_untransformed(table: pd.DataFrame, features: Features, is_selected: np.ndarray) -> np.ndarray:
    """Return the selected features' values or codes, as (features, samples)."""
    if not is_selected.any():
        return np.empty((0, len(table)))
    layer = replace(features.layers[0], transform="none", counted=None, depth=None)
    status = np.where(is_selected, OK, BELOW_TOP_VARIANCE).astype(object)
    return encode_samples(
        table, None, replace(features, status=status, layers=[layer], covariates=[]), np.empty((0, 0))
    )[0]


def _estimate_log_density(values: np.ndarray, sorted_reference: np.ndarray) -> np.ndarray:
    """Return a kernel estimate with Silverman's bandwidth. One more kernel, as wide as the data, covers the tails."""
    reference = sorted_reference[~np.isnan(sorted_reference)]
    centres = reference[choose_spaced_indices(len(reference), MAX_KERNELS)]
    scale = reference.std()
    bandwidth = 0.9 * min(scale, iqr(reference, scale="normal") or scale) * len(centres) ** -0.2
    widths = np.append(np.full(len(centres), bandwidth), scale)
    kernels = norm.logpdf(values[:, None], np.append(centres, reference.mean()), widths)
    return logsumexp(kernels, axis=1) - np.log(len(widths))


def _differentiate_residuals(
    counts: np.ndarray,
    layer: Layer,
    is_node: np.ndarray,
    conditionals: Conditionals,
    values: np.ndarray,
    terms: np.ndarray,
) -> np.ndarray:
    """Return the derivative of each node's residual in its own count, as (nodes, samples).

    A count also moves its sample's total and "clr" offset, and through them the node's predictors. Without that
    part, a fit that recovers a count from the total would get an unbounded score.
    """
    assert layer.depth is not None and layer.counted is not None
    model = layer.depth.copy()
    model["clip"] = np.inf  # a clipped Pearson residual has no density
    depths = measure_new_depths(counts, layer)
    node_rows = layer.counted[is_node]
    count_rows = is_node[layer.counted]

    def transform_counts(counts: np.ndarray, depths: depth.Depths) -> np.ndarray:
        kernels = depth.build_count_kernels(layer.transform, layer.shift, model, depths, slice(None))
        result = values.copy()
        result[node_rows] = apply_kernels(kernels, counts.copy())[count_rows]
        return result

    def compute_residuals(depths: depth.Depths) -> np.ndarray:
        transformed = transform_counts(counts, depths)
        new_terms = terms.copy()
        new_terms[1 : 1 + layer.depth_term_count] = depth.compute_depth_terms(depths, model)
        return (transformed - conditionals.predictors(transformed, new_terms))[node_rows]

    step = RELATIVE_STEP * np.nanmax(counts, axis=1, keepdims=True, initial=layer.shift or RELATIVE_STEP)
    derivative = (transform_counts(counts + step, depths) - transform_counts(counts, depths))[node_rows] / step[
        count_rows
    ]
    residuals = compute_residuals(depths)
    if layer.transform != depth.LOG_NORMALISED:  # whose depth is a size factor, not a sum
        change = compute_residuals(depths._replace(total=depths.total * (1 + RELATIVE_STEP))) - residuals
        weights = depth.compute_depth_weights(model["means"])
        expected = (weights * model["means"]) @ ~np.isnan(counts) / model["means"].sum()
        derivative += change * weights[count_rows, None] / (RELATIVE_STEP * expected * depths.total).clip(min=1e-300)
    if depths.offset is not None:
        change = compute_residuals(depths._replace(offset=depths.offset + RELATIVE_STEP)) - residuals
        derivative += change / (RELATIVE_STEP * (counts[count_rows] + layer.shift) * (~np.isnan(counts)).sum(axis=0))
    return derivative
