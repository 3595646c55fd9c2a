"""Permutations of the group labels under which the groups differ in everything but their networks.

Continuous features are first standardised within their groups. The level frequencies of a discrete feature cannot be
equalised like that. But if the couplings are equal, the log odds of a sample's label are linear in its values and its
level indicators, so labels are exchanged with those odds: the conditional permutation test of Berrett et al. (2020).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxpl.data.dataset import Dataset
from jaxpl.data.stream import GroupScaling
from jaxpl.design.design import Design
from jaxpl.families.discrete import encode_indicators
from jaxpl.stats.constants import CONSTANTS

BATCH_SIZE = 64  # permutations that are drawn together


def standardise_within_groups(dataset: Dataset, designs: Sequence[Design]) -> Dataset:
    """Return `dataset` with each continuous feature replaced by its standardised residual in the sample's group."""
    labels = _get_labels(dataset)
    if dataset.is_streamed:
        return replace(dataset, values=replace(dataset.values, group_scaling=_build_group_transform(labels, designs)))
    values = dataset.values.copy()
    is_continuous = ~dataset.nodes.discrete
    for label, design in enumerate(designs):
        z = design.z[: design.p]
        if design.missing_mask is not None:
            z = np.where(design.missing_mask, np.nan, z)
        values[np.ix_(is_continuous, np.flatnonzero(labels == label)[design.samples])] = z[is_continuous]
    return replace(dataset, values=values)


def _build_group_transform(labels: np.ndarray, designs: Sequence[Design]) -> GroupScaling:
    term_count = max(len(design.basis) for design in designs)
    basis = np.zeros((term_count, len(labels)))
    loadings = np.zeros((len(designs), designs[0].p, term_count))
    for label, design in enumerate(designs):
        basis[: len(design.basis), labels == label] = design.basis
        loadings[label, :, : len(design.basis)] = design.loadings
    return GroupScaling(labels, basis, loadings, np.array([design.scale for design in designs]))


def _get_labels(dataset: Dataset) -> np.ndarray:
    assert dataset.by is not None
    return dataset.by.codes.astype(int)


@dataclass(frozen=True, eq=False)
class PermutationPlan:
    """A unit is a sample, or a subject's samples under one label. Units exchange labels within their stratum."""

    unit: Int[np.ndarray, " n"]
    label: Int[np.ndarray, " units"]
    stratum: Int[np.ndarray, " units"]  # a subject with several labels is a stratum of its own
    log_odds: Float[np.ndarray, "units labels"] | None
    seed: int

    @classmethod
    def from_dataset(cls, dataset: Dataset, seed: int) -> Self:
        labels = _get_labels(dataset)
        subject = np.arange(dataset.n) if dataset.groups is None else dataset.groups
        _, first_sample, unit = np.unique(subject * (labels.max() + 1) + labels, return_index=True, return_inverse=True)
        unit_subject = subject[first_sample]
        stratum = np.zeros(len(first_sample), int) if dataset.strata is None else dataset.strata[first_sample]
        is_paired = np.bincount(unit_subject)[unit_subject] > 1
        stratum = np.where(is_paired, stratum.max() + 1 + unit_subject, stratum)
        log_odds = None
        if dataset.nodes.discrete.any():
            log_odds = pd.DataFrame(_fit_label_log_odds(dataset, labels)).groupby(unit).sum().to_numpy()
        return cls(unit, labels[first_sample], stratum, log_odds, seed)

    def draw_rows(self, permutation_index: int, label: int) -> np.ndarray:
        """Return the samples with `label` in one permutation, which depends only on the seed and on its index."""
        batch_index, row = divmod(permutation_index, BATCH_SIZE)
        return np.flatnonzero(_draw_labels(self, batch_index)[row, self.unit] == label)


@lru_cache(4)
def _draw_labels(plan: PermutationPlan, batch_index: int) -> np.ndarray:
    """Return the labels (BATCH_SIZE, units) of a batch of permutations."""
    rng = np.random.default_rng([plan.seed, batch_index])
    order = np.argsort(plan.stratum, kind="stable")
    labels = np.tile(plan.label, (BATCH_SIZE, 1))

    def shuffle_within_strata() -> np.ndarray:
        return np.argsort(plan.stratum + rng.random(labels.shape), axis=-1)

    if (log_odds := plan.log_odds) is None:
        labels[:, order] = plan.label[shuffle_within_strata()]
        return labels
    strata = plan.stratum[order]
    starts = np.flatnonzero((np.arange(len(strata)) - np.searchsorted(strata, strata))[:-1] % 2 == 0)
    starts = starts[strata[starts] == strata[starts + 1]]
    rows = np.arange(BATCH_SIZE)[:, None]
    for _ in range(CONSTANTS.label_swap_sweeps):
        units = shuffle_within_strata()
        first = units[:, starts]
        second = units[:, starts + 1]
        first_label = labels[rows, first]
        second_label = labels[rows, second]
        swapped = log_odds[first, second_label] + log_odds[second, first_label]
        swap_log_odds = swapped - log_odds[first, first_label] - log_odds[second, second_label]
        is_swapped = rng.logistic(size=first.shape) < swap_log_odds
        labels[rows, first] = np.where(is_swapped, second_label, first_label)
        labels[rows, second] = np.where(is_swapped, first_label, second_label)
    return labels


def _fit_label_log_odds(dataset: Dataset, labels: np.ndarray) -> np.ndarray:
    """Return the log odds (n, labels) of a multinomial regression on the features, their levels and the covariates."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    parts = [dataset.values[dataset.nodes.levels <= 2]]
    for node_group in dataset.nodes.node_groups:
        if node_group.levels > 2:
            codes = dataset.values[node_group.nodes]
            indicators = np.where(np.isnan(codes)[:, None], np.nan, encode_indicators(codes, node_group.levels))
            parts.append(indicators.reshape(-1, dataset.n))
    predictors = np.vstack([*parts, dataset.terms[1:]])
    predictors = np.nan_to_num(predictors - np.nanmean(predictors, axis=1, keepdims=True))
    predictors = np.vstack([np.ones(dataset.n), predictors / predictors.std(axis=1, keepdims=True).clip(min=1e-12)])
    predictor_count = len(predictors)
    response = np.eye(labels.max() + 1)[labels]
    ridge = CONSTANTS.label_ridge * predictor_count * (np.arange(predictor_count) > 0)[:, None]

    def compute_loss_and_gradient(flat_slopes: np.ndarray) -> tuple[float, np.ndarray]:
        slopes = flat_slopes.reshape(predictor_count, -1)
        log_probabilities = log_softmax(predictors.T @ slopes, axis=1)
        gradient = predictors @ (np.exp(log_probabilities) - response) + ridge * slopes
        return np.sum(ridge * slopes**2) / 2 - np.sum(response * log_probabilities), gradient.ravel()

    optimum = minimize(
        compute_loss_and_gradient, np.zeros(predictor_count * response.shape[1]), jac=True, method="L-BFGS-B"
    )
    return predictors.T @ optimum.x.reshape(predictor_count, -1)
