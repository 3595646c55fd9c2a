"""Stepwise selection in many small least squares problems at once, on NumPy or JAX arrays in float64.

The `moments` (subproblems, width + outputs, width + outputs) of each are those of its candidate columns and
then of its responses, whose residuals are uncorrelated.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpl.runtime.arrays import AnyArray, iterate_subproblems, select_subproblems, update_subproblems

RIDGE = 1e-8  # for collinear candidates
MIN_VARIANCE = 1e-6  # of the residual of a node that a copy predicts exactly


class Candidates(NamedTuple):
    critical_t: Float[AnyArray, "subproblems width"]  # the absolute t statistic that a link needs; NaN in an empty slot
    prior_deviance: Float[AnyArray, "subproblems width"]  # as a deviance; it decides only between rival links
    group: Int[AnyArray, "subproblems width"] | None  # equal for the columns of one link; None if each link has one
    degrees_of_freedom: Float[AnyArray, " subproblems"]


class StepwiseResult(NamedTuple):
    slopes: Float[AnyArray, "subproblems width outputs"]  # 0 where dropped
    abs_t: Float[AnyArray, "subproblems width"]  # 0 where dropped
    variance: Float[AnyArray, " subproblems"]  # of the residual, averaged over the outputs
    exit_alpha: Float[AnyArray, " subproblems"]  # at which a lasso on these links first sets a slope to 0


def select_stepwise(moments: AnyArray, candidates: Candidates) -> StepwiseResult:
    """Return each subproblem's better model of two: that from backward elimination, and that from forward selection.

    Candidates with a common cause are together a proxy for it, so elimination may drop the cause first.
    """
    xp = moments.__array_namespace__()
    backward = eliminate_backward(moments, candidates)
    is_dropped = (backward.abs_t == 0) & ~xp.isnan(candidates.critical_t)
    has_entered = update_subproblems(
        is_dropped.any(axis=1), _select_forward, (moments, candidates), xp.zeros_like(is_dropped)
    )
    models_differ = (has_entered & is_dropped).any(axis=1)
    return update_subproblems(models_differ, _choose_model, (moments, candidates, has_entered, backward), backward)


def _choose_model(
    moments: AnyArray, candidates: Candidates, has_entered: AnyArray, backward: StepwiseResult
) -> StepwiseResult:
    """Compare models by their deviance plus, for each link, its critical deviance less its log prior odds."""
    xp = moments.__array_namespace__()
    critical_t, prior_deviance, group, degrees_of_freedom = candidates
    link_size = 1
    if group is not None:
        is_same_link = group[:, :, None] == group[:, None, :]
        has_entered = (is_same_link & has_entered[:, None]).any(axis=2)
        link_size = is_same_link.sum(axis=2)
    forward = eliminate_backward(moments, candidates._replace(critical_t=xp.where(has_entered, critical_t, xp.nan)))
    output_count = forward.slopes.shape[2]
    root_deviance = xp.sqrt(_compute_deviance(critical_t, degrees_of_freedom[:, None]))
    link_cost = ((root_deviance + xp.sqrt(1.0 * output_count * link_size) - 1) ** 2 - prior_deviance) / link_size
    forward_cost, backward_cost = (xp.where(model.abs_t > 0, link_cost, 0).sum(axis=1) for model in (forward, backward))
    deviance_increase = output_count * degrees_of_freedom * xp.log(forward.variance / backward.variance)
    return select_subproblems(deviance_increase < backward_cost - forward_cost, forward, backward)


def _compute_deviance(t: AnyArray, degrees_of_freedom: AnyArray) -> AnyArray:
    return degrees_of_freedom * t.__array_namespace__().log1p(t**2 / degrees_of_freedom)


class _ForwardState(NamedTuple):
    candidates: Candidates
    moments: AnyArray  # of the residuals on the columns that have entered
    has_entered: Bool[AnyArray, "subproblems width"]
    best: Int[AnyArray, " subproblems"]  # the column that enters next
    is_active: AnyArray


def _select_forward(moments: AnyArray, candidates: Candidates) -> AnyArray:
    """Return the columns (subproblems, width) that enter, the likeliest first, while any has its critical t."""
    xp = moments.__array_namespace__()
    width = candidates.critical_t.shape[1]
    output_count = moments.shape[1] - width

    def rank_columns(candidates: Candidates, moments: AnyArray, has_entered: AnyArray) -> _ForwardState:
        variance = xp.diagonal(moments, axis1=1, axis2=2).clip(min=MIN_VARIANCE)
        spare = (candidates.degrees_of_freedom - has_entered.sum(axis=1) - 1).clip(min=0.01)[:, None]
        explained = xp.sum(moments[:, :width, width:] ** 2, axis=2)
        explained /= variance[:, :width] * variance[:, width:].sum(axis=1, keepdims=True)
        surplus = -output_count * spare * xp.log1p(-explained.clip(max=1 - 1e-12))
        surplus = xp.where(
            candidates.critical_t == 0, xp.inf, surplus - _compute_deviance(candidates.critical_t, spare)
        )
        score = xp.where((surplus > 0) & ~has_entered, surplus + candidates.prior_deviance, 0)
        return _ForwardState(candidates, moments, has_entered, score.argmax(axis=1), score.any(axis=1))

    def add_best(state: _ForwardState) -> _ForwardState:
        subproblems = xp.arange(len(state.best))
        row = state.moments[subproblems, state.best]
        row = row / xp.sqrt(row[subproblems, state.best].clip(min=MIN_VARIANCE))[:, None]
        has_entered = state.has_entered | (xp.arange(width) == state.best[:, None])
        return rank_columns(state.candidates, state.moments - row[:, :, None] * row[:, None, :], has_entered)

    first = rank_columns(candidates, moments, xp.zeros(candidates.critical_t.shape, bool))
    return iterate_subproblems(add_best, first, lambda state: state.has_entered)


class _Model(NamedTuple):
    inverse: Float[AnyArray, "subproblems width width"]  # of the kept columns' Gram matrix
    slopes: AnyArray
    variance: AnyArray
    is_kept: Bool[AnyArray, "subproblems width"]
    is_leaving: Bool[AnyArray, "subproblems width"]  # the columns of a link that has lost one


class _BackwardState(NamedTuple):
    candidates: Candidates
    model: _Model
    abs_t: AnyArray
    weakest: Int[AnyArray, " subproblems"]  # the column that is dropped next
    is_active: AnyArray


def eliminate_backward(moments: AnyArray, candidates: Candidates) -> StepwiseResult:
    """Drop the weakest link until all have their critical t. Each drop is a rank-one update of the inverse."""
    xp = moments.__array_namespace__()
    is_kept = ~xp.isnan(candidates.critical_t)
    width = is_kept.shape[1]
    gram = moments[:, :width, :width] * (is_kept[:, :, None] & is_kept[:, None, :])
    inverse = xp.linalg.inv(gram + xp.eye(width) * xp.where(is_kept, RIDGE, 1.0)[:, None])
    cross = moments[:, :width, width:] * is_kept[..., None]
    slopes = inverse @ cross
    variance = (xp.trace(moments[:, width:, width:], 0, 1, 2) - xp.sum(slopes * cross, axis=(1, 2))) / cross.shape[2]
    first = _test_links(candidates, _Model(inverse, slopes, variance, is_kept, xp.zeros_like(is_kept)))
    model, abs_t = iterate_subproblems(_drop_weakest, first, lambda state: (state.model, state.abs_t))
    is_penalised = model.is_kept & (candidates.critical_t > 0)
    exit_alpha = _compute_exit_alpha(model, is_penalised, _match_kept_columns(candidates, model))
    return StepwiseResult(model.slopes, abs_t, xp.maximum(model.variance, MIN_VARIANCE), exit_alpha)


def _match_kept_columns(candidates: Candidates, model: _Model) -> AnyArray | None:
    """Return the pairs (subproblems, width, width) of kept columns of one link, or None without groups."""
    if (group := candidates.group) is None:
        return None
    return (group[:, :, None] == group[:, None, :]) & model.is_kept[:, :, None] & model.is_kept[:, None, :]


def _test_links(candidates: Candidates, model: _Model) -> _BackwardState:
    xp = model.slopes.__array_namespace__()
    spare = xp.maximum(candidates.degrees_of_freedom - model.is_kept.sum(axis=1), 0.01)[:, None]
    is_same_link = _match_kept_columns(candidates, model)
    gain = _compute_gains(model, is_same_link) / xp.maximum(model.variance, MIN_VARIANCE)[:, None]
    parameter_count = 1 if is_same_link is None else model.slopes.shape[2] * is_same_link.sum(axis=2).clip(min=1)
    abs_t = _convert_gain_to_t(gain, parameter_count, spare)
    is_tested = model.is_kept & (candidates.critical_t > 0)
    margin = xp.where(is_tested, abs_t / candidates.critical_t.clip(min=1e-300), xp.inf)
    margin = xp.where(model.is_leaving & model.is_kept, 0, margin)
    return _BackwardState(candidates, model, abs_t, margin.argmin(axis=1), margin.min(axis=1) < 1)


def _drop_weakest(state: _BackwardState) -> _BackwardState:
    inverse, slopes, variance, is_kept, is_leaving = state.model
    xp = slopes.__array_namespace__()
    weakest = xp.arange(len(state.weakest)), state.weakest
    column, dropped = inverse[weakest], slopes[weakest]
    pivot = column[weakest][:, None]
    is_kept = is_kept & (xp.arange(is_kept.shape[1]) != state.weakest[:, None])
    if (group := state.candidates.group) is not None:
        is_leaving = is_leaving | (group == group[weakest][:, None])
    model = _Model(
        inverse=inverse - column[:, :, None] * (column / pivot)[:, None, :],
        slopes=(slopes - column[..., None] * (dropped / pivot)[:, None]) * is_kept[..., None],
        variance=variance + xp.mean(dropped**2 / pivot, axis=1),
        is_kept=is_kept,
        is_leaving=is_leaving,
    )
    return _test_links(state.candidates, model)


def _compute_gains(model: _Model, is_same_link: AnyArray | None) -> AnyArray:
    """Return the variance that each slot's link explains beyond the other links."""
    inverse, slopes = model.inverse, model.slopes
    xp = slopes.__array_namespace__()
    if is_same_link is None:
        return xp.sum(slopes**2, axis=2) / xp.diagonal(inverse, axis1=1, axis2=2).clip(min=1e-300)
    within = inverse * is_same_link + xp.eye(inverse.shape[1]) * ~is_same_link
    return _sum_by_link(slopes * xp.linalg.solve(within, slopes), is_same_link).clip(min=0)


def _sum_by_link(values: AnyArray, is_same_link: AnyArray | None) -> AnyArray:
    """Sum `values` (subproblems, width, outputs) over the outputs, and over the columns of each slot's link."""
    return (values if is_same_link is None else is_same_link @ values).sum(axis=2)


def _convert_gain_to_t(gain: AnyArray, parameter_count: AnyArray, degrees_of_freedom: AnyArray) -> AnyArray:
    """Return the t statistic that is as unlikely as `gain`, in residual variances, from `parameter_count` slopes.

    Quantiles of the root of chi-square lie about sqrt(parameter_count) - 1 above those for one degree of freedom.
    """
    xp = gain.__array_namespace__()
    if np.ndim(parameter_count) == 0:
        return xp.sqrt(gain * degrees_of_freedom)
    score = xp.sqrt(degrees_of_freedom * xp.log1p(gain)) - (xp.sqrt(1.0 * parameter_count) - 1)
    return xp.sqrt(degrees_of_freedom * xp.expm1(score.clip(min=1e-6 * (gain > 0)) ** 2 / degrees_of_freedom))


def _compute_exit_alpha(model: _Model, is_penalised: AnyArray, is_same_link: AnyArray | None) -> AnyArray:
    """Return the alpha at which the shrinkage, taken to be linear in it, brings a first link to zero."""
    xp = model.slopes.__array_namespace__()
    norm = xp.sqrt(_sum_by_link(model.slopes**2, is_same_link))
    direction = model.slopes * (is_penalised / norm.clip(min=1e-300))[..., None]
    subgradient = direction * xp.sqrt(_sum_by_link(xp.ones_like(direction), is_same_link))[..., None]
    shrinkage = _sum_by_link(direction * (model.inverse @ subgradient), is_same_link)
    return xp.where(shrinkage > 0, norm / xp.where(shrinkage > 0, shrinkage, 1), xp.inf).min(axis=1)
