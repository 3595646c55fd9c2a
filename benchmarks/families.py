"""Ordinal and categorical nodes beside loops of glmnet: the default's errors, and times in seconds.

python -m benchmarks.families [SUITE...]
"""

from functools import partial

import numpy as np
import pandas as pd

import jaxpl
from benchmarks.harness import (
    DATA_DIRECTORY,
    build_comparison_row,
    compute_jaccard_index,
    has_real_data,
    read_real_table,
    run_isolated,
    run_suites,
    time_entry_point,
)
from benchmarks.mixed_graphs import simulate_mixed_graph
from benchmarks.peers.external import CORE_COUNT
from benchmarks.peers.mixed import fit_glmnet_loop

SEEDS = range(2000, 2003)
GRAPHS = {
    "500 x 40": partial(simulate_mixed_graph, n=500, p=40),
    "500 x 40, strong edges": partial(simulate_mixed_graph, n=500, p=40, strength=0.45),
    "500 x 40, rare levels": partial(simulate_mixed_graph, n=500, p=40, rare=True),
    "3,000 x 40, dense": partial(simulate_mixed_graph, n=3000, p=40, degree=6, strength=0.15),
    "200 x 120": partial(simulate_mixed_graph, n=200, p=120, shares=(0.7, 0.15, 0.15)),
}


def list_pairs(names, matrix):
    return {frozenset((names[j], names[k])) for j, k in zip(*matrix.nonzero(), strict=True)}


def benchmark_errors():
    """The default against a glmnet loop with EBIC and the AND rule; means of 3 draws"""
    for name, draw in GRAPHS.items():
        rows = []
        for seed in SEEDS:
            data, truth = draw(np.random.default_rng(seed))
            (slopes,) = fit_glmnet_loop(data)[1]
            jaxpl_pairs = list_pairs(data.columns, jaxpl.fit(data).adjacency)
            peer_pairs = list_pairs(data.columns, slopes * slopes.T)
            scores = [2 * len(found & truth) / (len(found) + len(truth)) for found in (jaxpl_pairs, peer_pairs)]
            rows.append(
                [len(jaxpl_pairs & truth) / len(truth), len(jaxpl_pairs - truth) / max(len(jaxpl_pairs), 1), *scores]
            )
        yield {"graph": name} | dict(zip(("found", "false share", "F1", "F1 of glmnet"), np.mean(rows, 0), strict=True))


def benchmark_noise():
    """Edges of the default among unlinked features, in 10 draws; the limit is p / 50 + 2"""
    cases = {
        "500 x 40": {"n": 500, "p": 40},
        "500 x 40, rare levels": {"n": 500, "p": 40, "rare": True},
        "100 x 100, rare levels": {"n": 100, "p": 100, "rare": True},
        "300 x 50, categorical with 8 to 16 levels": {"n": 300, "p": 50, "shares": (0, 0, 1), "levels": (8, 16)},
        "300 x 100, ordinal with rare levels": {"n": 300, "p": 100, "shares": (0, 1, 0), "rare": True},
    }
    for name, case in cases.items():
        draws = (
            simulate_mixed_graph(np.random.default_rng(SEEDS[0] + draw_index), degree=0, **case).data
            for draw_index in range(10)
        )
        counts = [len(jaxpl.fit(data).edges) for data in draws]
        yield {"table": name, "mean": np.mean(counts), "most": max(counts), "limit": case["p"] / 50 + 2}


def read_autism_table():
    table = read_real_table("autism_large")
    types = pd.read_csv(DATA_DIRECTORY / "data" / "autism_large_types.csv", index_col="name")
    return table.astype(dict.fromkeys(types.index[types["type"] == "c"], "category"))


def benchmark_speed():
    """Against glmnet, and against our own Ising fit; `overlap` is the Jaccard index of the edges"""
    if has_real_data():
        (peer, (slopes,)) = fit_glmnet_loop(table := read_autism_table())
        (timing, _) = run_isolated(time_entry_point, "fit", table, {})
        jaccard_index = compute_jaccard_index(timing.result.adjacencies[0], slopes * slopes.T)
        yield build_comparison_row("the default on `autism_large`; one core", peer, timing, overlap=jaccard_index)
    rng = np.random.default_rng(SEEDS[0])
    alphas = np.geomspace(0.4, 0.04, 20)
    table = simulate_mixed_graph(rng, 2000, 500, (0.8, 0, 0.2), sweeps=10).data
    peer, slopes = fit_glmnet_loop(table, alphas, CORE_COUNT)
    timing, _ = run_isolated(time_entry_point, "fit_path", table, {"alphas": alphas})
    jaccard_index = compute_jaccard_index(timing.result.adjacencies[12], slopes[12] + slopes[12].T)
    yield build_comparison_row(
        "a path on 2,000 x 500, a fifth categorical; all cores", peer, timing, overlap=jaccard_index
    )
    table = simulate_mixed_graph(rng, 4000, 135, (0, 1, 0), degree=4, strength=0.2, levels=(6, 6)).data
    binarised = table.apply(lambda data: data.cat.codes > 2)
    for job, keywords in {"the default": {}, "alpha 0.03": {"alpha": 0.03}, "EBIC": {"select": "ebic"}}.items():
        peer, timing = (run_isolated(time_entry_point, "fit", data, keywords)[0] for data in (binarised, table))
        jaccard_index = compute_jaccard_index(timing.result.adjacencies[0], peer.result.adjacencies[0])
        yield build_comparison_row(f"ordinal 4,000 x 135, {job}; peer Ising", peer.warm, timing, overlap=jaccard_index)


if __name__ == "__main__":
    run_suites(benchmark_errors, benchmark_noise, benchmark_speed)
