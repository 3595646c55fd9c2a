"""CONCORD by gconcord's fastest algorithm."""

import numpy as np

from benchmarks.peers.external import CORE_COUNT, run_worker


def fit_gconcord(x, alpha, *, tol=1e-5, max_iterations=1000):
    """(seconds, Omega) for the standardised data. `tol` is gconcord's default.

    Omega is symmetric and has its diagonal; node j's slopes are `-Omega[j] / Omega[j, j]`.
    """
    x = np.asarray(x, float)
    standardised = (x - x.mean(axis=0)) / x.std(axis=0)
    seconds, (omega,) = run_worker("gconcord_fit.py", standardised, [alpha, tol, max_iterations], 1, threads=CORE_COUNT)
    return seconds, omega
