"""Detection of groups of samples that were passed as separate tables, where one stacked table is expected."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxpl.errors import InputError

STACKING_ADVICE = (
    "If the tables are groups of samples with the same features, stack them into one table with a column that names "
    "each sample's group, as in pd.concat([first.assign(group='first'), second.assign(group='second')]), and pass "
    "by='group' (--by group) to compare them"
)


def reject_tables_as_groups(data: object, by: object) -> None:
    """Raise InputError for `compare(first, second)`, and for tables with the same features and one label each."""
    tables = list(data.values()) if isinstance(data, Mapping) else data if isinstance(data, list | tuple) else [data]
    is_label_per_table = by is None or (isinstance(by, list | tuple) and len(by) == len(tables))
    if have_same_features(tables if is_label_per_table else [*tables, by]):
        raise InputError(f"compare takes one table, and a label for each of its samples as `by`. {STACKING_ADVICE}")


def have_same_features(tables: Sequence[Any]) -> bool:
    """Return whether `tables` are two or more tables that share most of their columns."""
    if len(tables) < 2 or not all(len(getattr(table, "shape", ())) == 2 for table in tables):
        return False
    names = [getattr(table, "var_names", getattr(table, "columns", range(table.shape[1]))) for table in tables]
    shared_names = set.intersection(*(set(map(str, columns)) for columns in names))
    return len(shared_names) > max(1, max(map(len, names)) / 2)
