"""The two ends of some pairs, each conditional on all nodes outside the pair.

Each node's regression may use its partner. Marginalising over that term leaves residuals whose correlation is the
partial correlation, with an error that is only the product of the two regressions' errors.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxpl.families.discrete import Levels, encode_indicators
from jaxpl.families.nodes import NodeGroup, Nodes
from jaxpl.parallel import group_by_value, map_row_chunks
from jaxpl.stats.pairs.regressions import Regressions

MAX_LOG_ODDS = 30.0  # from a partner's level; beyond this, probabilities are 0 or 1 in any case
NO_LEVELS = Levels(*np.empty((3, 0)))


class End(NamedTuple):
    """One end of each of some pairs. It has the d columns that a node of its group can have in use, its partner e."""

    node_group: NodeGroup
    levels: Levels  # `NO_LEVELS` for continuous nodes
    response: Float[np.ndarray, "pairs d rows"]
    slopes: Float[np.ndarray, "pairs d e"]
    eta: Float[np.ndarray, "pairs d rows"]  # the linear predictor, with the partner's term
    mean: Float[np.ndarray, "pairs d rows"]  # marginal over the partner
    probabilities: Float[np.ndarray, "pairs levels rows"] | None = None  # likewise; None where `mean` implies them

    @classmethod
    def from_regressions(cls, fit: Regressions, node_group: NodeGroup, partners: NodeGroup) -> Self:
        """Return the end as fitted. Its `mean` is a placeholder until `build_ends` marginalises it."""
        design = fit.design
        residuals = fit.residuals
        eta = residuals.predictors[node_group.columns]
        slopes = fit.get_slopes(*np.broadcast_arrays(node_group.columns[:, :, None], partners.columns[:, None]))
        levels = residuals.get_levels(node_group) if node_group.levels else NO_LEVELS
        if design.observed is not None and node_group.columns.shape[1] > 1:  # a pair's samples may lack a rare level
            is_observed = design.observed[node_group.nodes] & design.observed[partners.nodes]
            indicators = encode_indicators(design.get_response(node_group.nodes), node_group.levels)
            is_present = np.any(indicators & is_observed[:, None], axis=2)
            is_absent = ~is_present & is_present.any(axis=1, keepdims=True)
            levels = levels._replace(offsets=np.where(is_absent, -np.inf, levels.offsets))
        return cls(node_group, levels, residuals.responses[node_group.columns], slopes, eta, eta)

    @property
    def residual(self) -> np.ndarray:
        return self.response - self.mean

    @property
    def is_binary(self) -> bool:
        """Whether it is coded 0 and 1, so that its mean is a probability. The formulas for that take half the time."""
        return self.node_group.levels == 2 and self.node_group.family.columns(2) is None

    @property
    def scores(self) -> Float[np.ndarray, "pairs d levels"]:
        return self.levels.scores

    def compute_mean(self, eta: np.ndarray) -> np.ndarray:
        return self.node_group.family.compute_mean(eta, self.levels)

    def compute_probabilities(self, eta: np.ndarray) -> np.ndarray:
        return self.node_group.discrete.compute_probabilities(eta, self.levels)

    def with_odds(self, odds: np.ndarray) -> Self:
        """Return the end whose levels have probabilities proportional to `odds`."""
        probabilities = odds * (1 / odds.sum(axis=1, keepdims=True))
        return self._replace(mean=self.scores @ probabilities, probabilities=probabilities)

    def marginalise(self, probabilities: np.ndarray, partner: "End", partner_probabilities: np.ndarray) -> Self:
        """Sum over a discrete partner's levels, given the two ends' probabilities without the pair's term."""
        if not self.slopes.any():
            return self._replace(mean=self.scores @ probabilities, probabilities=probabilities)
        interaction = np.exp((self.scores.mT @ self.slopes @ partner.scores).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS))
        return self.with_odds(probabilities * (interaction @ partner_probabilities))


def get_node_group(nodes: Nodes, members: np.ndarray) -> NodeGroup:
    """Return the group of `members`, which share one, without the column that a block never uses."""
    whole_group = nodes.node_groups[nodes.node_group_index[members[0]]]
    node_group = whole_group.take(np.searchsorted(whole_group.nodes, members))
    return node_group._replace(columns=node_group.columns[:, : max(node_group.levels - 1, 1)])


def build_ends(fit: Regressions, first: np.ndarray, second: np.ndarray) -> tuple[End, End]:
    """Return both ends of the pairs. If only one end is discrete, it must be `first`."""
    first_group = get_node_group(fit.design.nodes, first)
    second_group = get_node_group(fit.design.nodes, second)
    x = End.from_regressions(fit, first_group, second_group)
    y = End.from_regressions(fit, second_group, first_group)
    a = x.slopes
    b = y.slopes
    offset_x = x.eta - _apply_slopes(a, y.response)
    offset_y = y.eta - _apply_slopes(b, x.response)
    if not first_group.levels:
        determinant = np.maximum(1 - a * b, 1e-9)
        x = x._replace(mean=(offset_x + a * offset_y) / determinant)
        return x, y._replace(mean=(offset_y + b * offset_x) / determinant)
    if not second_group.levels:  # integrating over a Gaussian partner adds a quadratic term to each level's log odds
        if x.is_binary:
            x = x._replace(mean=x.compute_mean(offset_x + a * (offset_y + b / 2)))
        else:
            quadratic = ((a.mT @ x.scores) * (b @ x.scores) / 2).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
            x = x.with_odds(x.compute_probabilities(offset_x + a * offset_y) * np.exp(quadratic).mT)
        return x, y._replace(mean=offset_y + _apply_slopes(b, x.mean))
    if x.is_binary and y.is_binary:
        mean_x = x.compute_mean(offset_x)
        mean_y = y.compute_mean(offset_y)
        x = x._replace(mean=_marginalise_binary(mean_x, a, mean_y))
        return x, y._replace(mean=_marginalise_binary(mean_y, b, mean_x))
    probabilities_x = x.compute_probabilities(offset_x)
    probabilities_y = y.compute_probabilities(offset_y)
    return x.marginalise(probabilities_x, y, probabilities_y), y.marginalise(probabilities_y, x, probabilities_x)


def map_pair_chunks(
    work: Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]],
    nodes: Nodes,
    pairs: tuple[np.ndarray, np.ndarray],
    row_count: int,
    output_count: int,
) -> np.ndarray:
    """Return the outputs (output_count, pairs) of `work(first, second)` on chunks of pairs of the same node groups.

    The first end has at least as many levels as the second. `row_count` sets the size of a chunk.
    """
    source, target = pairs
    group_index = nodes.node_group_index
    first, second = np.where(group_index[target] > group_index[source], (target, source), (source, target))
    result = np.empty((output_count, len(source)))
    for _, members in group_by_value(group_index[first] * len(nodes.node_groups) + group_index[second]):

        def fill_result(chunk: slice, members: np.ndarray = members) -> None:
            index = members[chunk]
            result[:, index] = np.broadcast_arrays(*work(first[index], second[index]))

        cell_count = max(nodes.levels[first[members[0]]] * nodes.widths[second[members[0]]], 4)
        map_row_chunks(fill_result, (len(members), cell_count * row_count))
    return result


def _marginalise_binary(probability: np.ndarray, slope: np.ndarray, partner_probability: np.ndarray) -> np.ndarray:
    """`End.marginalise` for two binary nodes."""
    if not slope.any():
        return probability
    mass = probability * (1 + np.expm1(slope.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)) * partner_probability)
    return mass / (1 - probability + mass)


def _apply_slopes(slopes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return slopes * rows if slopes.shape[2] == 1 else slopes @ rows
