"""From a dataset, or some of its rows, to its design."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from jaxpl.data.dataset import Dataset
from jaxpl.data.features import OK
from jaxpl.data.outlier_weights import compute_layer_weights
from jaxpl.data.ranks import compute_normal_scores
from jaxpl.data.screening import screen_features
from jaxpl.design.build_streamed import build_streamed_design
from jaxpl.design.closure import Closure
from jaxpl.design.design import Design, standardise
from jaxpl.parallel import compute_extent, has_missing_values


def read_observations(dataset: Dataset, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and the covariate terms of `rows`, or of all rows. Ranks are taken among those rows."""
    if dataset.is_streamed:
        selected = dataset if rows is None else dataset.select_samples(rows)
        return selected.values.read_all(), selected.terms
    values = dataset.values if rows is None else dataset.values.take(rows, 1)
    terms = dataset.terms if rows is None else dataset.terms[:, rows]
    if dataset.ranked.any():
        values = values.copy()
        values[dataset.ranked] = compute_normal_scores(values[dataset.ranked])
    return values, terms


def map_observations[Result](dataset: Dataset, work: Callable[[np.ndarray, np.ndarray], Result]) -> Iterator[Result]:
    """Yield `work(values, terms)` for each chunk of samples. A table in memory is one chunk."""
    if not dataset.is_streamed:
        return iter([work(*read_observations(dataset, None))])
    return dataset.values.map(lambda values, samples: work(values.astype(float, order="C"), dataset.terms[:, samples]))


def make_design(
    dataset: Dataset, rows: np.ndarray | None = None, robust: bool = False, all_pairs: bool = False
) -> Design:
    """Return the design of `rows` of `dataset`, or of all rows. A missing cell holds its node's mean until imputation.

    With `robust`, outlier samples get less weight. With `all_pairs`, correlations are available for the pairs without
    a regulator too.
    """
    if dataset.is_streamed:
        return build_streamed_design(dataset, rows, robust, None if all_pairs else dataset.regulators)
    values, terms = read_observations(dataset, rows)
    status = np.full(len(values), OK, dtype=object) if rows is None else screen_features(values, dataset.nodes.discrete)
    if dataset.ids is None:  # the pseudo-samples of a Covariance
        design = standardise(values, terms, dataset.nodes, status, np.ones(values.shape[1]))
        return replace(design, n=dataset.n, counts=np.full(design.p, dataset.n))
    samples = np.arange(dataset.n) if rows is None else rows
    missing_mask = None
    if not dataset.is_complete and has_missing_values(values):
        order = _argsort_by_content(np.vstack([values, terms]))
        values = values.take(order, 1)
        terms = terms[:, order]
        samples = samples[order]
        missing_mask = np.isnan(values)

    def standardise_weighted(layer_weights: np.ndarray) -> Design:
        design = standardise(values, terms, dataset.nodes, status, layer_weights.min(axis=0), missing_mask is not None)
        return replace(design, outlier_layer=layer_weights.argmin(axis=0))

    continuous = slice(None) if dataset.is_used_for_outliers.all() else dataset.is_used_for_outliers
    layer = dataset.features.layer[dataset.features.usable][continuous]
    design = standardise_weighted(
        compute_layer_weights(values[continuous], layer) if robust else np.ones((1, len(samples)))
    )
    if robust and len(design.basis) > 1:  # a deviation that the covariates explain is no outlier
        z = design.z[: design.p]
        residuals = z if missing_mask is None else np.where(missing_mask, np.nan, z)
        design = standardise_weighted(compute_layer_weights(residuals[continuous], layer))
    design = replace(
        design,
        missing_mask=missing_mask,
        samples=samples,
        groups=dataset.compute_group_indices(samples),
        closure=Closure.from_features(dataset.features, design.scale[: design.p]),
    )
    return design if missing_mask is None else design.exclude_cells(missing_mask)


def _argsort_by_content(values: np.ndarray) -> np.ndarray:
    """Return an order of the samples for imputation that depends neither on their indices nor on their ids."""
    low, high, _ = compute_extent(values)
    scaled = (values - low[:, None]) / (high - low).clip(min=1e-300)[:, None]
    return np.argsort(np.random.default_rng(0).random(len(values)) @ np.nan_to_num(scaled, nan=-1.0), kind="stable")
