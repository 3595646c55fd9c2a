"""What the matrix compares with: the fastest peer that is installed, or else a plain scikit-learn loop.

Each function gives the baseline's name and its seconds.
"""

import os
import shutil
import warnings
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.harness import time_call, time_fastest_run
from benchmarks.peers import glasso, logistic, mixed, scenic

SKLEARN_LOOP = "scikit-learn loop"
TIMED_NODE_COUNT = 24
TIMED_PERMUTATIONS = 20
DEFAULT_ALPHAS = (0.25,)  # for a loop that replaces a peer that is not installed


def convert_to_numeric(table):
    """Return a dense table without categoricals. Counts are log-transformed outside the peer's timing."""
    if not isinstance(table, pd.DataFrame):
        return pd.DataFrame(np.log1p(table.X.toarray()), columns=table.var_names)
    return table.apply(lambda column: column.cat.codes if column.dtype == "category" else column)


def list_regulators(adata):
    return list(adata.var_names[::8])


def has_r():
    return shutil.which(os.environ.get("JAXPL_RSCRIPT", "Rscript"))


def time_sklearn_loop(table, alphas=DEFAULT_ALPHAS, fit_count=1, row_fraction=1.0):
    """Time a scikit-learn regression per node and fit on a few nodes, and scale the time to all."""
    from sklearn.linear_model import LogisticRegression, lasso_path

    table = convert_to_numeric(table)
    x = np.array(table.fillna(table.mean()), float)[: int(row_fraction * len(table))]
    z = np.asfortranarray((x - x.mean(axis=0)) / x.std(axis=0).clip(min=1e-12))
    nodes = np.unique(np.linspace(0, x.shape[1] - 1, TIMED_NODE_COUNT).astype(int))

    def fit_node(node):
        others = np.delete(z, node, axis=1)
        if len(np.unique(x[:, node])) != 2 or not np.isin(x[:, node], (0, 1)).all():
            return lasso_path(others, z[:, node], alphas=list(alphas))
        costs = 1 / (len(x) * x[:, node].std() * np.asarray(alphas))
        return [LogisticRegression(C=cost, l1_ratio=1, solver="liblinear").fit(others, x[:, node]) for cost in costs]

    with warnings.catch_warnings(action="ignore"):
        seconds, _ = time_fastest_run(time_call, lambda: list(map(fit_node, nodes)), budget=2)
    return SKLEARN_LOOP, seconds * fit_count * x.shape[1] / len(nodes)


def time_pyhuge(job, table, alphas):
    """pyhuge's `fit_path`, `fit_path_and_product`, `select_by_stars` or `select_by_ric`."""
    if not find_spec("pyhuge"):
        return time_sklearn_loop(table, alphas, 20 if job == "select_by_stars" else 1)
    from benchmarks.peers import huge

    return "pyhuge", time_fastest_run(
        getattr(huge, job), convert_to_numeric(table), *([] if job == "select_by_ric" else [alphas])
    )[0]


def time_glmnet(job, table, alphas):
    """glmnet's `path` on all cores, or its one-core `ebic` loop."""
    if not has_r():
        return time_sklearn_loop(table, alphas)
    x = table.to_numpy()
    seconds, _ = (
        time_fastest_run(logistic.fit_glmnet_ebic, x)
        if job == "ebic"
        else time_fastest_run(logistic.fit_glmnet_path, x, alphas)
    )
    return "glmnet", seconds


def time_mgm(table):
    return ("glmnet", time_fastest_run(mixed.fit_glmnet_loop, table)[0]) if has_r() else time_sklearn_loop(table)


def time_qgraph(table, count):
    """Timed on a few permutations and scaled up."""
    if not has_r():
        return time_sklearn_loop(table, fits=2 * count, rows=0.5)
    seconds, _ = time_fastest_run(glasso.run_qgraph_permutations, table, len(table) // 2, TIMED_PERMUTATIONS)
    return "qgraph", seconds * count / TIMED_PERMUTATIONS


def time_rustscenic(adata):
    """It fits every column that it is given, so it is timed on the regulators alone and scaled up."""
    if not find_spec("rustscenic"):
        return time_sklearn_loop(adata)
    names = list_regulators(adata)
    return "rustscenic", scenic.fit_grnboost(convert_to_numeric(adata[:, names]), names)[0] * adata.n_vars / len(names)


def time_igraph(job, table, alpha):
    """pyhuge at one alpha, and then igraph's Louvain `modules`, or its centralities along `paths`."""
    if not (find_spec("pyhuge") and find_spec("igraph")):
        return time_sklearn_loop(table, [alpha])
    from igraph import Graph

    from benchmarks.peers import huge

    fit_seconds, (adjacency,) = time_fastest_run(huge.fit_path, table, [alpha])
    endpoints = sparse.triu(adjacency).nonzero()
    weight = np.abs(np.corrcoef(table, rowvar=False)[endpoints])  # pyhuge gives no weights

    def analyse_graph():
        graph = Graph(table.shape[1], np.transpose(endpoints))
        if job == "modules":
            return graph.community_multilevel(weight)
        return graph.closeness(weights=1 / weight), graph.betweenness(weights=1 / weight)

    return "pyhuge and igraph", fit_seconds + time_fastest_run(time_call, analyse_graph)[0]
