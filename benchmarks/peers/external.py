"""Run a script of `workers/` in its own interpreter.

A worker is called with `directory n p settings...` and reads `directory/x`, column-major float64. It writes
`directory/result` in float64: its seconds, then (matrix, row, column, value) per entry, counted from 0.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

CORE_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def run_worker(worker, x, settings, matrix_count, threads=1):
    """Return (seconds, `matrix_count` sparse p x p matrices). `threads` caps each process's BLAS and OpenMP."""
    if worker.endswith(".R"):
        interpreter = os.environ.get("JAXPL_RSCRIPT", "Rscript")
    else:
        interpreter = os.environ.get("JAXPL_PEER_PYTHON", sys.executable)
    x = np.asarray(x, float)
    n, p = x.shape
    limits = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "OPENBLAS", "MKL")}
    with tempfile.TemporaryDirectory() as directory:
        x.T.tofile(Path(directory, "x"))
        command = [interpreter, Path(__file__).parent / "workers" / worker, directory, n, p, *settings]
        subprocess.run([str(part) for part in command], check=True, env=os.environ | limits)
        result = np.fromfile(Path(directory, "result"))
    entries = result[1:].reshape(-1, 4)
    matrix, row, column = entries[:, :3].T.astype(np.int64)
    stacked = sparse.csr_array((entries[:, 3], (matrix * p + row, column)), shape=(matrix_count * p, p))
    return float(result[0]), [stacked[i * p : (i + 1) * p] for i in range(matrix_count)]
