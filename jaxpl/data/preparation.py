"""The steps from a user's input and options to a `Dataset`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxpl.data.alignment import SINGLE_LAYER, SampleAlignment
from jaxpl.data.collinearity import find_linear_combinations
from jaxpl.data.containers import convert_to_table
from jaxpl.data.covariance import Covariance
from jaxpl.data.covariate_fit import recode_misfit_slopes
from jaxpl.data.covariates import CovariateKinds, describe_covariates, encode_covariates, fit_covariates
from jaxpl.data.dataset import MIN_SAMPLES, Dataset, require_enough_samples
from jaxpl.data.duplicates import describe_duplicates, find_duplicates
from jaxpl.data.features import OK, Features, Layer
from jaxpl.data.footprint import require_memory_for_fit, require_memory_for_terms
from jaxpl.data.group_presence import find_absent_counts
from jaxpl.data.layers import FittedLayer, join_layers, preprocess_layers
from jaxpl.data.matrix import Matrix
from jaxpl.data.regulators import assign_regulators
from jaxpl.data.sample_labels import convert_labels_to_text, encode_labels
from jaxpl.data.screening import BELOW_TOP_VARIANCE, CONSTANT, LINEAR_COMBINATION, screen_features
from jaxpl.data.single_cell import wrap_matrices
from jaxpl.data.streamed_layers import require_memory_to_start
from jaxpl.data.transforms import describe_transform
from jaxpl.errors import InputError, format_names
from jaxpl.families import Gaussian
from jaxpl.options import Options, get_named_option
from jaxpl.parallel import has_missing_values

MAX_LISTED_COMBINATIONS = 10


def prepare_dataset(data: object, options: Options, by: object = None) -> Dataset:
    """Validate, code, join and screen `data`. `by` is one more label per sample, in any form that `groups` takes."""
    data = wrap_matrices(data, options.layer, options.mask_var)
    if isinstance(data, Covariance):
        return _prepare_covariance(data, options, by)
    require_memory_to_start(data, options)
    alignment = SampleAlignment.from_data(data)
    covariates = alignment.resolve_option(options.covariates, "covariates")
    if covariates is None:
        covariates = pd.DataFrame(index=alignment.ids)
    dataset = _build_dataset(alignment, options, by, is_layered=isinstance(data, Mapping))
    dataset = _keep_top_variance(dataset, options.top_variance)
    if options.missing == "drop" or not dataset.is_complete:
        dataset, covariates = _drop_unusable_samples(dataset, covariates, options.missing)
    dataset = _exclude_linear_combinations(dataset)
    if options.covariates is not None or options.covariate_kinds is not None:
        dataset = _add_covariates(dataset, covariates, options.covariate_kinds)
    if dataset.is_streamed:  # its duplicates are found later, in its correlations
        return dataset
    is_complete = dataset.is_complete or not has_missing_values(dataset.values)
    require_memory_for_fit(dataset.n, dataset.nodes, dataset.ranked, is_complete)
    notes = describe_duplicates(find_duplicates(dataset.values), dataset.names, dataset.nodes.discrete)
    return replace(dataset, notes=dataset.notes + notes)


def _build_dataset(alignment: SampleAlignment, options: Options, by: object, is_layered: bool) -> Dataset:
    """Return the joined layers without the features that fail the screening."""
    allow_missing = options.missing == "drop"
    groups = encode_labels(alignment.resolve_option(options.groups, "groups"), "groups", allow_missing)
    strata = encode_labels(alignment.resolve_option(options.strata, "strata"), "strata", allow_missing)
    by_labels = convert_labels_to_text(alignment.resolve_option(by, "by"), "by", allow_missing)
    tables = alignment.select_feature_tables()
    layers = preprocess_layers(tables, alignment, options, is_layered)
    _require_enough_features(sum(layer.nodes.p for layer in layers))
    absent_counts = None if by_labels is None else find_absent_counts(layers, alignment, by_labels)
    values, terms, extents, status = join_layers(layers, alignment)
    features = _list_features(layers, extents.observed, is_layered)
    features, regulator_notes = assign_regulators(features, options.regulators)
    notes = [
        *(note for table in tables.values() for note in _get_reader_notes(table)),
        *alignment.notes,
        *(note for layer in layers for note in layer.notes),
        *regulator_notes,
        *(note for layer in features.layers for note in describe_transform(layer)),
        *alignment.describe_coverage(list(tables)),
    ]
    ids = alignment.ids
    is_complete = bool((extents.observed == len(ids)).all())
    dataset = Dataset(
        features, values, terms, ids, len(ids), notes, groups, strata, is_complete, by_labels, absent_counts
    )
    return dataset.exclude_nodes(status)


def _list_features(layers: list[FittedLayer], observed_counts: np.ndarray, is_layered: bool) -> Features:
    return Features(
        names=np.concatenate([layer.raw.columns.names for layer in layers]),
        layer=np.repeat(np.arange(len(layers)), [layer.nodes.p for layer in layers]),
        family=np.concatenate([layer.nodes.family for layer in layers]),
        levels=np.concatenate([layer.nodes.levels for layer in layers]),
        observed=observed_counts,
        status=np.full(len(observed_counts), OK, dtype=object),
        layers=[layer.layer for layer in layers],
        layered=is_layered,
        covariates=[],
    )


def _get_reader_notes(table: pd.DataFrame | Matrix) -> Sequence[str]:
    return table.notes if isinstance(table, Matrix) else table.attrs.get("notes", [])


def _require_enough_features(feature_count: int) -> None:
    if feature_count < 2:
        raise InputError(f"the data has {feature_count} feature (column), and a network needs at least 2")


def _keep_top_variance(dataset: Dataset, top_variance: int | Mapping[str, int] | None) -> Dataset:
    status = np.full(len(dataset.names), OK, dtype=object)
    for layer_index, layer in enumerate(dataset.features.layers):
        kept_count = get_named_option(top_variance, layer.name)
        is_member = dataset.features.layer[dataset.features.usable] == layer_index
        if not kept_count or kept_count >= is_member.sum():
            continue
        source = dataset.source[is_member]
        is_covariance = dataset.ids is None  # its pseudo-samples have the variance as their mean square
        variance = np.mean(source.read_all() ** 2, axis=1) if is_covariance else source.compute_variance()
        variance[dataset.nodes.is_block[is_member]] = np.inf  # the variance of categorical codes has no meaning
        status[np.flatnonzero(is_member)[np.argsort(-variance, kind="stable")[kept_count:]]] = BELOW_TOP_VARIANCE
    if dataset.regulators is not None:  # many of them have a low variance, and they were requested by name
        status[dataset.regulators] = OK
    return dataset.exclude_nodes(status)


def _exclude_linear_combinations(dataset: Dataset) -> Dataset:
    combinations = find_linear_combinations(dataset.source, dataset.features)
    if not combinations:
        return dataset
    names = dataset.names
    status = np.full(len(names), OK, dtype=object)
    status[list(combinations)] = LINEAR_COMBINATION
    listed = [f"{names[node]!r} (of {format_names(names[parts])})" for node, parts in combinations.items()]
    omitted_count = len(listed) - MAX_LISTED_COMBINATIONS
    remainder = f"; and {omitted_count:,} more" if omitted_count > 0 else ""
    note = (
        f"Set aside as a linear combination of other features, which would make false edges among those: "
        f"{'; '.join(listed[:MAX_LISTED_COMBINATIONS])}{remainder}. To keep such a feature, leave out its components."
    )
    return replace(dataset, notes=[*dataset.notes, note]).exclude_nodes(status)


def _drop_unusable_samples(dataset: Dataset, covariates: pd.DataFrame, missing: str) -> tuple[Dataset, pd.DataFrame]:
    """Drop the samples without values, or with `missing="drop"` those with any missing value or label."""
    is_missing = np.zeros((1, dataset.n), bool) if dataset.is_complete else np.isnan(dataset.values)
    if missing == "drop":
        is_kept = ~is_missing.any(axis=0) & covariates.notna().all(axis=1).to_numpy()
        for codes in (dataset.groups, dataset.strata, None if dataset.by is None else dataset.by.codes):
            is_kept &= True if codes is None else codes >= 0
        note = (
            f"Kept the {is_kept.sum():,} complete rows of {dataset.n:,}; {(~is_kept).sum():,} were dropped: "
            f"{format_names(covariates.index[~is_kept], 10)}."
        )
        require_enough_samples(is_kept.sum(), "with missing='drop', the complete part of the data")
    else:
        is_kept = ~is_missing.all(axis=0)
        note = f"Left out samples with no values at all: {format_names(covariates.index[~is_kept])}."
    if not is_kept.all():
        dataset = dataset.select_samples(np.flatnonzero(is_kept))
        features = replace(dataset.features, observed=np.minimum(dataset.features.observed, dataset.n))
        dataset = replace(dataset, features=features, notes=[*dataset.notes, note])
        if not dataset.is_streamed:  # the design of a stream finds its constant nodes without another pass
            dataset = dataset.exclude_nodes(screen_features(dataset.values, dataset.nodes.discrete))
    if missing != "drop" and (missing_count := is_missing[:, is_kept].sum()):
        share = missing_count / (len(is_missing) * dataset.n)
        note = f"{missing_count:,} cells ({share:.1%}) are missing, and are taken to be missing at random."
        dataset = replace(dataset, notes=[*dataset.notes, note])
    return dataset, covariates[is_kept]


def _add_covariates(dataset: Dataset, table: pd.DataFrame, kinds: CovariateKinds) -> Dataset:
    covariates = fit_covariates(table, kinds)
    if not covariates:
        return dataset
    widest = max(covariates, key=lambda covariate: covariate.term_count)
    advice = f"remove some, starting with {widest.name!r} ({widest.term_count:,} terms)"
    rank = widest.term_count  # a lower bound: the terms of a unique label per sample would take n x n memory
    if dataset.n - rank >= MIN_SAMPLES:
        require_memory_for_terms(sum(covariate.term_count for covariate in covariates), dataset.n, advice)
        covariates = recode_misfit_slopes(covariates, table, kinds, dataset.source, dataset.terms, dataset.groups)
        terms = np.vstack([dataset.terms, encode_covariates(covariates, table)])
        rank = int(np.linalg.matrix_rank(terms / np.abs(terms).max(axis=1, keepdims=True).clip(min=1e-300))) - 1
    if dataset.n - rank < MIN_SAMPLES:
        raise InputError(
            f"the covariates use {rank:,} degrees of freedom of the {dataset.n:,} samples, which leaves too few: "
            f"{advice}"
        )
    notes = describe_covariates(covariates, table, kinds, max(rank + 1 - len(dataset.terms), 0))
    if redundant_count := len(terms) - 1 - rank:
        notes.append(f"The covariates are collinear: {redundant_count} of their terms add nothing.")
    features = replace(dataset.features, covariates=covariates)
    return replace(dataset, features=features, terms=terms, notes=dataset.notes + notes)


def _prepare_covariance(covariance: Covariance, options: Options, by: object) -> Dataset:
    needs_samples = {
        "covariates": options.covariates is not None,
        "transform": options.transform not in (None, "none"),
        "family": options.family not in ("auto", "gaussian"),
        "groups": options.groups is not None,
        "strata": options.strata is not None,
        "outliers": options.outliers == "downweight",
        "by": by is not None,
    }
    for name in filter(needs_samples.__getitem__, needs_samples):
        raise InputError(f"the option {name} needs the samples, and a Covariance has none: pass the table itself")
    table = convert_to_table(covariance.matrix, "the Covariance")
    names = table.columns.names
    _require_enough_features(len(names))
    values = covariance.build_pseudo_samples(names, table.values)
    if text_columns := list(table.columns.levels):
        raise InputError(f"the Covariance has text in {format_names(names[text_columns])}: pass numbers only")
    features = Features(
        names=names,
        layer=np.zeros(len(names), int),
        family=np.full(len(names), Gaussian.name, dtype=object),
        levels=np.zeros(len(names), int),
        observed=np.full(len(names), covariance.n),
        status=np.full(len(names), OK, dtype=object),
        layers=[Layer(SINGLE_LAYER)],
        layered=False,
        covariates=[],
    )
    features, notes = assign_regulators(features, options.regulators)
    dataset = Dataset(features, values, np.empty((0, values.shape[1])), None, int(covariance.n), notes)
    dataset = dataset.exclude_nodes(np.where(np.diagonal(table.values) > 0, OK, CONSTANT).astype(object))
    return _keep_top_variance(dataset, options.top_variance)
