"""Counts that one compared group lacks. A count transform would turn their zeros into a function of depth."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxpl.data.alignment import SampleAlignment
from jaxpl.data.array_types import FeatureMask, SampleIntegers
from jaxpl.data.chunk_source import sum_chunks
from jaxpl.data.kernels import Kernel
from jaxpl.data.layers import FittedLayer
from jaxpl.data.stream import choose_spaced_indices
from jaxpl.runtime.arrays import AnyArray

MIN_POSITIVE_SAMPLES = 2  # counts that only one sample has are duplicates of each other
PROBE_SAMPLES = 256


def find_absent_counts(
    layers: Sequence[FittedLayer], alignment: SampleAlignment, by: pd.Categorical
) -> dict[str, FeatureMask]:
    """Return, per label of `by`, a mask of the count features with under `MIN_POSITIVE_SAMPLES` positive samples."""
    masks = []
    for layer in layers:
        ids = alignment.rows[layer.raw.name].ids
        codes = by.codes if ids.equals(alignment.ids) else by.codes[alignment.ids.get_indexer(ids)]
        masks.append(_flag_absent_counts(layer, codes.astype(np.int32), len(by.categories)))
    return dict(zip(by.categories, np.hstack(masks), strict=True))


def _flag_absent_counts(layer: FittedLayer, codes: SampleIntegers, group_count: int) -> Bool[np.ndarray, "groups p"]:
    is_absent = np.zeros((group_count, layer.nodes.p), bool)
    if layer.layer.counted is None:
        return is_absent
    source = layer.raw.source
    groups = np.arange(group_count, dtype=np.int32)
    samples = choose_spaced_indices(len(codes), PROBE_SAMPLES)
    probe_counts = _count_positive_by_group(source[:, samples].read_all(), groups, codes[samples])
    is_rare = layer.layer.counted & (probe_counts < MIN_POSITIVE_SAMPLES).any(axis=0)
    if is_rare.any():
        counts = sum_chunks(source[is_rare], Kernel(_count_positive_by_group, (groups,), (codes,)))
        is_absent[:, is_rare] = counts < MIN_POSITIVE_SAMPLES
    return is_absent


def _count_positive_by_group(values: AnyArray, groups: AnyArray, codes: AnyArray) -> AnyArray:
    return (groups[:, None] == codes).astype(values.dtype) @ (values > 0).astype(values.dtype).T
