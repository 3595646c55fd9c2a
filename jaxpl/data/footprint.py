"""Estimates of the host memory of a fit, so that one that is too large is rejected before it allocates any.

The sizes are bytes per cell of the table, slightly below the measured peaks of whole fits.
"""

from collections.abc import Mapping

import numpy as np

from jaxpl import memory
from jaxpl.data.alignment import SINGLE_LAYER
from jaxpl.data.array_types import FeatureMask
from jaxpl.data.matrix import Matrix
from jaxpl.data.single_cell import wrap_matrices
from jaxpl.families.nodes import Nodes
from jaxpl.options import get_named_option

VALUE_BYTES = 8  # the dataset's copy
FIT_BYTES = 16  # the standardised values, their copy for the solver, and the default rule's temporary arrays
DISCRETE_FIT_BYTES = 32
IMPUTED_FIT_BYTES = 80  # masks, row weights and two imputations
RANK_BYTES = 8
TERM_BYTES = 36  # a covariate term, its basis and the decomposition between them
SAMPLE_ID_BYTES = 64  # per sample


def require_memory_for_tables(
    data: object, top_variance: int | Mapping[str, int] | None, obstacle: str | None = None
) -> None:
    """Check by shapes alone, before any table is densified or copied. `obstacle` is the reason against streaming."""
    data = wrap_matrices(data)
    byte_count = 0
    shapes = []
    for name, table in data.items() if isinstance(data, Mapping) else [(SINGLE_LAYER, data)]:
        if len(shape := getattr(table, "shape", ())) != 2:
            continue
        sample_count, feature_count = map(int, shape)
        dense_bytes = table.dtype.itemsize if isinstance(table, Matrix) else 0
        kept_count = min(get_named_option(top_variance, str(name)) or feature_count, feature_count)
        sample_bytes = feature_count * (dense_bytes + VALUE_BYTES) + kept_count * FIT_BYTES + SAMPLE_ID_BYTES
        byte_count += sample_count * sample_bytes
        shapes.append(f"{sample_count:,} x {feature_count:,}{' (made dense)' if dense_bytes else ''}")
    advice = "pass fewer samples or features" + (f". It cannot be streamed, since {obstacle}" if obstacle else "")
    _require_bytes(byte_count, f"a table of {' and '.join(shapes)}", advice)


def require_memory_for_fit(sample_count: int, nodes: Nodes, is_ranked: FeatureMask, is_complete: bool) -> None:
    """Check the rest of a fit, once the family of each node is known."""
    cell_bytes = IMPUTED_FIT_BYTES if not is_complete else DISCRETE_FIT_BYTES if nodes.discrete.any() else FIT_BYTES
    byte_count = sample_count * nodes.columns * (cell_bytes + RANK_BYTES * bool(is_ranked.any()))
    purpose = f"a fit of {sample_count:,} x {nodes.p:,}{'' if is_complete else ' with missing values'}"
    _require_bytes(byte_count, purpose, "pass fewer samples, or keep fewer features with `top_variance`")


def require_memory_for_correlations(
    feature_count: int, regulator_count: int | None, dtype: np.dtype, limit: float | None = None
) -> None:
    """Check the correlation matrix of a streamed table. `limit` is the option `memory`."""
    advice = "keep fewer features with `top_variance` or `mask_var`, or name fewer predictors as `regulators`"
    available_bytes = min(memory.get_available_memory(), limit or np.inf)
    byte_count = feature_count * (regulator_count or feature_count) * dtype.itemsize
    memory.require_memory(byte_count, f"the correlation matrix of {feature_count:,} features", advice, available_bytes)


def require_memory_for_terms(term_count: int, sample_count: int, advice: str) -> None:
    _require_bytes(term_count * sample_count * TERM_BYTES, "adjusting for the covariates", advice)


def _require_bytes(byte_count: float, purpose: str, advice: str) -> None:
    if byte_count > memory.MIN_CHECKED_BYTES:
        memory.require_memory(byte_count, purpose, advice)
