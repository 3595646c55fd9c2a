"""A logistic lasso path per node. The calling convention is in external.py."""

import multiprocessing
import sys
import time
from pathlib import Path

import adelie
import numpy as np
from scipy import sparse

directory, n, p, storage, cores, tol, *alphas = sys.argv[1:]
x = np.fromfile(Path(directory, "x")).reshape(int(p), int(n)).T
alphas = np.array(alphas, float)
scales = x.std(axis=0)
design = adelie.matrix.sparse(sparse.csc_matrix(x)) if storage == "sparse" else adelie.matrix.dense(x)


def fit_node(j):
    y = x[:, j].copy()
    if not 2 <= y.sum() <= y.size - 2:
        return np.empty((0, 4))
    # Penalty factors standardise the columns and bar the node's own, with no copy of the design.
    penalty = np.where(scales > 0, scales, 1.0)
    penalty[j] = 1e12
    fit = adelie.grpnet(
        design,
        adelie.glm.binomial(y),
        penalty=penalty,
        lmda_path=alphas * scales[j],
        tol=float(tol),
        irls_tol=float(tol),
        early_exit=False,
        progress_bar=False,
    )
    if len(fit.lmdas) < len(alphas):
        print(f"adelie stopped node {j} after {len(fit.lmdas)} penalties", file=sys.stderr)
    betas = fit.betas.tocoo()
    return np.column_stack([betas.row, np.full(betas.nnz, j), betas.col, betas.data])[betas.data != 0]


with multiprocessing.get_context("fork").Pool(int(cores)) as pool:
    start = time.perf_counter()
    entries = pool.map(fit_node, range(int(p)), chunksize=max(1, int(p) // (32 * int(cores))))
    seconds = time.perf_counter() - start
np.append(seconds, np.vstack(entries)).tofile(Path(directory, "result"))
