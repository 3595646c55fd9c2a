"""User-supplied columns about the features, such as gene symbols."""

from dataclasses import dataclass, fields

import pandas as pd

from jaxpl.data.features import Features
from jaxpl.errors import InputError, format_names
from jaxpl.graph.centrality import CENTRALITIES
from jaxpl.graph.columns import LABEL, locate_edge_ends
from jaxpl.graph.matching import ByFeature, match_by_name

COORDINATE_COLUMNS = ("x", "y")  # of the positions in GraphML
MAX_EXACT_INTEGER = 2**53  # in float64


@dataclass(frozen=True, kw_only=True)
class AnnotatedFeatures(Features):
    annotations: pd.DataFrame  # a row per input feature
    annotation_notes: list[str]


def annotate_features(
    features: Features, nodes: pd.DataFrame, table: ByFeature, label: str | None
) -> AnnotatedFeatures:
    """Return `features` with the columns of `table`, which replace existing annotations of the same names."""
    existing = get_annotations(features)
    added, is_matched = match_by_name(table, nodes, "the annotations", label or LABEL)
    added = pd.DataFrame({name: _normalise_dtype(column) for name, column in added.items()})
    if label is not None and label not in added and label not in existing:
        raise InputError(f"label={label!r} is not among the annotations' columns: {format_names(added.columns, 20)}")
    notes = [f"Annotated {is_matched.sum():,} of {len(nodes):,} features."]
    if not is_matched.all():
        notes[0] += f" The annotations have no row for {format_names(nodes['name'][~is_matched])}."
    reserved = {*nodes.columns, *COORDINATE_COLUMNS, *CENTRALITIES} - {*existing.columns}
    if label not in (None, LABEL):
        reserved.add(LABEL)
    new_names = {name: f"{name}_annotation" for name in added if name in reserved}
    notes += [f"The annotation {old!r} is called {new!r}: its name is taken." for old, new in new_names.items()]
    columns = dict(existing.items()) | dict(added.rename(columns=new_names).items())
    if (labels := added.get(label or LABEL, existing.get(label))) is not None:
        columns[LABEL] = labels.astype(object).map(str).where(labels.notna(), nodes["name"])
    base_fields = {field.name: getattr(features, field.name) for field in fields(Features)}
    return AnnotatedFeatures(**base_fields, annotations=pd.DataFrame(columns), annotation_notes=notes)


def get_annotations(features: Features) -> pd.DataFrame:
    return features.annotations if isinstance(features, AnnotatedFeatures) else pd.DataFrame()


def get_annotation_notes(features: Features) -> list[str]:
    """Return how many features the latest annotations matched, and which columns were renamed."""
    return features.annotation_notes if isinstance(features, AnnotatedFeatures) else []


def add_end_labels(pairs: pd.DataFrame, nodes: pd.DataFrame) -> pd.DataFrame:
    """Return `pairs` with `source_label` and `target_label`, if `nodes` has labels."""
    if LABEL not in nodes:
        return pairs
    source, target = locate_edge_ends(pairs, nodes)
    return pairs.assign(source_label=nodes[LABEL].array.take(source), target_label=nodes[LABEL].array.take(target))


def _normalise_dtype(column: pd.Series) -> pd.Series:
    """Return integers, floats, booleans or text, which every output format supports. Blank text becomes missing."""
    column = column.astype(object).where(column.notna() & column.astype(str).str.strip().ne("")).infer_objects()
    if column.dtype.kind in "bi":
        return column
    if column.dtype.kind == "f":
        values = column.dropna()
        return column.astype("Int64") if ((values % 1 == 0) & (values.abs() < MAX_EXACT_INTEGER)).all() else column
    return column.astype(object).map(str, na_action="ignore").where(column.notna())
