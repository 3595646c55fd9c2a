"""Helpers that read and operate the report in a browser."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from selenium.webdriver import Chrome
from selenium.webdriver.common.actions import interaction
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.by import By


class Browser(Chrome):
    def open_file(self, path: Path) -> None:
        self.set_viewport(1280, 900)
        self.get(path.as_uri())

    def evaluate(self, expression: str) -> Any:
        """Return the value of a JavaScript expression, once the page has drawn."""
        return self.execute_async_script(
            f"requestAnimationFrame(() => requestAnimationFrame(() => arguments[0]({expression})))"
        )

    def set_viewport(self, width: int, height: int) -> None:
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 500}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def trace_touches(self, *paths: Sequence[tuple[int, int]]) -> None:
        """Move one finger along each path, all at once."""
        builder = ActionBuilder(self)
        for index, (start, *points) in enumerate(paths):
            finger = builder.add_pointer_input(interaction.POINTER_TOUCH, f"finger{index}")
            finger.create_pointer_move(0, *start)
            finger.create_pointer_down(button=0)
            for point in points:
                finger.create_pointer_move(0, *point)
            finger.create_pointer_up(0)
        builder.perform()

    def send_keys(self, selector: str, keys: str) -> None:
        self.find_element(By.CSS_SELECTOR, selector).send_keys(keys)

    def click(self, selector: str) -> None:
        self.find_element(By.CSS_SELECTOR, selector).click()

    def read_text(self, selector: str) -> str:
        return self.evaluate(f"document.querySelector({selector!r}).textContent")

    def read_table(self, element_id: str) -> pd.DataFrame:
        """Return the visible rows of a table."""
        rows = f"[...byId({element_id!r}).querySelectorAll('tr')]"
        header, *body = self.evaluate(
            f"{rows}.map((row) => [...row.cells].map((cell) => cell.firstChild?.textContent ?? ''))"
        )
        return pd.DataFrame(body, columns=[name.replace(" ", "_") for name in header])

    def read_errors(self) -> list[dict[str, Any]]:
        return self.get_log("browser")
