"""The common layout of summaries."""

from collections.abc import Iterable

import pandas as pd

from jaxpl.records.messages import Topic
from jaxpl.records.run import RunMetadata
from jaxpl.records.sentences import describe_convergence, describe_restrictions


def format_summary(lines: Iterable[str], metadata: RunMetadata, table: pd.DataFrame | None = None) -> str:
    """Return the non-empty `lines`, any failure to converge, `table`, and the messages by decreasing urgency."""
    notes = metadata.get_message_texts(Topic.CONVERGENCE, Topic.RESULT, Topic.DATA)
    parts = [
        *lines,
        "" if metadata.converged else f"NOT CONVERGED. {describe_convergence(metadata)}",
        describe_restrictions(metadata),
        "" if table is None else table.to_string(index=False),
        "Notes:" if notes else "",
        *(f"- {note}" for note in notes),
    ]
    return "\n".join(filter(None, parts))
