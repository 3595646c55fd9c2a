"""The distribution of the correlation between independent features.

For Gaussian features it follows from the t distribution. Skewed or rare features have heavier tails, which are
estimated by permutation, or from their moments where the samples are too many to permute.
"""

import numpy as np

from jaxpl.design.array_source import compute_shape_moments
from jaxpl.design.design import Design
from jaxpl.design.source import ShapeMoments
from jaxpl.parallel import allocate_aligned_zeros
from jaxpl.solver.batch import Batch
from jaxpl.solver.row_scan import ScanOperands, scan_rows
from jaxpl.solver.scan import build_bucketed_targets
from jaxpl.solver.shapes import round_up_size, round_up_to_power_of_two
from jaxpl.stats.constants import CONSTANTS
from jaxpl.stats.residuals import scale_observed_cells

SCORE_GRID = np.geomspace(1, 1000, 160)  # correlations times the root of n
MIN_ROTATED_SAMPLES = 500  # from this many, each permutation is used in several cyclic rotations
ROTATION_COUNT = 16
TIE_MARGIN = 2e-4  # excludes the ties that discrete features have at the threshold itself


def compute_critical_correlation(degrees_of_freedom: np.ndarray | float, p_value: np.ndarray | float) -> np.ndarray:
    """Return the absolute correlation that independent Gaussian features exceed with probability `p_value`."""
    from scipy.special import betaincinv

    return np.sqrt(1 - betaincinv((degrees_of_freedom - 1) / 2, 0.5, p_value))


def compute_p_value(degrees_of_freedom: np.ndarray | float, correlation: np.ndarray | float) -> np.ndarray:
    """Return the two-sided p-value of `correlation`: the inverse of `compute_critical_correlation`."""
    from scipy.special import betainc

    return betainc((degrees_of_freedom - 1) / 2, 0.5, np.maximum(1 - np.square(correlation), 0.0))


def compute_observed_moments(design: Design, nodes: np.ndarray) -> ShapeMoments:
    """Return the shape moments of `nodes`, in which a missing cell counts as 0."""
    if design.observed is not None:
        return compute_shape_moments(_read_observed_rows(design, nodes))
    return ShapeMoments(*(moment[nodes] for moment in design.source.shape_moments))


def _read_observed_rows(design: Design, nodes: np.ndarray) -> np.ndarray:
    """Return the weighted rows (nodes, n), with zeros in the missing cells and a mean square of 1."""
    return scale_observed_cells(design, design.z)[nodes] * (design.n / np.sqrt(design.counts[nodes]))[:, None]


def find_heavy_tailed_classes(moments: ShapeMoments, squared_score: np.ndarray, n: int) -> list[np.ndarray]:
    """Return the members of each kurtosis class whose tail at the standard score's square is far from Gaussian."""
    skewness, kurtosis = moments
    # These are the leading terms of the Edgeworth series for the tail of a permuted correlation.
    skewness_term = skewness**2 * np.mean(skewness**2) * squared_score**3 / 72
    kurtosis_term = kurtosis * kurtosis.mean() * squared_score**2 / 24
    is_heavy = (skewness_term + kurtosis_term) / n > CONSTANTS.max_gaussian_tail_error
    labels = _classify_kurtosis(kurtosis)
    return [np.flatnonzero(labels == label) for label in np.unique(labels[is_heavy])]


def _classify_kurtosis(excess_kurtosis: np.ndarray) -> np.ndarray:
    """Return a label that is equal for kurtoses in the same half of an octave."""
    return np.floor(2 * np.log2(np.maximum(excess_kurtosis + 3, 1) / 3)).astype(int)


def compute_moment_thresholds(
    moments: ShapeMoments, n: int, classes: list[np.ndarray], is_partner: np.ndarray, p_values: np.ndarray
) -> np.ndarray:
    """Return the correlations (p_values, classes) that a class's member exceeds with these fractions of the partners.

    A correlation's skewness and kurtosis follow from those of its two features. Its tail is that of the gamma
    distribution with this skewness, which is conservative for rare counts, or Student's where more kurtosis remains.
    """
    from scipy.special import gammainc, gammaincc, stdtr

    squared_skewness = moments.skewness**2
    kurtosis = moments.excess_kurtosis.clip(min=0)
    labels = _classify_kurtosis(moments.excess_kurtosis[is_partner])
    _, partner_class, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    partner_skewness = np.bincount(partner_class, squared_skewness[is_partner]) / class_sizes
    partner_kurtosis = np.bincount(partner_class, kurtosis[is_partner]) / class_sizes
    thresholds = []
    for members in classes:
        pair_skewness = (squared_skewness[members].mean() * partner_skewness / n).clip(min=1e-5)[:, None]
        pair_kurtosis = (kurtosis[members].mean() * partner_kurtosis[:, None] / n - 1.5 * pair_skewness).clip(min=1e-6)
        shape = 4 / pair_skewness
        deviation = SCORE_GRID * np.sqrt(shape)
        gamma_tail = gammaincc(shape, shape + deviation) + gammainc(shape, (shape - deviation).clip(min=0))
        t_degrees = 4 + 6 / pair_kurtosis
        t_tail = 2 * stdtr(t_degrees, -SCORE_GRID * np.sqrt(t_degrees / (t_degrees - 2)))
        tail = class_sizes @ np.maximum(gamma_tail, t_tail) / class_sizes.sum()
        thresholds.append(np.exp(np.interp(-np.log(p_values), -np.log(tail.clip(min=1e-300)), np.log(SCORE_GRID))))
    return np.minimum(np.array(thresholds).T / np.sqrt(n), 0.99)


def sample_max_correlations(
    batch: Batch, design: Design, moments: ShapeMoments, classes: list[np.ndarray], seed: int
) -> np.ndarray:
    """Return draws (classes, permutations) of a permuted member's largest correlation with all permuted features.

    `moments` and `classes` refer to the usable nodes. Values are sorted, and features are ordered by their moments,
    so that the result does not depend on the order of the input.
    """
    n = design.n
    nodes = np.flatnonzero(design.usable)
    rng = np.random.default_rng(seed)
    rank = np.argsort(np.lexsort((np.abs(moments.skewness).round(6), moments.excess_kurtosis.round(6))))
    sign = np.where(moments.skewness < -1e-9, -1, 1).astype(np.float32)
    length = round_up_to_power_of_two(n) if n < MIN_ROTATED_SAMPLES or batch.is_rounded else round_up_size(n)

    def read_rows(members: np.ndarray) -> np.ndarray:
        rows = design.z[nodes[members], :n]
        return rows * np.sqrt(design.weights[:n] * len(design.weights)) if design.is_weighted else rows

    def permute_rows(rows: np.ndarray, members: np.ndarray, height: int, rotation_count: int = 1) -> np.ndarray:
        """A cyclic rotation of a permuted row is another permutation, and far cheaper to make."""
        result = allocate_aligned_zeros((1, height, length), np.dtype(np.float32))
        values = np.sort(rows.astype(np.float32) * sign[members, None], axis=1)
        rng.permuted(values, axis=1, out=values)
        for shift in range(rotation_count):
            result[0, shift : rotation_count * len(members) : rotation_count, :n] = np.roll(values, shift, axis=1)
        return result

    partners = np.argsort(rank)
    right = permute_rows(read_rows(partners), partners, batch.size)
    right /= n
    quantiles = (np.arange(CONSTANTS.permutation_count) + 0.5) / CONSTANTS.permutation_count
    drawn = np.concatenate(
        [members[np.argsort(rank[members])][(quantiles * len(members)).astype(int)] for members in classes]
    )
    rotation_count = ROTATION_COUNT if n >= MIN_ROTATED_SAMPLES else 1
    permuted = drawn[rotation_count // 2 :: rotation_count]
    rows = read_rows(permuted) if design.observed is None else _read_observed_rows(design, nodes[permuted])
    left = permute_rows(rows, permuted, 2 ** (len(drawn) - 1).bit_length(), rotation_count)
    targets = build_bucketed_targets(np.ones(batch.size), batch.p)[0]
    operands = ScanOperands.in_order(batch, *batch.device_context.place((left, right, targets)))
    maxima, _ = scan_rows(batch, operands, np.arange(len(drawn)), {0: 0.0}, np.empty((2, 0), int), 1)
    return maxima.reshape(len(classes), -1).astype(float) + TIE_MARGIN
