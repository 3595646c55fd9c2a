"""The associations and the weights of any pairs, whatever the families of their ends."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxpl.stats.pairs.blocks import BlockStatistics
from jaxpl.stats.pairs.ends import map_pair_chunks
from jaxpl.stats.pairs.estimates import Association, Weight
from jaxpl.stats.pairs.regressions import Regressions
from jaxpl.stats.pairs.scalar import PairStatistics


def compute_associations(fit: Regressions, source: np.ndarray, target: np.ndarray) -> Association:
    outputs = _evaluate_pairs(fit, source, target, lambda pairs: pairs.compute_association(), len(Association._fields))
    return Association(*outputs)


def estimate_weights(fit: Regressions, source: np.ndarray, target: np.ndarray) -> Weight:
    return Weight(*_evaluate_pairs(fit, source, target, lambda pairs: pairs.estimate_weight(), len(Weight._fields)))


def _evaluate_pairs(
    fit: Regressions,
    source: np.ndarray,
    target: np.ndarray,
    work: Callable[[PairStatistics], Sequence[np.ndarray]],
    output_count: int,
) -> np.ndarray:
    design = fit.design

    def evaluate_chunk(first: np.ndarray, second: np.ndarray) -> Sequence[np.ndarray]:
        statistics_class = PairStatistics if design.nodes.is_signed(first[0], second[0]) else BlockStatistics
        return work(statistics_class(fit, first, second))

    if design.is_linear and len(source):  # one pass over the samples serves all pairs
        return np.array(np.broadcast_arrays(*evaluate_chunk(source, target)))
    return map_pair_chunks(evaluate_chunk, design.nodes, (source, target), len(design.weights), output_count)
