"""Permutation tests of whole networks and of each node's strength, through the resampling runner."""

import time
import warnings
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxpl.analysis.keyed_edges import KeyedEdges
from jaxpl.graph.centrality import sum_weights_by_node
from jaxpl.inference.discovery import compute_q_values
from jaxpl.inference.permutation_plan import PermutationPlan
from jaxpl.options import SelectionOptions
from jaxpl.parallel import merge_keys
from jaxpl.resampling.runner import ResampleRunner
from jaxpl.stats.constants import CONSTANTS

TEST_NAMES = ("largest_difference", "total_strength")
MIN_TIMED_SECONDS = 5.0  # of fitting, from which the total duration is extrapolated
WARNING_SECONDS = 120.0


class PermutationTests(NamedTuple):
    tests: pd.DataFrame
    node_p_values: Float[np.ndarray, " p"]
    node_q_values: Float[np.ndarray, " p"]


def compute_group_difference(values: np.ndarray) -> np.ndarray:
    """Reduce the first axis: the first group minus the second, or for more groups the maximum minus the minimum."""
    return values[0] - values[1] if len(values) == 2 else np.ptp(values, axis=0)


def compute_strengths(networks: Sequence[KeyedEdges], p: int) -> np.ndarray:
    """Return each node's sum of absolute weights: (networks, p)."""
    return np.array(
        [sum_weights_by_node(p, *np.divmod(network.keys, p), np.abs(network.weights)) for network in networks]
    )


class _DurationWarning:
    """Warns once if the fits so far predict a long run."""

    def __init__(self, permutation_count: int, fit_count: int) -> None:
        self.permutation_count = permutation_count
        self.fit_count = fit_count
        self.start_time = 0.0
        self.start_count = 0
        self.has_warned = False

    def check_progress(self, completed_count: int) -> None:
        if not self.start_count:  # the first batch includes compilation, so timing starts after it
            self.start_time = time.monotonic()
            self.start_count = completed_count
        seconds = time.monotonic() - self.start_time
        timed_count = completed_count - self.start_count
        if self.has_warned or not timed_count or seconds <= MIN_TIMED_SECONDS:
            return
        if (total_seconds := seconds * self.fit_count / timed_count) > WARNING_SECONDS:
            self.has_warned = True
            warnings.warn(
                f"{self.permutation_count:,} permutations will take about {total_seconds / 60:,.0f} minutes. The tests "
                "of single edges need none: pass permutations=0 (--permutations 0) to skip the network tests",
                stacklevel=5,
            )


def run_permutation_tests(
    runner: ResampleRunner,
    selection: SelectionOptions,
    plan: PermutationPlan,
    observed: Sequence[KeyedEdges],
    permutation_count: int,
) -> PermutationTests:
    """Compare the `observed` networks, one per group, with those fitted under permuted labels."""
    group_count = len(observed)
    fit_count = permutation_count * group_count
    p = len(runner.context.dataset.names)
    runner.context.device_context.require(
        12 * permutation_count * p, "keeping the permuted strengths", "use fewer permutations"
    )
    fits = runner.iterate_fits(
        selection, "permutations", fit_count, lambda index: plan.draw_rows(*divmod(index, group_count))
    )
    network_statistics = np.empty((permutation_count + 1, len(TEST_NAMES)))
    node_statistics = np.empty((permutation_count + 1, p), np.float32)
    duration_warning = _DurationWarning(permutation_count, fit_count)
    for index in range(permutation_count + 1):
        networks = list(islice(fits, group_count)) if index else observed
        keys = merge_keys(*(network.keys for network in networks))
        max_difference = np.ptp([network.get_weights(keys) for network in networks], axis=0).max(initial=0.0)
        strengths = compute_strengths(networks, p)
        network_statistics[index] = max_difference, np.ptp(strengths.sum(axis=1)) / 2
        node_statistics[index] = compute_group_difference(strengths)
        duration_warning.check_progress(runner.done)
    next(fits, None)  # lets the runner finish
    p_values = _compute_p_values(network_statistics)
    tests = pd.DataFrame({"test": TEST_NAMES, "statistic": network_statistics[0], "p_value": p_values})
    if group_count == 2:  # a smaller group's weights are shrunk more, so a node's null difference is not centred at 0
        node_statistics = np.abs(node_statistics - node_statistics.mean(axis=0))
    node_p_values = _compute_p_values(node_statistics)
    return PermutationTests(tests, node_p_values, compute_q_values(node_p_values, p))


def _compute_p_values(statistics: np.ndarray) -> np.ndarray:
    """Return the p-values of the first row of `statistics`, which counts as one of the permutations."""
    return (statistics >= (1 - CONSTANTS.permutation_tie_tolerance) * statistics[0]).mean(axis=0)
