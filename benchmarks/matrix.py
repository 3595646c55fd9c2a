"""Every job through every interface, on shapes that nothing was tuned to. Writes a table and a chart.

python -m benchmarks.matrix [--out DIRECTORY] [--only TEXT]
"""

import argparse
import shutil
import tempfile
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import jaxpl
from benchmarks import baselines
from benchmarks.harness import (
    SCRATCH_DIRECTORY,
    Timing,
    compile_bytecode,
    describe_hardware,
    print_table,
    read_peak_memory,
    require_agreement,
    run_isolated,
    time_call,
    time_fastest_run,
    time_first_and_warm,
    time_python_process,
)
from benchmarks.jobs import JOBS, SHAPES, flag_second_half

WARM_UP_SCALES = ((0.7, 1.3), (1.4, 0.75))  # the samples and features of earlier tables, as multiples of a cell's
# The least that a peer's script spends before it fits.
READ_SCRIPTS = {
    ".csv": "import sys, pandas, scipy.sparse; pandas.read_csv(sys.argv[1], index_col=0)",
    ".h5ad": "import sys, anndata; anndata.read_h5ad(sys.argv[1])",
}
MEASURE_SCRIPT = (
    "import sys; from jaxpl.cli import main; status = main(); "
    "from benchmarks.harness import read_peak_memory; print(read_peak_memory()); sys.exit(status)"
)


@cache
def build_table(shape, row_scale=1, column_scale=1):
    simulate_table, n, p = SHAPES[shape]
    return simulate_table(int(n * row_scale), int(p * column_scale))


def prepare_command(job, table, directory):
    """Write the job's input files. Return the data file's path and the command's arguments."""
    files = {"halves": directory / "halves.csv", "regulators": directory / "regulators.txt"}
    if isinstance(table, pd.DataFrame):
        table.to_csv(data := directory / "data.csv", float_format="%.5g", index_label="id")
        pd.Series(flag_second_half(table), table.index, name="half").to_csv(files["halves"], index_label="id")
    else:
        table.write_h5ad(data := directory / "data.h5ad")
        files["regulators"].write_text("\n".join(baselines.list_regulators(table)))
    return data, [*(word.format(**files) for word in JOBS[job][0].split()), "--out", directory / "out", data]


def warm_executable_cache(cells):
    from jaxpl.cli import main

    for (job, shape), sizes in ((cell, sizes) for cell in cells for sizes in WARM_UP_SCALES):
        if job[1] != "command":
            JOBS[job][0](build_table(shape, *sizes))
            continue
        with tempfile.TemporaryDirectory() as directory, redirect_stdout(None):
            main(list(map(str, prepare_command(job, build_table(shape, *sizes), Path(directory))[1])))


def time_job(job, table, repeats):
    """Return the timing and the peak memory."""

    def run_job():
        result = JOBS[job][0](table)
        require_agreement(result.converged, f"{job} did not converge")
        return len(result.edges)

    timing = time_first_and_warm(run_job, 0)
    memory = read_peak_memory()
    warm = [
        time_call(run_job)[0] for _ in range(min(repeats, 1 if timing.first > 8 else 3 if timing.first > 1 else 20))
    ]
    return timing._replace(warm=min(warm, default=np.nan)), memory


def measure_function(job, table, cache_directory, repeats):
    return *run_isolated(time_job, job, table, repeats, JAXPL_CACHE_DIR=str(cache_directory)), 0.0


def measure_command(job, table, cache_directory, repeats):
    """Return the timing of the whole process, its peak memory, and a peer's time to read the data."""
    with tempfile.TemporaryDirectory() as directory:
        (data, arguments) = prepare_command(job, table, Path(directory))
        cached_programs = set(cache_directory.glob("programs/*"))
        times, processes = zip(
            *(
                time_python_process(cache_directory, "-c", MEASURE_SCRIPT, *arguments)
                for _ in range(1 + min(repeats, 2))
            ),
            strict=True,
        )
        compilations = len(set(cache_directory.glob("programs/*")) - cached_programs)
        edges = len(jaxpl.load(Path(directory) / "out").edges)
        read_seconds = (
            time_fastest_run(time_python_process, cache_directory, "-c", READ_SCRIPTS[data.suffix], data)[0]
            if repeats
            else np.nan
        )
        timing = Timing(times[0], min(times[1:], default=np.nan), compilations, edges)
        return timing, float(processes[0].stdout.split()[-1]), read_seconds


def time_baseline(job, table):
    return JOBS[job][1](table)


def iterate_rows(name_filter):
    cells = [
        (job, shape) for job, (*_, shapes) in JOBS.items() for shape in shapes if name_filter in " ".join([*job, shape])
    ]
    warm_cache = tempfile.mkdtemp(dir=SCRATCH_DIRECTORY.name)
    baseline_results = {}
    run_isolated(warm_executable_cache, cells, JAXPL_CACHE_DIR=warm_cache)
    for job, shape in cells:
        measure = measure_command if job[1] == "command" else measure_function
        table = build_table(shape)
        with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryDirectory() as copy:
            first_ever = measure(job, table, Path(empty), 0)[0].first
            timing, memory, read_seconds = measure(
                job, table, Path(shutil.copytree(warm_cache, copy, dirs_exist_ok=True)), 20
            )
        if (key := (JOBS[job][1], shape)) not in baseline_results:
            baseline_results[key] = run_isolated(time_baseline, job, table)
        peer = baseline_results[key][0]
        peer_seconds = baseline_results[key][1] + read_seconds
        yield {
            "job": job[0], "interface": job[1], "shape": shape, "edges": timing.result, "first ever": first_ever,
            "first": timing.first, "warm": timing.warm, "compilations": timing.compilations, "GB": memory,
            "baseline": peer, "its time": peer_seconds, "ratio, first ever": peer_seconds / first_ever,
            "ratio, first": peer_seconds / timing.first, "ratio, warm": peer_seconds / timing.warm,
        }  # fmt: skip


def summarise_ratios(table):
    """Geometric means of the ratios."""
    with_peer = table[table["baseline"] != baselines.SKLEARN_LOOP]
    ratios = table.columns[table.columns.str.startswith("ratio")]
    parts = {"with a real peer": with_peer, "whose peer takes over a second": with_peer[with_peer["its time"] > 1]}
    parts |= dict(iter(with_peer.groupby("interface"))) | {"without a real peer": table.drop(with_peer.index)}
    for name, part in parts.items():
        losses = {f"lost, {call}": (part[f"ratio, {call}"] < 1).sum() for call in ("first", "warm")}
        yield {"cells": name, "count": len(part), **np.exp(np.log(part[ratios]).mean()), **losses}


def plot_ratios(table, file):
    from matplotlib.figure import Figure

    table = table[table["baseline"] != baselines.SKLEARN_LOOP].sort_values("ratio, first")
    figure = Figure(figsize=(8, 1 + 0.17 * len(table)), layout="constrained")
    ax = figure.subplots()
    labels = table["job"] + ", " + table["shape"] + (" (" + table["interface"] + ")").replace(" (function)", "")
    ax.hlines(labels, table["ratio, first"], table["ratio, warm"], color="0.85")
    ax.plot(table["ratio, warm"], labels, "o", color="0.6", markersize=4, label="warm")
    ax.plot(table["ratio, first"], labels, "o", color="#0072b2", markersize=5, label="first call")
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlabel="times faster than the peer", ymargin=0.01)
    ax.tick_params(axis="y", labelsize=7)
    ax.legend(loc="lower right")
    figure.savefig(file, dpi=110)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out"), help="gets matrix.csv and matrix.png")
    parser.add_argument("--only", default="", help="only the cells whose job, interface or shape has this text")
    arguments = parser.parse_args(argv)
    compile_bytecode()
    table = pd.DataFrame(print_table(describe_hardware(), iterate_rows(arguments.only)))
    arguments.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(arguments.out / "matrix.csv", index=False, float_format="%.4g")
    print_table(summarise_ratios.__doc__, summarise_ratios(table))
    plot_ratios(table, arguments.out / "matrix.png")


if __name__ == "__main__":
    main()
