"""graph-tool's network reconstruction, whose search for edges grows less than quadratically."""

import numpy as np

from benchmarks.peers.external import run_worker

FEATURE_SCALE = 0.1  # of each feature: at 1, version 2.98 never leaves the empty graph


def fit_graph_tool(x, limit):
    """(processor seconds, adjacency) on one thread. A run that `limit` stops has infinite time and its last sweep."""
    x = np.asarray(x, float)
    seconds, (edges,) = run_worker(
        "graph_tool_fit.py", FEATURE_SCALE * (x - x.mean(axis=0)) / x.std(axis=0), [limit], 1
    )
    return seconds, edges + edges.T
