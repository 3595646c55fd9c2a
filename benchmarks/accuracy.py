"""How well the rules and couplings recover known graphs.

python -m benchmarks.accuracy [SUITE...]
"""

import numpy as np
import pandas as pd

import jaxpl
from benchmarks import error_rates
from benchmarks.harness import DATA_DIRECTORY, has_real_data, read_real_table, run_suites
from benchmarks.peers import glasso

GRAPHS = ("chain", "random", "hub", "scale-free", "cluster")
SEEDS = range(5)


def align_true_and_fitted_weights(simulation, edges):
    """Return the true and the fitted weights of the true edges, strongest first."""
    merged = simulation.edges.merge(edges, "left", on=["source", "target"], suffixes=("", "_fit"))
    return merged["weight"].to_numpy(), merged["weight_fit"].fillna(0).to_numpy()


def benchmark_default():
    """Mean F1 with no options, against pyhuge's default (RIC) and the graphical lasso with EBIC"""
    from benchmarks.peers import huge

    for n, p in ((100, 500), (120, 400), (400, 200), (500, 150)):
        simulations = [
            jaxpl.simulate(n, p, graph=graph, degree=degree, seed=seed)
            for graph in GRAPHS
            for seed, degree in enumerate((2, 2, 3, 4))
        ]
        jaxpl_scores = [simulation.score(jaxpl.fit(simulation.data).edges).f1 for simulation in simulations]
        peer_scores = [
            simulation.score(
                glasso.convert_to_edge_table(huge.select_by_ric(simulation.data)[1], simulation.data.columns)
            ).f1
            for simulation in simulations
        ]
        yield {
            "shape": f"{n} x {p}, five kinds of graph",
            "jaxpl": np.mean(jaxpl_scores),
            "peer": np.mean(peer_scores),
            "peer is": "RIC",
        }
    simulations = [jaxpl.simulate(500, 20, degree=3.8, seed=seed) for seed in range(20)]
    jaxpl_scores = [simulation.score(jaxpl.fit(simulation.data).edges).f1 for simulation in simulations]
    peer_scores = [simulation.score(glasso.select_by_ebic(simulation.data)).f1 for simulation in simulations]
    yield {
        "shape": "500 x 20, a fifth of pairs linked",
        "jaxpl": np.mean(jaxpl_scores),
        "peer": np.mean(peer_scores),
        "peer is": "EBIC glasso",
    }


def shuffle_columns(table, seed):
    return pd.DataFrame(np.random.default_rng(seed).permuted(table.to_numpy(), axis=0), table.index, table.columns)


def benchmark_noise():
    """The most edges in five draws of pure noise, with no options; real tables have each column shuffled"""
    rng = np.random.default_rng(0)
    tables = {
        f"Gaussian {n} x {p}": pd.DataFrame(rng.standard_normal((n, p)))
        for n, p in ((30, 500), (100, 500), (1000, 100))
    }
    tables["log-normal 30 x 500"] = np.exp(tables["Gaussian 30 x 500"])
    tables["Gaussian 100 x 500, 15% missing"] = tables["Gaussian 100 x 500"].mask(rng.random((100, 500)) < 0.15)
    tables["Gaussian 60 x 420, 20% missing"] = pd.DataFrame(rng.standard_normal((60, 420))).mask(
        rng.random((60, 420)) < 0.2
    )
    if has_real_data():
        tables["all_leukaemia, 2,000 probes, unlogged"] = 2 ** read_real_table("all_leukaemia", 2000)
        tables["pbmc_lognorm, 300 cells"] = read_real_table("pbmc_lognorm").iloc[:300]
        tables["cll_drugs with cll_mutations"] = read_real_table("cll_drugs").join(read_real_table("cll_mutations"))
    for name, table in tables.items():
        counts = {
            coupling: max(len(jaxpl.fit(shuffle_columns(table, seed), coupling=coupling).edges) for seed in SEEDS)
            for coupling in ("or", "symmetric")
        }
        yield {"data": name, **counts, "p / 50 + 2": table.shape[1] / 50 + 2}
    table = tables["Gaussian 100 x 500"]
    priors = pd.DataFrame({"source": range(0, 400, 2), "target": range(1, 400, 2), "penalty_weight": 0.2})
    for name, weights in {"a cross weight of 0.5": {("a", "b"): 0.5}, "200 pairs of weight 0.2": priors}.items():
        layers = [
            {"a": noise.iloc[:, :250], "b": noise.iloc[:, 250:]}
            for noise in (shuffle_columns(table, seed) for seed in SEEDS)
        ]
        counts = {
            coupling: max(
                len(jaxpl.fit(layer_tables, coupling=coupling, penalty_weights=weights).edges)
                for layer_tables in layers
            )
            for coupling in ("or", "symmetric")
        }
        yield {"data": f"Gaussian 100 x 500, {name}", **counts, "p / 50 + 2": 12.0}


def benchmark_couplings():
    """With as many edges as the truth has: F1, and in brackets the RMS error of the true edges' weights"""
    settings = {
        "no hubs, 200 x 100": (200, "random"),
        "hubs, 200 x 100": (200, "hub"),
        "scale-free, 80 x 100": (80, "scale-free"),
    }
    simulations = {
        name: [jaxpl.simulate(n, 100, graph=graph, degree=3, seed=seed) for seed in SEEDS]
        for name, (n, graph) in settings.items()
    }

    def fit_edges(method, table, count):
        if method == "graphical lasso":
            candidates = []
            for edges in glasso.iterate_path(table, 100, 0.03):
                candidates.append(edges)
                if len(edges) >= count:
                    break
            return min(candidates, key=lambda edges: abs(len(edges) - count))
        network = jaxpl.fit(table, coupling=method.split(",")[0], edges=count)
        return (network.refit() if "refit" in method else network).edges

    for method in ("and", "or", "symmetric", "concord", "graphical lasso", "symmetric, refit"):
        row = {"method": method}
        for name, group in simulations.items():
            fits = [(simulation, fit_edges(method, simulation.data, len(simulation.edges))) for simulation in group]
            error = np.mean(
                [np.sqrt(np.mean(np.subtract(*align_true_and_fitted_weights(*pair)) ** 2)) for pair in fits]
            )
            row[name] = f"{np.mean([simulation.score(edges).f1 for simulation, edges in fits]):.2f} ({error:.2f})"
        if has_real_data():
            consensus = set(
                map(frozenset, pd.read_csv(DATA_DIRECTORY / "data" / "sachs_consensus_edges.csv").to_numpy())
            )
            found = set(
                map(frozenset, fit_edges(method, np.log(read_real_table("sachs")), 18)[["source", "target"]].to_numpy())
            )
            row["sachs (log), in the consensus"] = f"{len(found & consensus)} of {len(found)}"
        yield row


def benchmark_missing_values():
    """Missing values at 400 x 90: F1, and the size of the 20 strongest weights relative to the complete data's"""
    results = {}
    for seed in range(10):
        simulation = jaxpl.simulate(400, 90, degree=3, seed=seed)
        rng = np.random.default_rng(seed)
        masked = simulation.data.mask(rng.random(simulation.data.shape) < 0.15)
        layers = {"first": simulation.data.iloc[:, :45], "second": simulation.data.iloc[133:, 45:]}
        filled = masked.fillna(jaxpl.fit(masked.fillna(masked.mean())).predict(masked))
        fits = {
            "complete": jaxpl.fit(simulation.data),
            "15% of cells missing": jaxpl.fit(masked),
            "the same, filled with means": jaxpl.fit(masked.fillna(masked.mean())),
            "the same, filled with conditional means": jaxpl.fit(filled),
            "a layer missing for a third of the samples": jaxpl.fit(layers),
            "the same, those samples dropped": jaxpl.fit(layers, missing="drop"),
        }
        complete_size = np.abs(align_true_and_fitted_weights(simulation, fits["complete"].edges)[1][:20]).mean()
        for name, network in fits.items():
            score = simulation.score(network.edges)
            size = np.abs(align_true_and_fitted_weights(simulation, network.edges)[1][:20]).mean() / complete_size
            results.setdefault(name, []).append((score.f1, (1 - score.precision) * len(network.edges), size))
    for name, runs in results.items():
        yield {"data": name, **dict(zip(("F1", "false edges", "size"), np.mean(runs, axis=0), strict=True))}


def benchmark_stability():
    """Stability selection at 300 x 200 with pfer 5: means of five draws"""
    for graph in ("chain", "random", "hub", "empty"):
        runs = []
        for seed in SEEDS:
            simulation = jaxpl.simulate(300, 200, graph=graph, seed=seed)
            edges = jaxpl.stability_selection(simulation.data, pfer=5).edges
            score = simulation.score(edges)
            runs.append(((1 - score.precision) * len(edges), score.recall if graph != "empty" else np.nan))
        yield {
            "graph": graph,
            **dict(zip(("false edges", "share of true edges found"), np.mean(runs, axis=0), strict=True)),
        }


def benchmark_regulators():
    """On bsubtilis, the pairs of a known regulator and a known target, ranked: how many known ones lead"""
    from sklearn.metrics import average_precision_score

    from benchmarks.peers.scenic import fit_grnboost

    if not has_real_data():
        return
    table = read_real_table("bsubtilis")
    known = pd.read_csv(DATA_DIRECTORY / "data" / "bsubtilis_known_edges.csv.gz")
    names = [
        name for name in pd.read_csv(DATA_DIRECTORY / "data" / "bsubtilis_regulators.csv")["name"] if name in table
    ]
    pairs = pd.MultiIndex.from_product([known["regulator"].unique(), known["target"].unique()])
    pairs = pairs[pairs.get_level_values(0) != pairs.get_level_values(1)]
    is_known = pairs.isin(pd.MultiIndex.from_frame(known))
    scaled = (table - table.mean()) / table.std()

    def fit_slopes(**options):
        return jaxpl.fit(table, regulators=names, **options).edges.set_index(["source", "target"])["weight"]

    rankings = {
        "jaxpl, default": fit_slopes,
        "jaxpl, alpha 0.1": lambda: fit_slopes(alpha=0.1),
        "absolute correlation": lambda: (scaled[names].T @ scaled).stack(),
        "rustscenic": lambda: fit_grnboost(table, names)[1].set_index(["source", "target"])["importance"],
    }
    for name, ranking in rankings.items():
        score = ranking().abs().reindex(pairs, fill_value=0).to_numpy()
        top = np.argsort(-score)[: min(1000, np.count_nonzero(score))]
        yield {
            "ranked by": name,
            "known among the top 1,000": is_known[top].sum(),
            "average precision": average_precision_score(is_known, score),
        }


if __name__ == "__main__":
    run_suites(
        benchmark_default,
        benchmark_noise,
        benchmark_couplings,
        benchmark_missing_values,
        benchmark_stability,
        benchmark_regulators,
        *error_rates.SUITES,
    )
