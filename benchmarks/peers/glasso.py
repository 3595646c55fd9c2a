"""The graphical lasso: scikit-learn's and pyhuge's for accuracy, and qgraph's for speed."""

import warnings

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.peers.external import run_worker


def convert_to_edge_table(weights, names):
    upper = sparse.triu(sparse.csr_array(weights), 1).tocoo()
    return pd.DataFrame({"source": names[upper.row], "target": names[upper.col], "weight": upper.data})


def iterate_path(table, count=30, depth=0.03):
    """The edges along a grid. It ends where the solver finds the problem too ill-conditioned."""
    from sklearn.covariance import graphical_lasso

    p, correlation = table.shape[1], np.corrcoef(table, rowvar=False)
    for alpha in np.abs(correlation - np.eye(p)).max() * np.geomspace(1, depth, count):
        try:
            with warnings.catch_warnings(action="ignore"):
                precision = graphical_lasso(correlation, alpha)[1]
        except FloatingPointError:
            return
        root = np.sqrt(np.diagonal(precision))
        yield convert_to_edge_table(-precision / np.outer(root, root), table.columns)


def select_by_ebic(table):
    """The edges at pyhuge's lowest EBIC (gamma 0.5). The whole grid is fitted: the empty graph is a local minimum."""
    import pyhuge

    depth = 0.01 if len(table) > 4 * table.shape[1] else 0.2
    fit = pyhuge.huge(np.asarray(table, float), method="glasso", nlambda=30, lambda_min_ratio=depth, verbose=False)
    return convert_to_edge_table(pyhuge.huge_select(fit, criterion="ebic", verbose=False).refit, table.columns)


def run_qgraph_permutations(x, first, permutations):
    """(seconds, the first group's weights) of two `EBICglasso` fits per permutation, on one core."""
    seconds, (weights,) = run_worker("qgraph.R", x, [first, permutations], 1)
    return seconds, weights
