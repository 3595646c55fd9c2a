"""Count transforms that remove the effect of a sample's depth. `depth_fit` estimates their model.

Dividing by the total is not sufficient. After a logarithm, low counts still drift with depth, and shallow samples have
a higher variance in every feature. Both cause false edges, so the drift is subtracted and the variance equalised.
"""

from typing import NamedTuple, TypedDict

import numpy as np
from jaxtyping import Float

from jaxpl.data.array_types import FeatureFloats, Indices, SampleFloats, Terms
from jaxpl.data.kernels import Kernel, call_in_place, multiply_like
from jaxpl.runtime.arrays import AnyArray

LOG_NORMALISED = "log_normalised"  # the values are already log(1 + count / size factor), and keep that scale
COUNT_TRANSFORMS = ("log_cpm", "clr", "pearson", LOG_NORMALISED)
NEGATIVE_BINOMIAL_SIZE = 100  # in Pearson residuals, as in scanpy
MAX_DEPTH_SHARE = 0.005  # of one feature, since the noise of a dominant feature would enter all others


class DepthModel(TypedDict):
    """The fitted parameters of a count transform. The keys are part of the saved format."""

    means: FeatureFloats  # each feature's mean count
    clip: float  # the bound on Pearson residuals
    limits: Float[np.ndarray, " 2"]  # the minimum and maximum log depth
    degree: int  # of the polynomial in log depth
    centre: Float[np.ndarray, " terms"]  # the means of the depth terms; empty if no correction was needed
    drift: Float[np.ndarray, "features 1+terms"]  # each feature's mean, then its slopes on the terms
    noise: Float[np.ndarray, "features degree"]  # slopes of the log variance, equal within an abundance band


class Depths(NamedTuple):
    """The per-sample parameters of a count transform."""

    total: SampleFloats  # NaN for a sample without values
    offset: SampleFloats | None  # for "clr", the mean logarithm

    def take(self, samples: np.ndarray | slice) -> "Depths":
        return Depths(self.total[samples], None if self.offset is None else self.offset[samples])


def compute_depth_weights(means: FeatureFloats) -> FeatureFloats:
    """Return each feature's weight in a sample's total: 1, or less for a dominant feature."""
    return np.minimum(1, max(MAX_DEPTH_SHARE * means.sum(), 3 * means.mean()) / means)


def compute_depth_terms(depths: Depths, model: DepthModel) -> Terms:
    """Return the centred functions of depth that the nodes are adjusted for; NaN for a sample without values."""
    if not len(model["centre"]):
        return np.empty((0, len(depths.total)))
    return compute_uncentred_terms(depths, model) - model["centre"][:, None]


def compute_uncentred_terms(depths: Depths, model: DepthModel) -> Terms:
    """Return the powers of log depth, clipped to the fitted range, and for "clr" the offset minus log depth."""
    low, high = model["limits"]
    log_depth = np.log(depths.total.clip(np.exp(low), np.exp(high)))
    powers = (2 * (log_depth - low) / (high - low) - 1) ** np.arange(1, model["degree"] + 1)[:, None]
    return powers if depths.offset is None else np.vstack([powers, depths.offset - log_depth])


def build_count_kernels(
    transform: str, shift: float, model: DepthModel, depths: Depths, features: Indices | slice
) -> list[Kernel]:
    """Return the kernels that transform the model's `features`, for samples of these `depths`."""
    kernels = []
    if transform == "pearson":
        shares = model["means"][features] / model["means"].sum()
        kernels.append(Kernel(_compute_pearson_residuals, (shares, float(model["clip"])), (depths.total,)))
    elif transform != LOG_NORMALISED:
        offset = np.log(depths.total / 1e6) if depths.offset is None else depths.offset
        kernels += [Kernel(take_logarithm, (float(shift),)), Kernel(_subtract_offset, (), (offset,))]
    if len(model["centre"]):
        basis = np.vstack([np.ones(len(depths.total)), compute_depth_terms(depths, model)])
        kernels.append(Kernel(_remove_drift, (model["drift"][features], -model["noise"][features] / 2), (basis,)))
    return kernels


def take_logarithm(values: AnyArray, shift: AnyArray) -> AnyArray:
    values += shift
    return call_in_place("log", values)


def _subtract_offset(values: AnyArray, offset: AnyArray) -> AnyArray:
    values -= offset.astype(values.dtype)
    return values


def _compute_pearson_residuals(counts: AnyArray, shares: AnyArray, clip: AnyArray, totals: AnyArray) -> AnyArray:
    expected = multiply_like(counts, shares[:, None], totals[None])
    counts -= expected
    variance = expected * (1 / NEGATIVE_BINOMIAL_SIZE)
    variance += 1
    variance *= expected
    counts /= call_in_place("sqrt", variance)
    return call_in_place("clip", counts, -clip, clip)


def _remove_drift(values: AnyArray, drift: AnyArray, log_scale_slopes: AnyArray, basis: AnyArray) -> AnyArray:
    """Return `values` with the mean and the variance that they would have at a typical depth."""
    values -= multiply_like(values, drift, basis)
    values *= call_in_place("exp", multiply_like(values, log_scale_slopes, basis[1 : 1 + log_scale_slopes.shape[1]]))
    values += drift[:, :1].astype(values.dtype)
    return values
