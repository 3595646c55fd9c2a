"""Kernel signatures: nodes with similar numbers of levels are padded to one, so that they share an executable."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxpl.design.design import Design
from jaxpl.families import Discrete, Family
from jaxpl.families.discrete import Levels
from jaxpl.families.nodes import NodeGroup, Nodes
from jaxpl.runtime.arrays import AnyArray

MAX_GENERAL_STEP_COST = 5e7  # multiplications; compiling another executable takes as long as a thousand such steps


class KernelSignature(NamedTuple):
    family: Family
    outputs: int = 1
    levels: int = 0  # 0 if the family does without a table of them
    thresholds: int = 0


class SignatureNodes(NamedTuple):
    """The nodes of one signature. The last is always padding."""

    columns: Int[AnyArray, "members outputs"]
    member_index: Int[AnyArray, " P"]  # each column's member; the last for other rows
    levels: AnyArray  # `Levels` with leading axes of designs and members, or None


def group_by_signature(nodes: Nodes, coupling: str, cells: int) -> dict[KernelSignature, list[NodeGroup]]:
    """Return the node groups of each signature. For data of few `cells`, all discrete nodes share one."""
    signatures: dict[KernelSignature, list[NodeGroup]] = {}
    max_levels = {
        node_group.family: node_group.levels for node_group in nodes.node_groups
    }  # kinds come by rising levels
    for node_group in nodes.node_groups:
        family = node_group.family.with_coupling(coupling)
        assert family is not None
        signatures.setdefault(_choose_signature(nodes, node_group, family, max_levels[node_group.family]), []).append(
            node_group
        )
    discrete = [signature for signature in signatures if signature.family.is_discrete]
    if len(discrete) > 1:
        _, outputs, levels, thresholds = zip(*discrete, strict=True)
        general = KernelSignature(Discrete(), max(outputs), max(*levels, 2), max(thresholds))
        if cells * nodes.discrete.sum() * general.outputs <= MAX_GENERAL_STEP_COST:
            signatures[general] = [node_group for signature in discrete for node_group in signatures.pop(signature)]
    return signatures


def _choose_signature(nodes: Nodes, node_group: NodeGroup, family: Family, max_levels: int) -> KernelSignature:
    if not node_group.levels or not node_group.discrete.needs_levels:
        return KernelSignature(family)
    thresholds = (nodes.first_term - nodes.columns) * bool(len(node_group.discrete.thresholds(node_group.levels)))
    needed = min(node_group.columns.shape[1], node_group.levels - 1)
    outputs = min(2 ** (needed - 1).bit_length(), nodes.outputs, max_levels - 1)
    return KernelSignature(family, outputs, outputs + 1 if needed == node_group.levels - 1 else max_levels, thresholds)


def build_signature_nodes(
    signature: KernelSignature, node_groups: list[NodeGroup], designs: Sequence[Design], count: int, size: int
) -> SignatureNodes:
    """Return the nodes of `node_groups`, padded to `count`, for data of `size` rows."""
    columns, member_index, first = np.full((count, signature.outputs), size - 1), np.full(size, count - 1), 0
    shape = len(designs), count
    levels = Levels(
        *(np.zeros((*shape, *rows, signature.levels)) for rows in ((signature.outputs,), (), (signature.thresholds,)))
    )
    for node_group in node_groups:
        rows, outputs = (
            slice(first, first := first + len(node_group.nodes)),
            min(signature.outputs, node_group.columns.shape[1]),
        )
        columns[rows, :outputs], member_index[node_group.columns] = (
            node_group.columns[:, :outputs],
            np.arange(count)[rows, None],
        )
        for design_index, design in enumerate(designs if signature.levels else ()):
            scores, offsets, contrasts = design.build_levels(node_group)
            levels.scores[design_index, rows, :outputs, : node_group.levels] = scores[:, :outputs]
            levels.offsets[design_index, rows] = np.pad(
                offsets, ((0, 0), (0, signature.levels - node_group.levels)), constant_values=-np.inf
            )
            levels.contrasts[design_index, rows, : contrasts.shape[1], : node_group.levels] = contrasts
    return SignatureNodes(columns, member_index, levels if signature.levels else None)
