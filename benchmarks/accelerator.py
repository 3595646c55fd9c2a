"""Large jobs on a GPU or TPU, beside pyhuge on the host's cores.

python -m benchmarks.accelerator [--data DIRECTORY] [--out table.md] [--scale 0.01] [--only TEXT ...]
"""

import argparse
import os
import tempfile
from contextlib import redirect_stdout
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxpl
from benchmarks import cells
from benchmarks.harness import (
    GRID,
    compute_jaccard_index,
    describe_hardware,
    print_table,
    require_agreement,
    run_isolated,
    time_call,
    time_first_and_warm,
)
from benchmarks.speed import time_pyhuge
from tests.oracles import compute_kkt_violations

CHECKED_NODES = 40
SHORT_CALL_SECONDS = 1.5  # a shorter warm call is repeated, and the fastest counts


class Job(NamedTuple):
    create_table: Any
    entry_point: str
    options: dict


def simulate_table(sample_count, feature_count, scale, **options):
    return jaxpl.simulate(sample_count, max(int(feature_count * scale), 50), **options).data


def simulate_counts(scale):
    """A million cells x 20,000 genes, sparse in memory (13 GB)."""
    return cells.simulate_counts(max(int(1_000_000 * scale), 30_000), max(int(20_000 * scale), 1000))


def list_jobs(directory, scale):
    name, wide = "128 x 12,625", partial(simulate_table, 128, 12_625, scale, degree=10)
    if directory:
        name, wide = "all_leukaemia", partial(jaxpl.read_table, Path(directory) / "all_leukaemia.csv.gz")
    large = partial(simulate_table, 500, 100_000, scale, degree=10)
    binary = partial(simulate_table, 5000, 10_000, scale, degree=10, family="ising")
    return {
        f"{name}, 10-step path": Job(wide, "fit_path", {"alphas": GRID}),
        f"{name}, default fit": Job(wide, "fit", {}),
        f"{name}, edge tests": Job(wide, "edge_tests", {}),
        f"{name}, 100 half-samples": Job(wide, "stability_selection", {}),
        "500 x 100,000, default fit": Job(large, "fit", {}),
        "500 x 100,000, edge tests": Job(large, "edge_tests", {}),
        "500 x 100,000, alpha 0.15": Job(large, "fit", {"alpha": 0.15}),
        "500 x 100,000, symmetric": Job(large, "fit", {"alpha": 0.15, "coupling": "symmetric"}),
        "Ising 5,000 x 10,000, alpha 0.05": Job(binary, "fit", {"alpha": 0.05}),
        "200 x 1,000,000, alpha 0.36": Job(partial(simulate_table, 200, 1_000_000, scale), "fit", {"alpha": 0.36}),
        "1,000,000 cells x 20,000 genes": Job(partial(simulate_counts, scale), "fit", {"transform": "pearson"}),
    }


def profile_call(call):
    """Return the seconds of `call`, and those in which a GPU ran a kernel or a copy (NaN on other devices)."""
    import jax

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = options.host_tracer_level = 0
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory, profiler_options=options):
            wall_seconds, _ = time_call(call)
        profile = jax.profiler.ProfileData.from_file(str(next(Path(directory).rglob("*.xplane.pb"))))
    streams = [line for plane in profile.planes if "GPU" in plane.name for line in plane.lines if "Stream" in line.name]
    intervals = sorted((event.start_ns, event.end_ns) for stream in streams for event in stream.events)
    if not intervals:
        return wall_seconds, np.nan
    starts, ends = np.array(intervals).T
    return wall_seconds, np.minimum(np.diff(np.maximum.accumulate(ends), prepend=starts[0]), ends - starts).sum() / 1e9


def check_result(job, table, network):
    """Return the largest violation that the float64 oracle finds in some nodes, or NaN where it does not apply."""
    if job.options.get("transform"):
        found, gene_count = cells.count_recovered_pairs(network), table.shape[1]
        is_right = (
            found["planted found"] == len(cells.get_true_pairs(gene_count)) and found["others"] <= gene_count / 30
        )
        require_agreement(is_right, f"the planted pairs: {found}")
    if job.options.get("transform") or not isinstance(network, jaxpl.Network):
        return np.nan
    nodes = np.random.default_rng(0).choice(table.shape[1], CHECKED_NODES, replace=False)
    violation = float(np.max(compute_kkt_violations(network, table, nodes=nodes)))
    require_agreement(violation <= 2e-4, "the independent KKT check")
    return violation


def measure_job(job):
    """Return the job's row, and for a path its last adjacency matrix."""
    import jax

    table = job.create_table()

    def call():
        return getattr(jaxpl, job.entry_point)(table, **job.options)

    first_seconds, result = time_call(call)
    warm_seconds, busy_seconds = profile_call(call)
    if warm_seconds < SHORT_CALL_SECONDS:
        warm_seconds = time_first_and_warm(call, 4).warm
    require_agreement(result.converged, "a fit did not converge")
    is_path = job.entry_point == "fit_path"
    network = result[-1] if is_path else result
    row = {
        "first": first_seconds,
        "warm": warm_seconds,
        "busy share": busy_seconds / warm_seconds,
        "device GB": (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", np.nan) / 1e9,
        "edges": len(network.edges),
        "KKT": check_result(job, table, network),
    }
    return row, network.adjacency if is_path else None


def get_device_name():
    import jax

    return jax.devices()[0].device_kind


def iterate_rows(jobs):
    for name, job in jobs.items():
        row, adjacency = run_isolated(measure_job, job)
        peer_seconds = np.nan
        if adjacency is not None and find_spec("pyhuge"):
            (peer_seconds, graphs), _ = run_isolated(time_pyhuge, "fit_path", job.create_table(), GRID)
            require_agreement(compute_jaccard_index(graphs[-1], adjacency) > 0.95, "pyhuge's edges")
        yield {"job": name, **row, "pyhuge": peer_seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a directory with all_leukaemia.csv.gz; by default its shape is simulated")
    parser.add_argument("--out", default=os.devnull, help="a file for the table")
    parser.add_argument("--scale", type=float, default=1.0, help="shrinks the simulated feature counts, for a trial")
    parser.add_argument("--only", nargs="+", default=[""], help="run the jobs whose names contain any of these")
    arguments = parser.parse_args()
    jobs = list_jobs(arguments.data, arguments.scale)
    jobs = {name: job for name, job in jobs.items() if any(text in name for text in arguments.only)}
    title = f"{run_isolated(get_device_name)}; host {describe_hardware()}; scale {arguments.scale:g}"
    total_seconds, rows = time_call(lambda: print_table(title, iterate_rows(jobs)))
    with open(arguments.out, "w") as file, redirect_stdout(file):
        print_table(title, rows)
    print(f"\nTook {total_seconds:.0f} s.")


if __name__ == "__main__":
    main()
