"""In-sample checks of each node's residuals, summed over chunks of samples."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxpl.data.dataset import Dataset
from jaxpl.data.features import Features
from jaxpl.design.build import map_observations
from jaxpl.design.design import Design
from jaxpl.families.discrete import encode_indicators
from jaxpl.model.edges import argsort_by_magnitude
from jaxpl.records.messages import Message
from jaxpl.solver.conditionals import Conditionals

OUTLIER_RESIDUAL = 4.0  # standard deviations
OUTLIER_SAMPLE_Z = 5.0  # robust standard deviations of the cube root of a sample's mean squared residual
MIN_OUTLIER_SAMPLE_ERROR = 2.0
MAD_TO_STANDARD_DEVIATION = 1.4826
CALIBRATION_BIN_COUNT = 5
MIN_VARIANCE = 1e-300
NODE_COLUMNS = ("predictability", "skew", "excess_kurtosis", "outliers", "calibration_error")

type NodeValues = Float[np.ndarray, " nodes"]
type SampleValues = Float[np.ndarray, " samples"]


@dataclass(frozen=True, eq=False)
class ResidualChecks:
    """The tables of `Diagnostics` that need the data."""

    nodes: pd.DataFrame
    outlying_samples: pd.DataFrame
    messages: tuple[Message, ...] = ()  # why the checks are incomplete, if they are


def check_residuals(dataset: Dataset, conditionals: Conditionals) -> ResidualChecks:
    """Return the checks from one pass over the samples."""
    assert dataset.ids is not None
    nodes = conditionals.nodes
    # A stream is read once, so its residuals are scaled by the fit's variance.
    known_variance = conditionals.variance if dataset.is_streamed else None
    sums = np.zeros(())
    sample_errors = []
    for chunk_sums, chunk_errors in map_observations(dataset, partial(_sum_residuals, conditionals, known_variance)):
        sums = sums + chunk_sums
        sample_errors.append(chunk_errors)
    counts, squares, cubes, fourth_powers, outlier_counts, calibration_errors = sums[:-2, : nodes.p]
    adjusted_squares, adjusted_sums = sums[-2:]
    total_variance = nodes.sum_by_node(adjusted_squares - adjusted_sums**2 / counts[nodes.owner]) / counts
    variance = (squares / counts).clip(min=MIN_VARIANCE)
    scaled_variance = 1.0 if known_variance is None else variance / known_variance
    columns = {
        "predictability": 1 - variance / total_variance,
        "skew": np.where(nodes.discrete, np.nan, cubes / counts / scaled_variance**1.5),
        "excess_kurtosis": np.where(nodes.discrete, np.nan, fourth_powers / counts / scaled_variance**2 - 3),
        "outliers": np.where(nodes.discrete, np.nan, outlier_counts),
        "calibration_error": np.where(nodes.discrete, calibration_errors / counts, np.nan),
    }
    if nodes.discrete.all():
        outlying_samples = _create_empty_sample_table()
    else:
        outlying_samples = _find_outlying_samples(np.concatenate(sample_errors), dataset.ids)
    return ResidualChecks(_build_node_table(dataset.features, columns), outlying_samples)


def check_without_samples(features: Features, design: Design, conditionals: Conditionals) -> ResidualChecks:
    """Return the predictability alone, which follows from the variances."""
    columns = {"predictability": 1 - conditionals.variance / design.scale**2}
    return ResidualChecks(_build_node_table(features, columns), _create_empty_sample_table())


def _build_node_table(features: Features, columns: dict[str, NodeValues]) -> pd.DataFrame:
    identity = {"name": features.names[features.usable], "layer": features.layer_names[features.usable]}
    return pd.DataFrame(identity | columns).reindex(columns=[*identity, *NODE_COLUMNS])


def _create_empty_sample_table() -> pd.DataFrame:
    return pd.DataFrame({"sample": pd.Series(dtype=object), "mean_squared_residual": pd.Series(dtype=float)})


def _sum_residuals(
    conditionals: Conditionals,
    variance: NodeValues | None,
    values: Float[np.ndarray, "nodes samples"],
    terms: Float[np.ndarray, "terms samples"],
) -> tuple[Float[np.ndarray, "8 columns"], SampleValues]:
    """Return sums over a chunk, and each sample's mean squared residual in the continuous nodes.

    The last two sums are by column, of the values adjusted for `terms`; the others are by node. Residuals are
    scaled by `variance`, or by their variance in the chunk if it is None.
    """
    nodes = conditionals.nodes
    is_observed = ~np.isnan(values)
    sums = np.zeros((8, nodes.columns))
    counts, squares, cubes, fourth_powers, outlier_counts, calibration_errors, adjusted_squares, adjusted_sums = sums
    sample_squares = np.zeros(values.shape[1])
    for group, prediction in conditionals.iterate_predictions(values, terms):
        members = group.nodes
        columns = group.expand(values[members])
        adjusted = np.nan_to_num(columns - conditionals.baseline[group.columns] @ terms)
        adjusted_squares[group.columns] = np.einsum("pcn,pcn->pc", adjusted, adjusted)
        adjusted_sums[group.columns] = adjusted.sum(axis=2)
        residual = np.nan_to_num(columns - (group.table @ prediction if group.levels else prediction))
        counts[members] = is_observed[members].sum(axis=1)
        squares[members] = np.einsum("pcn,pcn->p", residual, residual)
        if group.levels:
            indicator_residual = (encode_indicators(values[members], group.levels) - prediction) * is_observed[
                members, None
            ]
            calibration_errors[members] = _sum_calibration_errors(prediction, indicator_residual).sum(axis=1) / 2
            continue
        scale = np.sqrt(squares[members] / counts[members] if variance is None else variance[members])
        standardised = residual[:, 0] / scale.clip(min=MIN_VARIANCE)[:, None]
        squared = standardised * standardised
        cubes[members] = np.einsum("pn,pn->p", squared, standardised)
        fourth_powers[members] = np.einsum("pn,pn->p", squared, squared)
        outlier_counts[members] = (squared > OUTLIER_RESIDUAL**2).sum(axis=1)
        sample_squares += squared.sum(axis=0)
    observed_counts = is_observed[~nodes.discrete].sum(axis=0)
    return sums, sample_squares / np.where(observed_counts > 0, observed_counts, np.nan)


def _sum_calibration_errors(
    probabilities: Float[np.ndarray, "nodes levels samples"], residual: Float[np.ndarray, "nodes levels samples"]
) -> Float[np.ndarray, "nodes levels"]:
    """Return |observed count - expected count|, summed over bins of the predicted probability."""
    bins = np.minimum((probabilities * CALIBRATION_BIN_COUNT).astype(int), CALIBRATION_BIN_COUNT - 1)
    return np.sum([np.abs((residual * (bins == index)).sum(axis=-1)) for index in range(CALIBRATION_BIN_COUNT)], axis=0)


def _find_outlying_samples(mean_squared_residuals: SampleValues, ids: pd.Index) -> pd.DataFrame:
    rows = np.flatnonzero(~np.isnan(mean_squared_residuals))
    errors = mean_squared_residuals[rows]
    roots = np.cbrt(errors)  # nearly normal
    scale = MAD_TO_STANDARD_DEVIATION * np.median(np.abs(roots - np.median(roots)))
    outliers = np.flatnonzero(
        (roots > np.median(roots) + OUTLIER_SAMPLE_Z * scale) & (errors > MIN_OUTLIER_SAMPLE_ERROR)
    )
    outliers = outliers[argsort_by_magnitude(errors[outliers])]
    return pd.DataFrame({"sample": ids[rows[outliers]], "mean_squared_residual": errors[outliers]})
