"""A lack-of-fit test for covariates whose integers were taken as a slope, but may be codes such as sites 1 to 12."""

import numpy as np
import pandas as pd
from scipy import sparse

from jaxpl.data.array_types import (
    SampleFloats,
    SampleIntegers,
    Terms,
    Values,
)
from jaxpl.data.chunk_source import ChunkSource, read_probe
from jaxpl.data.covariates import Covariate, CovariateKinds, encode_covariates
from jaxpl.data.stream import choose_spaced_indices
from jaxpl.options import get_named_option

PROBE_FEATURES = 256
PROBE_SAMPLES = 5000
MAX_LEVELS = 200
MIN_SAMPLES_PER_LEVEL = 3
SIGNIFICANCE = 1e-3
RESIDUAL_LIMIT = 2.5  # standard deviations, so that a few extreme values in one level show no lack of fit


def recode_misfit_slopes(
    covariates: list[Covariate],
    table: pd.DataFrame,
    kinds: CovariateKinds,
    source: ChunkSource,
    terms: Terms,
    groups: SampleIntegers | None,
) -> list[Covariate]:
    """Return `covariates`, with levels in place of each unstated integer slope that does not fit the features.

    `terms` are the constant and the depth terms.
    """
    covariates = list(covariates)
    # Fewest levels first: once sites have levels, an age that differs by site shows no lack of fit.
    for index in np.argsort(table.nunique().to_numpy(), kind="stable").tolist():
        covariate = covariates[index]
        if covariate.levels is not None or get_named_option(kinds, covariate.name):
            continue
        column = table.iloc[:, index]
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        samples = _select_test_samples(numbers, groups)
        if len(samples):
            all_terms = np.vstack([terms[:, samples], encode_covariates(covariates, table.iloc[samples])])
            probe = read_probe(source, choose_spaced_indices(source.shape[0], PROBE_FEATURES), samples)
            if _has_level_effects(numbers[samples], _compute_residuals(probe, all_terms)):
                covariates[index] = Covariate.from_column(covariate.name, column, "categorical")
    return covariates


def _select_test_samples(numbers: SampleFloats, groups: SampleIntegers | None) -> np.ndarray:
    """Return sample indices, at most one per group and level; none unless `numbers` are integers that recur."""
    samples = np.flatnonzero(~np.isnan(numbers))
    if groups is not None:
        samples = samples[~pd.MultiIndex.from_arrays([groups[samples], numbers[samples]]).duplicated()]
    levels = np.unique(numbers[samples])
    if (levels % 1).any() or len(levels) > min(MAX_LEVELS, len(samples) / MIN_SAMPLES_PER_LEVEL):
        return samples[:0]
    if len(samples) > PROBE_SAMPLES:  # evenly spaced samples could alias with levels that cycle
        samples = np.sort(np.random.default_rng(0).choice(samples, PROBE_SAMPLES, replace=False))
    return samples


def _has_level_effects(numbers: SampleFloats, residuals: Values) -> bool:
    """Return whether `residuals` (p, n) differ between the values of `numbers` by enough to make edges."""
    from scipy.special import chdtri

    _, level, sizes = np.unique(numbers, return_inverse=True, return_counts=True)
    members = sparse.csr_array((sizes[level] ** -0.5, (np.arange(len(level)), level)))
    # Products of different samples within a level: about chi-square less its mean, if the slope fits.
    statistic = ((residuals @ members) ** 2).sum(axis=1) - residuals**2 @ (1 / sizes[level])
    # An omitted share of 1 / sqrt(n) of two features' variance shifts their correlation by one standard error.
    min_effect = np.sqrt(len(numbers))
    single_limit, mean_limit = chdtri(len(sizes), SIGNIFICANCE / np.array([len(residuals), 1])) - len(sizes)
    return bool(
        (statistic > max(single_limit, min_effect)).sum() >= 2 or statistic.mean() > max(mean_limit, min_effect)
    )


def _compute_residuals(values: Values, terms: Terms) -> np.ndarray:
    """Return the standardised and clipped residuals of `values` on `terms`, with 0 for missing values."""
    is_observed = ~np.isnan(values)
    residuals = np.zeros_like(values)
    terms = terms / np.abs(terms).max(axis=1, keepdims=True).clip(min=1e-300)
    _, first_rows, pattern = np.unique(np.packbits(is_observed, axis=1), axis=0, return_index=True, return_inverse=True)
    for index, row in enumerate(first_rows):
        cells = np.ix_(pattern == index, is_observed[row])
        observed_terms = terms[:, is_observed[row]]
        slopes = np.linalg.lstsq(observed_terms @ observed_terms.T, observed_terms @ values[cells].T)[0]
        residuals[cells] = values[cells] - slopes.T @ observed_terms
    deviation = np.sqrt((residuals**2).sum(axis=1) / is_observed.sum(axis=1).clip(min=1))
    return (residuals / deviation.clip(min=1e-300)[:, None]).clip(-RESIDUAL_LIMIT, RESIDUAL_LIMIT)
