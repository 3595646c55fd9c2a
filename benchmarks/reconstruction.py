"""The default fit beside graph-tool, the one peer whose time grows less than quadratically with the features.

JAXPL_PEER_PYTHON=A_PYTHON_WITH_GRAPH_TOOL python -m benchmarks.reconstruction
"""

import time

import pandas as pd
from scipy import sparse

import jaxpl
from benchmarks.harness import run_isolated, run_suites
from benchmarks.peers.reconstruction import fit_graph_tool

CPU_TIME_LIMITS = {10_000: 600, 100_000: 300}  # of graph-tool's processor time, by the number of features


def compute_f1(simulation, adjacency):
    source, target = (simulation.data.columns[ends] for ends in sparse.triu(adjacency).nonzero())
    return simulation.score(pd.DataFrame({"source": source, "target": target})).f1


def time_default_fit(table):
    start_cpu_time = time.process_time()
    adjacency = jaxpl.fit(table).adjacency
    return time.process_time() - start_cpu_time, adjacency


def benchmark_reconstruction():
    """Processor seconds on 200 samples. An infinite time is a run that its limit stopped, scored by its last sweep"""
    for p, limit in CPU_TIME_LIMITS.items():
        simulation = jaxpl.simulate(200, p)
        (seconds, edges) = run_isolated(time_default_fit, simulation.data)
        (peer_seconds, peer_adjacency) = fit_graph_tool(simulation.data, limit)
        yield {
            "features": p,
            "jaxpl": seconds,
            "F1": compute_f1(simulation, edges),
            "graph-tool": peer_seconds,
            "its F1": compute_f1(simulation, peer_adjacency),
        }


if __name__ == "__main__":
    run_suites(benchmark_reconstruction)
