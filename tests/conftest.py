import os
import tempfile
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("JAXPL_DATA", Path(__file__).parents[2] / "shared"))
NO_DATA = "real data not found: set JAXPL_DATA to the directory that holds data/ and reference/"


@pytest.fixture(scope="session")
def shared():
    """The directory that holds `data/` and `reference/`."""
    if not (SHARED / "data").is_dir():
        pytest.skip(NO_DATA)
    return SHARED


@pytest.fixture
def short_case_dropping(monkeypatch):
    """Make a bootstrap drop one fraction of its cases. Each of the usual ten is another shape to compile."""
    monkeypatch.setattr("jaxpl.resampling.case_dropping.DROPPED_FRACTIONS", [0.05])


def fail_if_skipped(report):
    """With JAXPL_NO_SKIPS=1, as in .ci/run, turn a skip into a failure.

    The exceptions are an xfail, and a test of real data when the `SHARED` directory does not exist.
    """
    is_exempt = hasattr(report, "wasxfail") or (NO_DATA in str(report.longrepr) and not SHARED.exists())
    if report.skipped and os.environ.get("JAXPL_NO_SKIPS") == "1" and not is_exempt:
        report.outcome = "failed"
        report.longrepr = f"a skip counts as a failure here: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.fixture
def accelerator_profile(monkeypatch):
    """An accelerator's code path on any device, also for inputs that would be too small for it."""
    monkeypatch.setenv("JAXPL_DEVICE_PROFILE", "accelerator")
    monkeypatch.setattr("jaxpl.solver.all_pairs.MIN_DEVICE_ROWS", 0)
    monkeypatch.setattr("jaxpl.stats.pruning.MIN_DEVICE_SUBPROBLEMS", 0)
    monkeypatch.setattr("jaxpl.data.device_chunks.MIN_DEVICE_CELLS", 0)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    """Covers a whole module that skips at import."""
    return fail_if_skipped((yield))


def pytest_configure(config):
    """Give the tests a temporary executable cache, so that they never use the user's.

    Compilation is most of the suite's time, so JAX's cache, which outlives edits to the source, is kept between runs.
    """
    scratch = tempfile.TemporaryDirectory(prefix="jaxpl-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(scratch.cleanup)
    os.environ["JAXPL_CACHE_DIR"] = scratch.name
    # The workers of pytest-xdist inherit this. They already fill the cores, and idle BLAS threads busy-wait.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    if cache := getattr(config, "cache", None):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache.mkdir("jax")))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
