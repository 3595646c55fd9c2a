"""The nodes' families, and the layout of their columns and coefficients.

Column j is node j's first. The additional columns of multi-column nodes (blocks) follow those p. A node's coefficients
are indexed by slot: all columns, then its thresholds, then the covariate basis. In a row of coefficients, a block's
additional outputs follow its first.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy import sparse

from jaxpl.errors import InputError
from jaxpl.families import FAMILIES, Discrete, Family, Gaussian
from jaxpl.families.discrete import Levels
from jaxpl.families.family import Conventions
from jaxpl.parallel import concatenate_ranges, group_by_value


class NodeGroup(NamedTuple):
    """The nodes of one family and one level count, which are processed as a batch."""

    family: Family
    levels: int
    nodes: Int[np.ndarray, " nodes"]
    columns: Int[np.ndarray, "nodes columns"]

    @property
    def table(self) -> Float[np.ndarray, "columns levels"]:
        """Each level's value in each column."""
        columns = self.family.columns(self.levels)
        return np.arange(self.levels, dtype=float)[None] if columns is None else columns

    @property
    def discrete(self) -> Discrete:
        assert isinstance(self.family, Discrete)
        return self.family

    def expand(self, values: np.ndarray) -> np.ndarray:
        """Return the columns (nodes, columns, n) for `values` (nodes, n). NaN is preserved."""
        if (table := self.family.columns(self.levels)) is None:
            return values[:, None]
        with_missing = np.pad(table.astype(float), ((0, 0), (0, 1)), constant_values=np.nan)
        return with_missing[:, np.nan_to_num(values, nan=-1).astype(int)].swapaxes(0, 1)

    def take(self, selection: np.ndarray | slice) -> "NodeGroup":
        return self._replace(nodes=self.nodes[selection], columns=self.columns[selection])

    def build_levels(self, offsets: np.ndarray) -> Levels:
        """Return these nodes' `Levels` in data units, from all nodes' `offsets` (p, max levels)."""
        node_count = len(self.nodes)
        scores = np.broadcast_to(self.table, (node_count, *self.table.shape))
        return Levels(scores, offsets[self.nodes, : self.levels], np.empty((node_count, 0, self.levels)))

    def iterate_chunks(self, cell_count: int, sample_count: int) -> Iterator["NodeGroup"]:
        """Yield subgroups whose level probabilities have about `cell_count` entries."""
        step = max(cell_count // (max(self.levels, 1) * max(sample_count, 1)), 1)
        return (self.take(slice(start, start + step)) for start in range(0, len(self.nodes), step))


@dataclass(frozen=True, eq=False)
class Nodes:
    """Each node's family and level count. The field names are part of the saved format."""

    family: Shaped[np.ndarray, " p"]  # names
    levels: Int[np.ndarray, " p"]  # 0 for a continuous node

    @classmethod
    def create_continuous(cls, p: int) -> Self:
        return cls(np.full(p, Gaussian.name, dtype=object), np.zeros(p, int))

    def take(self, selection: np.ndarray) -> Self:
        return type(self)(self.family[selection], self.levels[selection])

    @property
    def p(self) -> int:
        return len(self.family)

    @cached_property
    def discrete(self) -> Bool[np.ndarray, " p"]:
        return self.levels > 0

    @cached_property
    def node_groups(self) -> list[NodeGroup]:
        return [
            NodeGroup(*group, self.list_columns(group[2])[1].reshape(len(group[2]), -1))
            for group in self._members_by_family
        ]

    @cached_property
    def node_group_index(self) -> Int[np.ndarray, " p"]:
        """Each node's index in `node_groups`, which is sorted by level count."""
        indices = np.empty(self.p, int)
        for index, node_group in enumerate(self.node_groups):
            indices[node_group.nodes] = index
        return indices

    @property
    def discrete_node_groups(self) -> list[NodeGroup]:
        return [node_group for node_group in self.node_groups if node_group.levels]

    @property
    def conventions(self) -> Conventions:
        distinct = {node_group.family.conventions for node_group in self.node_groups}
        return distinct.pop() if len(distinct) == 1 else Conventions()

    @cached_property
    def widths(self) -> Int[np.ndarray, " p"]:
        """Each node's number of columns."""
        widths = np.ones(self.p, int)
        for family, levels, nodes in self._members_by_family:
            if (columns := family.columns(levels)) is not None:
                widths[nodes] = len(columns)
        return widths

    @cached_property
    def is_block(self) -> Bool[np.ndarray, " p"]:
        return self.widths > 1

    @cached_property
    def owner(self) -> Int[np.ndarray, " columns"]:
        """Each column's node."""
        return np.concatenate([np.arange(self.p), np.repeat(np.arange(self.p), self.widths - 1)])

    @property
    def columns(self) -> int:
        return len(self.owner)

    @property
    def has_blocks(self) -> bool:
        return self.columns > self.p

    @cached_property
    def outputs(self) -> int:
        """The largest number of linear predictors of any node."""
        return int(self.widths.max(initial=1))

    @cached_property
    def first_term(self) -> int:
        """The slot of the constant, which follows the thresholds."""
        counts = [len(node_group.discrete.thresholds(node_group.levels)) for node_group in self.discrete_node_groups]
        return self.columns + max(counts, default=0)

    def is_signed(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return whether each pair has a single parameter. Otherwise its weight is a norm."""
        return ~(self.is_block[source] | self.is_block[target])

    def list_columns(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for every column of `nodes`, the position of its node in `nodes`, and the column index."""
        positions = np.repeat(np.arange(len(nodes)), self.widths[nodes])
        return positions, self.get_column_index(nodes[positions], concatenate_ranges(self.widths[nodes]))

    def get_column_index(self, node: np.ndarray, output: np.ndarray) -> np.ndarray:
        return np.where(output == 0, node, self._second_column[node] + output - 1)

    def get_output_index(self, column: np.ndarray) -> np.ndarray:
        """Return each column's index among the columns of its node."""
        return np.where(column < self.p, 0, column + 1 - self._second_column[self.owner[column]])

    def expand(self, values: np.ndarray) -> np.ndarray:
        """Return the columns (columns, n) for `values` (p, n). NaN is preserved."""
        coded_groups = [
            node_group for node_group in self.node_groups if node_group.family.columns(node_group.levels) is not None
        ]
        columns = values[self.owner] if coded_groups else values
        for node_group in coded_groups:
            columns[node_group.columns] = node_group.expand(values[node_group.nodes])
        return columns

    def sum_by_node(self, rows: np.ndarray) -> np.ndarray:
        """Sum `rows` (columns, ...) over each node's columns."""
        if not self.has_blocks:
            return rows
        return sparse.csr_array((np.ones(self.columns), (self.owner, np.arange(self.columns)))) @ rows

    def split_rows_by_output(self, coefficients: sparse.csr_array) -> sparse.csr_array:
        """Return one design's coefficients with a row per output: (columns, slots)."""
        if not self.has_blocks:
            return coefficients
        entries = coefficients.tocoo()
        slots = coefficients.shape[1] // self.outputs
        output, slot = np.divmod(entries.col, slots)
        return sparse.csr_array(
            (entries.data, (self.get_column_index(entries.row, output), slot)), (self.columns, slots)
        )

    def list_links(self, coefficients: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, partner and value of every link, sorted by row. With blocks, every value is a norm."""
        rows = np.repeat(np.arange(coefficients.shape[0]), np.diff(coefficients.indptr))
        slots = (
            coefficients.indices % (coefficients.shape[1] // self.outputs) if self.has_blocks else coefficients.indices
        )
        on_column = slots < self.columns
        rows = rows[on_column]
        slots = slots[on_column].astype(np.int64)
        values = coefficients.data[on_column]
        if not self.has_blocks:
            return rows, slots, values
        keys, inverse = np.unique(rows * self.p + self.owner[slots], return_inverse=True)
        return *np.divmod(keys, self.p), np.sqrt(np.bincount(inverse, values.astype(float) ** 2, len(keys)))

    def reduce_to_nodes(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """Reduce a (columns, columns) matrix to (p, p). A pair with a block gets the norm of its entries."""
        if not self.has_blocks:
            return matrix
        entries = matrix.tocoo()
        endpoints = self.owner[entries.row], self.owner[entries.col]
        in_block = self.is_block[endpoints[0]] | self.is_block[endpoints[1]]
        summed = sparse.csr_array((np.where(in_block, entries.data**2, entries.data), endpoints), (self.p, self.p))
        in_block = np.repeat(self.is_block, np.diff(summed.indptr)) | self.is_block[summed.indices]
        summed.data[in_block] **= 0.5
        return summed

    @cached_property
    def _second_column(self) -> np.ndarray:
        return self.p + np.cumsum(self.widths - 1) - (self.widths - 1)

    @cached_property
    def _members_by_family(self) -> list[tuple[Family, int, np.ndarray]]:
        groups: list[tuple[Family, int, np.ndarray]] = []
        for levels, nodes in group_by_value(self.levels):
            for name in sorted(set(self.family[nodes])) if levels else [Gaussian.name]:
                if name not in FAMILIES:
                    raise InputError(f"the family {name!r} is not known: register it first")
                groups.append((FAMILIES[name], levels, nodes[self.family[nodes] == name] if levels else nodes))
        return groups
