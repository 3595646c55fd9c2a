"""Selection of each feature's family: the declared one, or the one that its type and values imply."""

from collections.abc import Mapping

import numpy as np

from jaxpl.data.array_types import FeatureMask, Names
from jaxpl.data.chunk_source import read_feature, sum_chunks
from jaxpl.data.depth import COUNT_TRANSFORMS
from jaxpl.data.kernels import Kernel
from jaxpl.data.messages import format_column_option
from jaxpl.data.missing_codes import reject_codes_among_binary, reject_missing_codes
from jaxpl.data.raw_counts import reject_raw_counts
from jaxpl.data.raw_layer import RawLayer, select_extents
from jaxpl.data.screening import count_extreme_values
from jaxpl.data.value_counts import list_distinct_values
from jaxpl.errors import InputError, format_names
from jaxpl.families import FAMILIES, Categorical, Gaussian, Ising, Ordinal
from jaxpl.families.discrete import MAX_LEVELS
from jaxpl.options import Options, get_named_option

AUTO = "auto"
ORDER_ADVICE = (
    "make it an ordered pandas category, or pass --ordered-levels LOW,...,HIGH (read_table's ordered_levels=)"
)
FIRST_PROBE_SAMPLES = 8  # enough to show that most continuous features have more than two values


def list_declared_families(layer_name: str, names: Names, options: Options) -> Names:
    """Return the `family` option of each column: a family's name, or `AUTO`."""
    declared = np.full(len(names), get_named_option(options.family, layer_name) or AUTO, dtype=object)
    if isinstance(options.family, Mapping):
        by_column = {str(key): value for key, value in options.family.items()}
        declared[:] = [by_column.get(name, default) for name, default in zip(names, declared, strict=True)]
    return declared


def select_families(raw: RawLayer, declared: Names, transform: str | None) -> tuple[Names, FeatureMask]:
    """Return each feature's family, and a mask of the binary features that have a single case.

    Raises InputError for missing-value codes, and for raw counts if `transform` is None.
    """
    families = _resolve_from_types(raw, declared)
    is_numeric = np.ones(len(families), bool)
    is_numeric[list(raw.columns.levels)] = False
    is_inferred = families == AUTO
    if transform is None:
        is_measured = is_inferred | (families == Gaussian.name)
        measured = slice(None) if is_measured.all() else is_measured
        reject_raw_counts(raw.name, raw.pilot[measured], select_extents(raw.extents, measured))
    if transform in COUNT_TRANSFORMS:  # a rare count with two values still contributes to its sample's total
        is_inferred &= ~is_numeric
    is_binary, is_single_case = _flag_binary_features(raw, is_inferred | (families == Ising.name))
    families[families == AUTO] = Gaussian.name
    families[is_binary] = Ising.name
    names = raw.columns.names
    reject_codes_among_binary(raw.source, names, raw.extents, is_inferred & ~is_binary, families == Ising.name)
    if transform not in COUNT_TRANSFORMS:
        reject_missing_codes(raw.source, names, raw.extents, (is_inferred | (families == Ordinal.name)) & is_numeric)
    return families, is_single_case


def _resolve_from_types(raw: RawLayer, declared: Names) -> Names:
    """Return `declared`, with the family that text or a category of more than two levels implies in place of `AUTO`."""
    columns = raw.columns
    families = declared.copy()
    is_declared_multilevel = ~np.isin(declared, (AUTO, Gaussian.name, Ising.name))
    for column in sorted({*np.flatnonzero(is_declared_multilevel).tolist(), *columns.ordered, *columns.unordered}):
        level_count = len(list_distinct_values(read_feature(raw.source, column)))
        name = columns.names[column]
        labels = columns.levels.get(column, [])
        if declared[column] != AUTO:
            families[column] = FAMILIES[declared[column]].resolve_for_levels(level_count).name
        elif level_count > 2:
            families[column] = Ordinal.name if column in columns.ordered else Categorical.name
        if labels and level_count > 2 and column in columns.unordered and families[column] != Categorical.name:
            advice = (
                f"pass {format_column_option('family', name, 'categorical')}. If its levels have an order, "
                f"{ORDER_ADVICE}. If one means 'missing', leave those cells empty (NaN) or list it in --missing-values"
                if level_count <= MAX_LEVELS
                else "it is probably an id, so leave it out (--exclude)"
            )
            raise InputError(
                f"column {name!r} holds text with {level_count:,} levels ({format_names(labels)}), which has no order, "
                f"so it cannot be {declared[column]!r}: {advice}"
            )
        if families[column] == Ordinal.name and len(labels) > MAX_LEVELS:
            raise InputError(
                f"column {name!r} has {len(labels):,} ordered levels, and an ordinal node takes at most "
                f"{MAX_LEVELS}: merge levels, or pass {format_column_option('family', name, 'gaussian')}"
            )
    return families


def _flag_binary_features(raw: RawLayer, is_candidate: FeatureMask) -> tuple[FeatureMask, FeatureMask]:
    """Flag the candidates that have two values, and those of them in which one value occurs only once."""
    low, high, observed = raw.extents
    is_binary = is_candidate & (low < high)
    is_single_case = np.zeros(len(low), bool)
    if not is_binary.any():
        return is_binary, is_single_case
    is_subsample = raw.pilot.shape[1] < raw.source.shape[1]
    for probe in [raw.pilot[:, :FIRST_PROBE_SAMPLES], *[raw.pilot] * is_subsample]:  # these can save the full pass
        values = probe[is_binary]
        is_binary[is_binary] = ~((values > low[is_binary, None]) & (values < high[is_binary, None])).any(axis=1)
    if is_binary.any():
        counts = sum_chunks(raw.source[is_binary], Kernel(count_extreme_values, (low[is_binary], high[is_binary])))
        has_two_values = counts.sum(axis=0) == observed[is_binary]
        is_single_case[is_binary] = has_two_values & (counts.min(axis=0) < 2)
        is_binary[is_binary] = has_two_values
    return is_binary, is_single_case
