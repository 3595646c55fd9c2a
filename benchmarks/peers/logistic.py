"""Nodewise logistic lasso by adelie and glmnet. Data is 0/1, and slopes are log odds on that scale.

Node j's lambda is `alpha * s_j`. A node with fewer than two samples in a state, which glmnet refuses,
gets no slopes. `sparse` hands the peer a sparse matrix; by default it does when that is the faster form.
"""

import numpy as np

from benchmarks.peers.external import CORE_COUNT, run_worker

MAX_SPARSE_DENSITY = 0.2  # share of ones


def fit_adelie_path(x, alphas, *, tol=1e-7, sparse=None, cores=CORE_COUNT):
    """(seconds, slopes per alpha) on a decreasing grid, one process per core. `tol` is adelie's default."""
    return run_worker("adelie_path.py", x, [_choose_storage(x, sparse), cores, tol, *alphas], len(alphas))


def fit_glmnet_path(x, alphas, *, tol=1e-7, sparse=None, cores=CORE_COUNT):
    """(seconds, slopes per alpha) on a decreasing grid, one process per core. `tol` is glmnet's default."""
    return run_worker("glmnet.R", x, [_choose_storage(x, sparse), "path", cores, tol, *alphas], len(alphas))


def fit_glmnet_ebic(x, *, gamma=0.25, resamples=0, seed=0, sparse=None):
    """(seconds, slopes) by IsingFit's rule on one core, before its AND rule and averaging.

    With `resamples`, the slopes are a list, one for each bootstrap resample.
    """
    settings = [_choose_storage(x, sparse), "ebic", gamma, resamples, seed]
    seconds, slopes = run_worker("glmnet.R", x, settings, max(resamples, 1))
    return seconds, slopes if resamples else slopes[0]


def _choose_storage(x, sparse):
    if sparse is None:
        sparse = np.asarray(x).mean() < MAX_SPARSE_DENSITY
    return "sparse" if sparse else "dense"
