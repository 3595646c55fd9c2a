"""A round's inputs in standard shapes, so that on a CPU one cached executable serves many tables."""

import numpy as np

from jaxpl.solver.batch import Batch
from jaxpl.solver.nodewise.node_round import NodeInputs
from jaxpl.solver.scan import build_bucketed_targets, build_tiled_targets
from jaxpl.solver.shapes import choose_capacity


def pad_sample_inputs(batch: Batch, inputs: NodeInputs) -> list[NodeInputs]:
    """Return the inputs of each design, with its data padded by many features that the scan skips."""
    size = choose_capacity(batch.size, batch.rows)
    inputs = inputs._replace(
        targets=batch.device_context.place(build_tiled_targets(np.asarray(inputs.targets.weight), size))
    )
    return [inputs._replace(data=data) for data in batch.pad_designs(inputs.data._replace(correlation=None), size)]


def pad_correlation_inputs(batch: Batch, inputs: NodeInputs) -> list[NodeInputs]:
    """Return the inputs of each design, with its correlation matrix padded to a standard size."""
    size, weight = batch.standard_correlations[0].spread.shape[1], np.asarray(inputs.targets.weight)
    targets = batch.device_context.place(
        build_bucketed_targets(np.full(size, weight[0]), size)[0]._replace(weight=np.resize(weight, size))
    )
    return [inputs._replace(data=data, targets=targets) for data in batch.standard_correlations]
