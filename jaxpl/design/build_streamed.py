"""From a streamed dataset to its design, in two passes over all features."""

import numpy as np

from jaxpl.data.dataset import Dataset
from jaxpl.data.features import OK
from jaxpl.data.footprint import require_memory_for_correlations
from jaxpl.data.outlier_weights import compute_outlier_weights
from jaxpl.data.screening import CONSTANT, EXPLAINED
from jaxpl.data.stream import Stream, choose_spaced_indices
from jaxpl.design.closure import Closure
from jaxpl.design.design import Design
from jaxpl.design.source import ShapeMoments
from jaxpl.design.stream_moments import regress_on_basis, sum_products_and_powers
from jaxpl.design.stream_source import StreamSource
from jaxpl.design.whitening import build_basis_map
from jaxpl.parallel import allocate_aligned_zeros, map_row_chunks, round_up

PADDING = 128  # the solver uses the correlation matrix without a copy, so it includes the solver's padding rows
OUTLIER_FEATURES = 512  # per layer, from which a sample's variance is estimated
OUTLIER_PILOT_SAMPLES = 4096


def build_streamed_design(
    dataset: Dataset, rows: np.ndarray | None, robust: bool, regulators: np.ndarray | None
) -> Design:
    """Implement `make_design` for a stream. With the mask `regulators`, only the correlations with them are formed."""
    samples = np.arange(dataset.n) if rows is None else np.sort(rows)
    has_all_samples = np.array_equal(samples, np.arange(dataset.n))
    stream = dataset.values if has_all_samples else dataset.values[:, samples]
    terms = dataset.terms if has_all_samples else dataset.terms[:, samples]
    p, n = stream.shape
    regulator_indices = None if regulators is None else np.flatnonzero(regulators)
    size = round_up(p + len(terms) + 1, PADDING)
    shape = (size, size) if regulator_indices is None else (p, len(regulator_indices))
    require_memory_for_correlations(p, shape[1], stream.precision)

    layer_weights = _compute_layer_weights(dataset, stream, terms) if robust else np.ones((1, n))
    weights = layer_weights.min(axis=0)
    weights /= weights.sum()
    to_basis = build_basis_map(terms, weights)
    residuals = regress_on_basis(stream, to_basis @ terms, weights)
    products = allocate_aligned_zeros(shape, stream.precision)
    second, third, fourth = sum_products_and_powers(residuals, weights, regulator_indices, products[:p, :p]) / n

    deviation = np.sqrt(second) / residuals.factor
    status = _classify_features(deviation, residuals.loadings, float(np.finfo(stream.dtype).eps))
    is_usable = status == OK
    factor = is_usable / np.sqrt(np.where(is_usable, second, 1))
    _convert_to_correlations(products, np.arange(p) if regulator_indices is None else regulator_indices, factor, n)
    scale = np.where(is_usable, deviation, 1.0)
    moments = ShapeMoments(third * factor**3, fourth * factor**4 - 3)
    return Design(
        source=StreamSource(
            residuals._replace(factor=is_usable / scale), weights, products, regulator_indices, moments
        ),
        basis=residuals.basis,
        nodes=dataset.nodes,
        status=status,
        counts=np.full(p, n),
        scale=scale,
        loadings=residuals.loadings,
        terms=terms,
        to_basis=to_basis,
        n=n,
        samples=samples,
        groups=dataset.compute_group_indices(samples),
        closure=Closure.from_features(dataset.features, scale),
        outlier_layer=layer_weights.argmin(axis=0),
    )


def _classify_features(deviation: np.ndarray, loadings: np.ndarray, epsilon: float) -> np.ndarray:
    """Return each feature's status, from whether its residual `deviation` exceeds the rounding error."""
    explained = np.linalg.norm(loadings[:, 1:], axis=1)
    status = np.full(len(deviation), OK, dtype=object)
    status[deviation <= max(1e-7, 100 * epsilon) * explained] = EXPLAINED
    status[np.hypot(deviation, explained) <= 4 * epsilon * np.abs(loadings[:, 0])] = CONSTANT
    return status


def _convert_to_correlations(products: np.ndarray, predictors: np.ndarray, factor: np.ndarray, n: int) -> None:
    """Scale the sums of `n` products in place. `factor` is each node's inverse standard deviation, or 0."""
    row_factor = (factor / n).astype(products.dtype)
    column_factor = factor[predictors].astype(products.dtype)

    def scale_rows(rows: slice) -> None:
        products[rows, : len(predictors)] *= row_factor[rows, None]
        products[rows, : len(predictors)] *= column_factor

    map_row_chunks(scale_rows, (len(factor), len(predictors)))
    products[predictors, np.arange(len(predictors))] = factor[predictors] != 0


def _compute_layer_weights(dataset: Dataset, stream: Stream, terms: np.ndarray) -> np.ndarray:
    """Return the outlier weights (layers, n), from the residuals of evenly spaced features of each layer."""
    n = stream.shape[1]
    layer = dataset.features.layer[dataset.features.usable]
    equal_weights = np.full(n, 1 / n)
    basis = build_basis_map(terms, equal_weights) @ terms
    layer_weights = np.ones((len(dataset.features.layers), n))
    for layer_index in np.unique(layer[dataset.is_used_for_outliers]):
        members = np.flatnonzero(dataset.is_used_for_outliers & (layer == layer_index))
        features = members[choose_spaced_indices(len(members), OUTLIER_FEATURES)]
        residuals = regress_on_basis(stream[features], basis, equal_weights)
        pilot = residuals.take_samples(choose_spaced_indices(n, OUTLIER_PILOT_SAMPLES))
        pilot_values = np.hstack(list(pilot.map_chunks(lambda values, _: values)))
        layer_weights[layer_index] = compute_outlier_weights(pilot_values, residuals.map_chunks)
    return layer_weights
