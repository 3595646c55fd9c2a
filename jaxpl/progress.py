"""Progress bars for long tasks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

DELAY_SECONDS = 1.0  # a shorter task shows no bar
_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left"


class Progress:
    """Shows a bar for the outermost task only. `is_enabled=None` enables it in a terminal or a notebook."""

    def __init__(self, is_enabled: bool | None = False) -> None:
        self.is_enabled = (sys.stderr.isatty() or "ipykernel" in sys.modules) if is_enabled is None else is_enabled
        self._has_active_bar = False

    @contextmanager
    def track_task(self, title: str, total: float) -> Iterator[Callable[[float], object]]:
        """Yield a function that adds its argument to the completed amount of work, up to `total`."""
        if not self.is_enabled or self._has_active_bar:
            yield lambda amount: None
            return
        from tqdm import tqdm

        self._has_active_bar = True
        try:
            with tqdm(desc=title, total=total, bar_format=_BAR_FORMAT, leave=False, delay=DELAY_SECONDS) as bar:
                yield lambda amount: bar.update(min(amount, total - bar.n))
        finally:
            self._has_active_bar = False
