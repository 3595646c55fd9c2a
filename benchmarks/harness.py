"""Data, timing and tables for the benchmarks. JAX is imported only inside functions."""

import compileall
import multiprocessing
import os
import platform
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxpl

DATA_DIRECTORY = Path(os.environ.get("JAXPL_DATA", Path(__file__).parents[2] / "shared"))
GRID = np.geomspace(0.95, 0.095, 10)
# A first call must not find programs in the user's executable cache.
SCRATCH_DIRECTORY = tempfile.TemporaryDirectory()
os.environ.setdefault("JAXPL_CACHE_DIR", SCRATCH_DIRECTORY.name)
NO_OTHER_CACHE = {"JAX_ENABLE_COMPILATION_CACHE": "false", "JAXPL_NO_CACHE": "0"}


class Timing(NamedTuple):
    first: float  # seconds, with compilation
    warm: float  # the fastest of the later calls
    compilations: int
    result: Any


class ResultSummary(NamedTuple):
    """The part of a result that is checked against a peer: a path's last network, or a comparison's first."""

    edges: Any
    run: dict
    adjacencies: list  # of each network
    coefficients: Any

    @classmethod
    def from_result(cls, result):
        if isinstance(result, jaxpl.Path):
            return cls.from_result(result[-1])._replace(adjacencies=[network.adjacency for network in result])
        if isinstance(result, jaxpl.Network):
            return cls(result.edges, result.run, [result.adjacency], result.coefficients)
        if hasattr(result, "networks"):
            return cls.from_result(next(iter(result.networks.values())))
        return cls(result.edges, result.run, [], None)


def read_real_table(name, top=None):
    """Read a real table; with `top`, only that many features of highest variance."""
    table = jaxpl.read_table(next((DATA_DIRECTORY / "data").glob(f"{name}.csv*")))
    return table if top is None else table[table.var().nlargest(top).index]


def has_real_data():
    if not (DATA_DIRECTORY / "data").is_dir():
        print("Real data not found, so its rows are skipped: set JAXPL_DATA to the directory that holds data/.")
    return (DATA_DIRECTORY / "data").is_dir()


@cache
def get_compile_log():
    import jax.monitoring

    log = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: log.append(seconds) if event.endswith("backend_compile_duration") else None
    )
    return log


def time_call(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def time_first_and_warm(function, repeats=3):
    previous = len(get_compile_log())
    first, result = time_call(function)
    compilations = len(get_compile_log()) - previous
    warm = min((time_call(function)[0] for _ in range(repeats)), default=np.nan)
    return Timing(first, warm, compilations, result)


def time_entry_point(entry_point, table, keywords, repeats=3):
    """Return an entry point's `Timing` with a `ResultSummary`, and the first call's peak memory. Run it isolated."""

    def function():  # the first call also loads jaxpl's own modules
        return getattr(jaxpl, entry_point)(table, **keywords)

    first = time_first_and_warm(function, 0)
    memory = read_peak_memory()
    require_agreement(first.result.converged, "a fit did not converge")
    warm = min((time_call(function)[0] for _ in range(repeats)), default=np.nan)
    return first._replace(warm=warm, result=ResultSummary.from_result(first.result)), memory


def build_comparison_row(name, peer, timing, **extra_columns):
    row = {"job": name, "peer": peer, "first": timing.first, "warm": timing.warm}
    return row | {"ratio, first": peer / timing.first, "ratio, warm": peer / timing.warm} | extra_columns


def time_fastest_run(peer, *arguments, budget=6.0, **keywords):
    """Return a peer's fastest of three runs, as for jaxpl; of one run if that takes over `budget` seconds."""
    runs = [peer(*arguments, **keywords)]
    while len(runs) < 3 and runs[0][0] < budget:
        runs.append(peer(*arguments, **keywords))
    return min(runs, key=lambda run: run[0])


def read_peak_memory():
    """Return this process's peak resident size, in GB."""
    if sys.platform == "linux":  # getrusage would include the parent's
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def run_isolated(function, *arguments, **environment):
    """Call `function(*arguments)` in a new process with an empty executable cache, and return its result."""
    previous = dict(os.environ)
    os.environ.update(NO_OTHER_CACHE | {"JAXPL_CACHE_DIR": tempfile.mkdtemp(dir=SCRATCH_DIRECTORY.name)} | environment)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()
    finally:
        os.environ.clear()
        os.environ.update(previous)


def time_python_process(cache_directory, *arguments):
    """Time a Python process whose executable cache is `cache_directory`."""
    environment = os.environ | {"JAXPL_CACHE_DIR": str(cache_directory)}
    return time_call(
        lambda: subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    )


def compute_jaccard_index(first, second):
    """Return the Jaccard index of two sparse matrices' patterns."""
    first = first != 0
    second = second != 0
    return first.multiply(second).nnz / (first + second).nnz if first.nnz + second.nnz else 1.0


def require_agreement(condition, description):
    if not condition:
        raise SystemExit(f"The answers disagree: {description}")


def compile_bytecode():
    """Write the bytecode that pip would, so that no timed process compiles jaxpl's source."""
    compileall.compile_dir(Path(jaxpl.__file__).parent, quiet=2)


def describe_hardware():
    info = Path("/proc/cpuinfo")
    model_names = (
        [line.split(": ")[1] for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    )
    return f"{model_names[0] if model_names else platform.machine()}, {os.cpu_count()} cores, jax {version('jax')}"


def print_table(title, rows):
    """Print rows (dicts) as a Markdown table as they arrive, and return them."""
    print(f"\n### {title}\n", flush=True)
    printed_rows = []
    for row in rows:
        if not printed_rows:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(map(_format_cell, row.values()))} |", flush=True)
        printed_rows.append(row)
    return printed_rows


def run_suites(*functions):
    """Print the suites named on the command line, or all. A suite's name omits the prefix `benchmark_`."""
    os.environ.update(NO_OTHER_CACHE, JAXPL_CACHE_DIR=SCRATCH_DIRECTORY.name)
    compile_bytecode()
    print(describe_hardware())
    suites = {function.__name__.removeprefix("benchmark_"): function for function in functions}
    for name in sys.argv[1:] or suites:
        print_table(suites[name].__doc__, suites[name]())


def _format_cell(value):
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int | np.integer) else str(value)
