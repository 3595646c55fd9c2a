"""GRNBoost2, by rustscenic, with its defaults."""

import numpy as np

from benchmarks.harness import time_call


def fit_grnboost(table, regulators):
    """The seconds, and the edges from the most important down."""
    from rustscenic import grn

    seconds, edges = time_call(lambda: grn.infer(table.astype(np.float32), list(regulators), verbose=False))
    return seconds, edges.sort_values("importance", ascending=False).rename(columns={"TF": "source"})
