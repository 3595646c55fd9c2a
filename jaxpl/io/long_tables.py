"""Rejects long-format tables, which have one row per sample and feature, with the command that widens them."""

import numpy as np

from jaxpl.errors import InputError
from jaxpl.io.conventions import is_annotation_header, is_feature_header, is_id_header, is_sample_header
from jaxpl.io.layout import Layout

_MAX_LONG_TABLE_COLUMNS = 200  # enough for a fully annotated list of mutations


def reject_long_table(layout: Layout) -> None:
    """Raise InputError if the table has a column of repeated sample ids and a column of feature names."""
    table = layout.table
    options = layout.options
    names = table.column_names
    if table.is_array or len(names) > _MAX_LONG_TABLE_COLUMNS:
        return
    if not layout.features_in_rows and layout.labels and len(set(layout.labels)) == len(layout.labels):
        return

    def has_repeats(column: int) -> bool:
        return 1 < len(set(table.get_column(column))) < table.row_count

    id_columns = [
        column
        for column, name in enumerate(names)
        if is_id_header(name) and not is_feature_header(name) and name not in options.families
    ]
    sample_column = max(
        filter(has_repeats, id_columns), key=lambda column: is_sample_header(names[column]), default=None
    )
    if sample_column is None:
        return
    data_columns = [
        column
        for column in np.flatnonzero(options.select_columns(names)).tolist()
        if names[column] not in options.trait_columns and column not in (*id_columns, *layout.ignored_columns)
    ]
    text_columns = [column for column in data_columns if table.is_text[:, column].mean() > 0.5]
    value_columns = [
        column
        for column in data_columns
        if column not in text_columns
        and not np.isnan(table.numbers[:, column]).all()
        and not is_annotation_header(names[column])
    ]
    has_few_values = len(value_columns) <= max(2, len(text_columns))
    feature_columns = [column for column in text_columns if has_few_values and is_feature_header(names[column])]
    if not feature_columns and len(value_columns) == 1 and len(text_columns) <= 2:
        feature_columns = list(filter(has_repeats, text_columns))
    if not feature_columns or len(set(table.get_column(sample_column))) < 3:
        return
    sample_header = names[sample_column]
    feature_header = names[feature_columns[0]]
    if value_columns and len(text_columns) <= 2:
        value_header = names[value_columns[-1]]
        command = f"table.pivot_table(index={sample_header!r}, columns={feature_header!r}, values={value_header!r})"
    else:
        command = f"pd.crosstab(table[{sample_header!r}], table[{feature_header!r}]).clip(upper=1)"
    raise InputError(
        f"{table.path} is a long table, such as a list of measurements or mutations, with a row for each "
        f"{sample_header!r} and {feature_header!r}. Widen it to a row for each sample and a column for each feature: "
        f"in pandas, {command}.to_csv('wide.csv'); in R, tidyr's pivot_wider; in Excel, a pivot table"
    )
