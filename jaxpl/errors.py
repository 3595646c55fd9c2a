"""Exception and warning classes, and formatting for their messages."""

from collections.abc import Iterable


class InputError(ValueError):
    """Data or options that cannot be used. The message names the cause and says what to do."""


class ConvergenceWarning(UserWarning):
    """One or more nodes did not meet `tol`, or have no minimum to converge to."""


def format_names(names: Iterable[object], limit: int = 5) -> str:
    """Return the first `limit` names, quoted, followed by the count of the others."""
    all_names = list(names)
    text = ", ".join(repr(str(name)) for name in all_names[:limit])
    return text if len(all_names) <= limit else f"{text} and {len(all_names) - limit:,} more"
