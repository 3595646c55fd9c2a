"""The speed of the default rule, of edge tests and of comparisons. Times are in seconds.

python -m benchmarks.inference [SUITE...]
"""

import numpy as np

from benchmarks import hard_cases
from benchmarks.harness import (
    GRID,
    build_comparison_row,
    has_real_data,
    read_real_table,
    require_agreement,
    run_isolated,
    run_suites,
    time_entry_point,
)
from benchmarks.peers import glasso, logistic
from benchmarks.speed import time_pyhuge

PEER_TIME_SCALE = 10  # a peer's loop runs a tenth of the permutations, and its time is scaled up


def benchmark_transcriptome():
    """`all_leukaemia`, against our own warm path of 10 alphas unless said otherwise"""
    if not has_real_data():
        return
    table = read_real_table("all_leukaemia")
    lineage = read_real_table("all_leukaemia_samples")["lineage"]
    path = run_isolated(time_entry_point, "fit_path", table, {"alphas": GRID})[0].warm
    timing, memory = run_isolated(time_entry_point, "fit", table, {})
    yield build_comparison_row("the default fit", path, timing, GB=memory)
    timing, memory = run_isolated(time_entry_point, "edge_tests", table, {})
    yield build_comparison_row("tests of all 80 million pairs", path, timing, GB=memory)
    (peer_seconds, _), _ = run_isolated(time_pyhuge, "fit_path_and_product", table, GRID)
    yield build_comparison_row("the same; peer pyhuge and a product", peer_seconds, timing, GB=memory)
    timing, memory = run_isolated(time_entry_point, "edge_tests", read_real_table("all_leukaemia", 2000), {})
    yield build_comparison_row("tests of its top 2,000", np.nan, timing, GB=memory)
    timing, memory = run_isolated(time_entry_point, "compare", table, {"by": lineage, "permutations": 0})
    yield build_comparison_row("B against T, per edge", path, timing, GB=memory)


def benchmark_permutations():
    """1,000 permutations, against loops on one core"""
    table = hard_cases.simulate_questionnaire(np.random.default_rng(1000), 2400, 25).data
    peer_seconds, weights = glasso.run_qgraph_permutations(table, 1200, 1000 // PEER_TIME_SCALE)
    timing, memory = run_isolated(time_entry_point, "compare", table, {"by": np.arange(2400) >= 1200}, 1)
    endpoints = timing.result.edges[["source", "target"]].to_numpy(int).T
    require_agreement(np.mean(weights[endpoints[0], endpoints[1]] != 0) > 0.95, "qgraph lacks our edges")
    yield build_comparison_row("2,400 x 25; peer qgraph", PEER_TIME_SCALE * peer_seconds, timing, GB=memory)
    if has_real_data():
        adhd = read_real_table("adhd")
        rng = np.random.default_rng(0)
        items = rng.permutation(adhd.drop(columns="group").to_numpy())
        parts = np.split(items, [int(adhd["group"].sum())])
        peer_seconds = sum(logistic.fit_glmnet_ebic(part, resamples=1000 // PEER_TIME_SCALE)[0] for part in parts)
        timing, memory = run_isolated(time_entry_point, "compare", adhd, {"by": "group"}, 1)
        yield build_comparison_row("`adhd` by `group`; peer glmnet", PEER_TIME_SCALE * peer_seconds, timing, GB=memory)


if __name__ == "__main__":
    run_suites(benchmark_transcriptome, benchmark_permutations)
