"""Time, memory and recovery on single-cell counts, with `transform="pearson"` and the default rule.

python -m benchmarks.atlas [SUITE...]

Every fit is the first call in a new process, so it includes compilation, and its peak memory includes the input.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd

import jaxpl
from benchmarks import cells
from benchmarks.harness import (
    SCRATCH_DIRECTORY,
    read_peak_memory,
    require_agreement,
    run_isolated,
    run_suites,
    time_call,
)

H5AD_PATH = Path(SCRATCH_DIRECTORY.name) / "cells.h5ad"
GRAM_ROWS = 2000


def read_h5ad(path, backed=None):
    import anndata

    return anndata.read_h5ad(path, backed=backed)


def measure_entry_point(path, backed=None, entry_point="fit", options=None):
    adata = read_h5ad(path, backed)
    start_cpu_time = time.process_time()
    seconds, result = time_call(lambda: getattr(jaxpl, entry_point)(adata, transform="pearson", **options or {}))
    require_agreement(result.converged, "a fit did not converge")
    row = {"seconds": seconds, "processor seconds": time.process_time() - start_cpu_time, "peak GB": read_peak_memory()}
    return row | cells.count_recovered_pairs(result) | {"p / 30": adata.n_vars // 30}


def time_numpy_gram(path):
    """Time one Gram matrix of the raw counts, in float32 by NumPy's symmetric product."""

    def compute_gram():
        total = np.zeros((matrix.shape[1],) * 2, np.float32)
        for start in range(0, matrix.shape[0], GRAM_ROWS):
            chunk = matrix[start : start + GRAM_ROWS].toarray()
            total += chunk.T @ chunk

    matrix = read_h5ad(path).X
    return time_call(compute_gram)[0]


def benchmark_tall(n=100_000, p=3000):
    """100,000 x 3,000 in memory, against one chunked NumPy Gram matrix"""
    cells.write_h5ad(H5AD_PATH, n, p)
    gram = run_isolated(time_numpy_gram, H5AD_PATH)
    for entry_point in ("fit", "edge_tests"):
        row = run_isolated(measure_entry_point, H5AD_PATH, None, entry_point)
        yield {"call": entry_point, **row, "Gram seconds": gram, "ratio": row["seconds"] / gram}


def benchmark_backed(sizes=(250_000, 1_000_000), p=2000):
    """2,000 genes from a backed .h5ad"""
    for n in sizes:
        cells.write_h5ad(H5AD_PATH, n, p)
        row = run_isolated(measure_entry_point, H5AD_PATH, "r")
        yield {"cells": n, **row, "seconds per 100,000 cells": row["seconds"] / n * 1e5}


def benchmark_wide(n=50_000, p=20_000):
    """50,000 x 20,000 in memory"""
    cells.write_h5ad(H5AD_PATH, n, p)
    yield run_isolated(measure_entry_point, H5AD_PATH)


def benchmark_regulators(n=20_000, p=5000, count=500):
    """20,000 x 5,000 with 500 regulators, against rustscenic on 500 of the targets, scaled up"""
    from benchmarks.peers.scenic import fit_grnboost

    cells.write_h5ad(H5AD_PATH, n, p)
    linked = cells.get_true_pairs(p)
    names = [str(gene) for gene in (*linked[:, 0], *range(linked.size, linked.size + count - len(linked)))]
    row = run_isolated(measure_entry_point, H5AD_PATH, None, "fit", {"regulators": names})
    # rustscenic fits every column that it is given, so the fewest targets to time it on are the regulators.
    table = pd.DataFrame(read_h5ad(H5AD_PATH)[:, names].X.toarray(), columns=names)
    peer_seconds = fit_grnboost(np.log1p(table), names)[0] * p / count
    yield row | {"rustscenic seconds": peer_seconds, "ratio": peer_seconds / row["seconds"]}


if __name__ == "__main__":
    run_suites(benchmark_tall, benchmark_backed, benchmark_wide, benchmark_regulators)
