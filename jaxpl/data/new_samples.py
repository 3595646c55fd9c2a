"""Encoding of new samples with the coding and the transforms of a fit."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxpl.data.alignment import SINGLE_LAYER, SampleAlignment
from jaxpl.data.array_types import SampleFloats, Terms, Values
from jaxpl.data.containers import ConvertedColumn, convert_to_frame, convert_to_table, factorise_column, is_ordered
from jaxpl.data.covariates import encode_covariates
from jaxpl.data.depth import COUNT_TRANSFORMS
from jaxpl.data.features import OK, Features
from jaxpl.data.footprint import require_memory_for_tables
from jaxpl.data.level_codes import format_level
from jaxpl.data.ranks import score_against_reference
from jaxpl.data.single_cell import wrap_matrices
from jaxpl.data.text_levels import find_equivalent_level
from jaxpl.data.transforms import transform_new_samples
from jaxpl.errors import InputError, format_names

_DESCRIPTION = "the new samples"


def encode_samples(
    data: object, covariates: object, features: Features, reference: Values, layer: object = None
) -> tuple[Values, Terms, pd.Index]:
    """Return the nodes' values, the terms and the sample ids.

    `reference` holds the sorted training values of the ranked features, and `layer` is the fit's option.
    """
    data = wrap_matrices(data, layer, strict=False)
    require_memory_for_tables(data, None)
    alignment = SampleAlignment.from_data(data)
    if covariates is None:
        covariates = [covariate.name for covariate in features.covariates if alignment.has_column(covariate.name)]
    covariate_table = alignment.resolve_option(covariates, "covariates")
    assert covariate_table is not None
    expected = [fitted.name for fitted in features.layers]
    keys = expected if isinstance(data, Mapping) else [SINGLE_LAYER]
    if len(keys) != len(expected) or not set(alignment.select_feature_tables()) <= set(keys) <= set(alignment.tables):
        raise InputError(
            f"the fit has the layers {format_names(expected)}: pass the new samples as a mapping with those keys"
        )
    layer_values = {}
    depth_terms = {}
    for layer_index, key in enumerate(keys):
        frame = convert_to_frame(alignment.tables[key], _DESCRIPTION)
        layer_values[key], depth_terms[key] = _encode_layer(frame, features, layer_index)
    values = alignment.join_layers(layer_values)[features.usable]
    is_ranked = features.ranked[features.usable]
    values[is_ranked] = score_against_reference(values[is_ranked], reference)
    terms = np.vstack(
        [alignment.join_depth_terms(depth_terms), encode_covariates(features.covariates, covariate_table)]
    )
    return values, terms, alignment.ids


def _encode_layer(frame: pd.DataFrame, features: Features, layer_index: int) -> tuple[Values, Terms]:
    """Return the values of all features of one layer, NaN for those that are not needed, and its depth terms."""
    layer = features.layers[layer_index]
    is_member = features.layer == layer_index
    names = pd.Index(features.names[is_member], dtype=object)
    is_discrete = features.discrete[is_member]
    if not frame.columns.astype(str).isin(names).any() and list(map(str, frame)) == list(map(str, range(len(names)))):
        frame = frame.set_axis(names, axis=1)  # an array without column names
    column_names = frame.columns.astype(str)
    is_required = features.status[is_member] == OK
    if layer.transform in COUNT_TRANSFORMS:
        is_required |= True if layer.counted is None else layer.counted
    if len(absent := names[is_required & ~names.isin(column_names)]):
        raise InputError(f"{_DESCRIPTION} lack the columns {format_names(absent)}")
    continuous_names = set(names[~is_discrete])

    def convert_column(column: pd.Series, name: str) -> ConvertedColumn:
        codes, labels = factorise_column(column)
        # Format version 1 saved no levels, so the codes of an ordered category are used as they are.
        return codes, None if layer.lacks_orders and name in continuous_names and is_ordered(column) else labels

    values = np.full((len(names), len(frame)), np.nan)
    if is_required.any():
        table = convert_to_table(frame.loc[:, column_names.isin(names[is_required])], _DESCRIPTION, convert_column)
        rows = names.get_indexer(table.columns.names)
        values[rows] = table.values
        for column, (row, name) in enumerate(zip(rows.tolist(), table.columns.names, strict=True)):
            if (levels := layer.levels.get(name)) or column in table.columns.levels:
                values[row] = _recode_column(values[row], table.columns.levels.get(column), levels, name)
    return values, transform_new_samples(layer, values, features.names[is_member], is_discrete)


def _recode_column(values: SampleFloats, labels: list[str] | None, levels: list[str] | None, name: str) -> SampleFloats:
    """Convert numbers, or indices into `labels`, to indices into the fit's `levels`, or to numbers if it has none."""
    is_observed = ~np.isnan(values)
    distinct, inverse = np.unique(values[is_observed], return_inverse=True)
    texts = [format_level(value, labels) for value in distinct]
    if levels is None:
        codes = pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce").to_numpy(dtype=float)
    else:
        codes = np.array([find_equivalent_level(text, levels) for text in texts], dtype=float)
    if unknown := [text for text, code in zip(texts, codes, strict=True) if text and not np.isfinite(code)]:
        expected = "numbers" if levels is None else f"the states {format_names(levels)}"
        raise InputError(f"column {name!r} has the value {unknown[0]!r}, but the fit saw {expected}")
    recoded = np.full(len(values), np.nan)
    recoded[is_observed] = codes[inverse]
    return recoded
