"""Nodes that predict many others.

The targets of a hub correlate, and can replace it as proxies in each other's regressions. One regression can hardly
distinguish a hub from its proxies, but all together can: a node that many others selected is the likelier partner.
"""

import numpy as np

from jaxpl.stats.constants import CONSTANTS
from jaxpl.stats.links import Links


class HubScores:
    """The number of nodes that each node predicts, relative to 1 plus the mean among its design's predictors."""

    def __init__(self, links: Links, design_count: int, p: int) -> None:
        self.links = links
        self.design_count = design_count
        self.p = p
        degree = np.bincount(links.get_partner_subproblems(p), minlength=design_count * p).reshape(design_count, p)
        predictor_count = np.count_nonzero(degree, axis=1, keepdims=True).clip(min=1)
        self.degree_ratio = (degree / (1 + degree.sum(axis=1, keepdims=True) / predictor_count)).ravel()
        self.is_hub = self.degree_ratio >= CONSTANTS.min_hub_ratio

    def compute_prior_deviance(self, links: Links) -> np.ndarray:
        """Return twice the log prior odds of each link's partner, which are its `degree_ratio` or at least 1."""
        return 2 * np.log(self.degree_ratio[links.get_partner_subproblems(self.p)].clip(min=1))

    def flag_hub_links(self, links: Links) -> np.ndarray:
        """Return a mask of the links whose partner is a hub."""
        return self.is_hub[links.get_partner_subproblems(self.p)]

    def compute_hub_link_fractions(self, links: Links) -> np.ndarray:
        """Return, per design, the fraction of `links` whose partner is a hub."""
        design_index = links.subproblem // self.p
        hub_link_count = np.bincount(design_index, self.flag_hub_links(links), self.design_count)
        return hub_link_count / np.bincount(design_index, minlength=self.design_count).clip(min=1)

    def find_indirect_hubs(self) -> Links:
        """Return the links to hubs that predict one of a node's partners, but not yet the node."""
        hub_links = self.links.take(self.flag_hub_links(self.links))
        if not hub_links.size:
            return hub_links
        adjacency = self.links.to_matrix(len(self.is_hub), self.p)
        to_hubs = hub_links.to_matrix(len(self.is_hub), self.p)
        subproblem, hub = np.array((adjacency @ to_hubs > to_hubs).nonzero(), np.int64)
        return Links(subproblem, hub % self.p).take(subproblem != hub)
