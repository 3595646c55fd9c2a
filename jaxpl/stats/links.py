"""Sets of directed links, each from a subproblem to one of its predictors."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int
from scipy import sparse

from jaxpl.families.nodes import Nodes
from jaxpl.parallel import merge_keys
from jaxpl.solver.problem import Solution


class Links(NamedTuple):
    """Sorted by subproblem, unless stated otherwise."""

    subproblem: Int[np.ndarray, " links"]
    partner: Int[np.ndarray, " links"]  # a node of the subproblem's design

    @classmethod
    def from_solution(cls, solution: Solution, nodes: Nodes) -> Self:
        return cls(*solution.list_links(nodes)[:2])

    @property
    def size(self) -> int:
        return len(self.subproblem)

    def take(self, index: np.ndarray) -> Self:
        return type(self)(self.subproblem[index], self.partner[index])

    def get_partner_subproblems(self, p: int) -> np.ndarray:
        return self.subproblem - self.subproblem % p + self.partner

    def to_matrix(self, subproblem_count: int, p: int) -> sparse.csr_array:
        """Return the boolean adjacency matrix (subproblems, subproblems)."""
        index = self.subproblem, self.get_partner_subproblems(p)
        return sparse.csr_array((np.ones(self.size, bool), index), (subproblem_count, subproblem_count))

    def union(self, other: "Links", p: int) -> "Links":
        keys = (links.subproblem * np.int64(p) + links.partner for links in (self, other))
        return Links(*np.divmod(merge_keys(*keys), p))
