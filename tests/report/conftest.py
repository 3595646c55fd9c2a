import os
import shutil
from collections.abc import Iterator

import pytest
from selenium.webdriver import ChromeOptions, ChromeService

from tests.report.browser import Browser
from tests.sample_results import bootstrap, chain, comparison, edge_tests, layered, network, stability  # noqa: F401

BROWSER_FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--window-size=1280,1000",
]  # fmt: skip


@pytest.fixture(scope="package")
def browser() -> Iterator[Browser]:
    """The chromium on PATH. Given the path of a driver, Selenium downloads nothing."""
    binary = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not binary or not driver:
        pytest.skip("the browser tests need chromium and chromedriver on PATH")
    options = ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    options.arguments.extend(BROWSER_FLAGS)
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # chromium's sandbox does not start as root
        options.add_argument("--no-sandbox")
    with Browser(options, ChromeService(driver)) as session:
        yield session
