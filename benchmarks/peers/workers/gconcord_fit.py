"""One CONCORD fit. The calling convention is in external.py."""

import sys
import time
from pathlib import Path

import gconcord
import numpy as np

directory, n, p, alpha, tol, max_iterations = sys.argv[1:]
x = np.fromfile(Path(directory, "x")).reshape(int(p), int(n)).T
start = time.perf_counter()
fit = gconcord.concord(
    data=x,
    lambda_param=float(alpha),
    lambda_scale=2.0,  # the default, at which the answer meets the KKT conditions of jaxpl's alpha
    algorithm="coordinate_high_dim",
    tolerance=float(tol),
    max_iterations=int(max_iterations),
)
seconds = time.perf_counter() - start
if not fit["converged"]:
    print(f"gconcord did not converge: {fit['convergence_reason']}", file=sys.stderr)
omega = fit["omega"].tocoo()
entries = np.column_stack([np.zeros(omega.nnz), omega.row, omega.col, omega.data])
np.append(seconds, entries).tofile(Path(directory, "result"))
