"""The factor by which a correlation's null variance exceeds that for independent, identically distributed samples.

Samples of unequal variance inflate it for every pair. Related samples inflate it for the pairs whose features both
correlate within groups.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxpl.design.design import Design
from jaxpl.design.source import Scores
from jaxpl.stats.sample_sums import estimate_sum_variance, sum_by_group, sum_nodes, sum_pairs

PROBE_CELLS = 2_000_000  # pairs times samples, in which the variance over groups is measured
PROBE_COUNT_RANGE = (200, 4000)


class VarianceInflation(NamedTuple):
    pooled: float  # the factor that all pairs share
    intraclass: Float[np.ndarray, " p"]  # each node's correlation within groups
    related_count: float  # the mean number of other samples in a sample's group

    def compute_pair_factors(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the factor on the variance of each pair's correlation."""
        return self.pooled * (1 + self.related_count * self.intraclass[first] * self.intraclass[second])

    @property
    def typical_factor(self) -> float:
        """The factor for a pair of nodes with the median intraclass correlation."""
        return float(self.pooled * (1 + self.related_count * np.median(self.intraclass) ** 2))


def estimate_variance_inflation(design: Design, scores: Scores) -> VarianceInflation:
    """Estimate the inflation from `scores` (p, n), whose observed cells have a mean square of 1 / n."""
    if not design.has_samples:
        return VarianceInflation(1.0, np.zeros(design.p), 0.0)
    scores, samples = scores.subsample(design.groups)
    groups = np.zeros(len(samples), int)
    if design.groups is not None:
        groups = np.unique(design.groups[samples], return_inverse=True)[1]
    observed = None if design.observed is None else design.observed[:, samples] & design.usable[:, None]
    node_counts = np.full(len(samples), design.usable.sum()) if observed is None else observed.sum(axis=0)
    sums = sum_nodes(scores, groups)
    pooled = max(design.n**2 * sums.cross_squares / max(np.sum(node_counts * (node_counts - 1.0)), 1), 1.0)
    if design.groups is None:
        return VarianceInflation(pooled, np.zeros(design.p), 0.0)
    sizes = np.bincount(groups)[None] if observed is None else sum_by_group(observed * 1.0, groups)
    within_groups = design.n * (np.sum(sums.by_group**2, axis=1) - sums.squares)
    intraclass = (within_groups / np.sum(sizes * (sizes - 1), axis=1).clip(min=1)).clip(0, 1)
    exchangeable = VarianceInflation(1.0, intraclass, float(np.bincount(design.groups)[design.groups].mean() - 1))
    if design.usable.sum() < 2 or not groups.any():
        return exchangeable._replace(pooled=pooled)

    # Correlations within a group may be unequal, as in a time series. Probe pairs measure the excess.
    pairs = _choose_probe_pairs(design, intraclass)
    if observed is not None:
        sizes = sum_by_group(observed[pairs].all(axis=0) * 1.0, groups)
    measured = estimate_sum_variance(sum_pairs(scores, pairs, np.zeros(pairs.shape), groups).by_group, sizes)
    expected = np.sum(sizes.sum(axis=1) * exchangeable.compute_pair_factors(*pairs))
    return exchangeable._replace(pooled=max(pooled, float(design.n**2 * measured.sum() / max(expected, 1))))


def _choose_probe_pairs(design: Design, intraclass: np.ndarray) -> np.ndarray:
    """Return all pairs (2, count) of usable nodes, or a random sample that does not depend on the nodes' order."""
    nodes = np.flatnonzero(design.usable)
    nodes = nodes[np.argsort(intraclass[nodes], kind="stable")]
    count = int(np.clip(PROBE_CELLS // design.n, *PROBE_COUNT_RANGE))
    if len(nodes) * (len(nodes) - 1) // 2 <= count:
        return nodes[np.array(np.triu_indices(len(nodes), 1))]
    rng = np.random.default_rng(0)
    first = rng.integers(len(nodes), size=count)
    return nodes[np.array([first, (first + rng.integers(1, len(nodes), count)) % len(nodes)])]
