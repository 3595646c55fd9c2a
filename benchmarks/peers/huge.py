"""pyhuge's nodewise lasso, whose lambda is jaxpl's alpha. It uses all cores through OpenMP.

No JAX is imported here, so that a process's peak memory is pyhuge's own. pyhuge's public results are
symmetric 0/1 adjacency matrices; `compute_slopes` gives the coefficients behind them.
"""

import os
import time
import warnings

import numpy as np
import pyhuge
from scipy import sparse


def fit_path(x, alphas, rule="or"):
    """(seconds, an adjacency matrix per alpha) on a decreasing grid."""
    x = np.asarray(x, float)
    start = time.perf_counter()
    fit = _fit(x, rule, lambda_=alphas)
    return time.perf_counter() - start, [sparse.csr_array(graph) for graph in fit.path]


def select_by_ric(x, rule="or"):
    """(seconds, adjacency, alpha) by pyhuge's default selection."""
    x = np.asarray(x, float)
    start = time.perf_counter()
    # RIC refits at its own penalty, so a longer path would only cost time.
    selection = pyhuge.huge_select(_fit(x, rule, nlambda=1), criterion="ric", verbose=False)
    return time.perf_counter() - start, sparse.csr_array(selection.refit), selection.opt_lambda


def select_by_stars(x, alphas, subsamples=20, instability=0.1, rule="or", jobs=None):
    """(seconds, adjacency, alpha, the instability at each alpha). `jobs` subsamples are fitted at once."""
    x = np.asarray(x, float)
    start = time.perf_counter()
    warnings.filterwarnings("ignore", "`n_jobs > 1`")
    selection = pyhuge.huge_select(
        _fit(x, rule, lambda_=alphas),
        criterion="stars",
        stars_thresh=instability,
        rep_num=subsamples,
        n_jobs=jobs or os.cpu_count(),  # faster than OpenMP alone, despite pyhuge's warning
        verbose=False,
    )
    return time.perf_counter() - start, sparse.csr_array(selection.refit), selection.opt_lambda, selection.variability


def fit_path_and_product(x, alphas):
    """(seconds, the path), with the one product of residuals that Liu's statistic needs beside it."""
    seconds, graphs = fit_path(x, alphas)
    rows = np.asarray(x, np.float32)
    start = time.perf_counter()
    np.matmul(rows.T, rows)
    return seconds + time.perf_counter() - start, graphs


def compute_slopes(x, alphas):
    """Standardised slopes per alpha. Untimed: only the private core has them, as a dense p x p per alpha."""
    fit = pyhuge.core._CPP.spmb_graph(np.corrcoef(x, rowvar=False), np.asarray(alphas, float), True)
    return [sparse.csr_array(beta) for beta in fit["beta"]]


def _fit(x, rule, **grid):
    return pyhuge.huge(x, method="mb", sym=rule, input_type="data", verbose=False, **grid)
