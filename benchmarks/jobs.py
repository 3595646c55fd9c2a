"""The matrix's tables and jobs, and what each job is compared with."""

import tempfile
from functools import partial

import numpy as np
import pandas as pd

import jaxpl
from benchmarks import baselines, cells
from benchmarks.mixed_graphs import simulate_mixed_graph

GRID = np.geomspace(0.8, 0.15, 10)
FINE_GRID = np.geomspace(0.5, 0.03, 20)
ALPHA = 0.25
PERMUTATIONS = 200


def simulate_hub(n, p):
    values = np.random.default_rng(0).standard_normal((n, p))
    values[:, 1:] += 0.7 * values[:, :1]
    return pd.DataFrame(values)


def simulate_blocks(n, p):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        0.99**0.5 * rng.standard_normal((n, p // 20 + 1)).repeat(20, 1)[:, :p] + 0.1 * rng.standard_normal((n, p))
    )


def simulate_rare_items(n, p):
    latent = jaxpl.simulate(n, p).data
    return (latent > latent.quantile(1 - max(0.02, 8 / n))).astype(float)


def simulate_family(family, n, p):
    return jaxpl.simulate(n, p, family=family, degree=3).data


def simulate_levels(shares, n, p):
    return simulate_mixed_graph(np.random.default_rng(0), n, p, shares, sweeps=8).data


def simulate_counts(n, p):
    import anndata

    return anndata.AnnData(cells.simulate_counts(n, p))


simulate_ordinal = partial(simulate_levels, (0, 1, 0))
simulate_categorical = partial(simulate_levels, (0.7, 0, 0.3))
simulate_gaussian = partial(simulate_family, "gaussian")
simulate_ising = partial(simulate_family, "ising")
SHAPES = {
    "tiny": (simulate_gaussian, 300, 20),
    "medium": (simulate_gaussian, 150, 1500),
    "tall": (simulate_gaussian, 50_000, 100),
    "wide": (simulate_gaussian, 60, 20_000),
    "square": (simulate_gaussian, 3000, 3000),
    "hub": (simulate_hub, 2500, 2001),
    "blocks": (simulate_blocks, 200, 1000),
    "tiny binary": (simulate_ising, 300, 20),
    "tall binary": (simulate_ising, 50_000, 100),
    "rare binary": (simulate_rare_items, 3000, 300),
    "mixed": (partial(simulate_family, "mixed"), 400, 400),
    "survey": (simulate_gaussian, 1800, 45),
    "ordinal": (simulate_ordinal, 1200, 35),
    "tall ordinal": (simulate_ordinal, 15_000, 70),
    "categorical": (simulate_categorical, 700, 30),
    "wide categorical": (simulate_categorical, 900, 100),
    "sparse": (simulate_counts, 15_000, 1200),
}


def split_layers(table):
    return {"a": table.iloc[:, ::2], "b": table.iloc[:, 1::2]}


def mask_at_random(table):
    return table.mask(np.random.default_rng(0).random(table.shape) < 0.1)


def draw_covariates(table):
    return pd.DataFrame(np.random.default_rng(0).standard_normal((len(table), 5)), table.index)


def fit_save_and_load(table):
    with tempfile.TemporaryDirectory() as directory:
        jaxpl.fit(table, alpha=ALPHA).save(directory)
        return jaxpl.load(directory)


def preprocess_layers(table):
    return jaxpl.fit(split_layers(table), alpha=ALPHA, penalty_weights={("a", "b"): 0.8})


def fit_with_covariates(table):
    return jaxpl.fit(table, alpha=ALPHA, covariates=draw_covariates(table))


def flag_second_half(table):
    return np.arange(len(table)) >= len(table) // 2


def compare_halves(table):
    return jaxpl.compare(table, flag_second_half(table), permutations=PERMUTATIONS)


def fit_with_regulators(adata):
    return jaxpl.fit(adata, transform="pearson", regulators=baselines.list_regulators(adata))


def build_fit_and_call(method):
    def run_job(table):
        network = jaxpl.fit(table, alpha=ALPHA)
        getattr(network, method)()
        return network

    return run_job


def build_path_job(alphas):
    return lambda table: jaxpl.fit_path(table, alphas)[-1]


def build_fit_job(**keywords):
    return partial(jaxpl.fit, **keywords)


def build_loop_baseline(alphas=(ALPHA,), fit_count=1, row_fraction=1.0):
    return partial(baselines.time_sklearn_loop, alphas=alphas, fit_count=fit_count, row_fraction=row_fraction)


def build_pyhuge_baseline(job, alphas=GRID):
    return partial(baselines.time_pyhuge, job, alphas=alphas)


def build_estimator_job(name, **keywords):
    return lambda table: getattr(jaxpl, name)(**keywords).fit(table).network_


EXTREME_SHAPES = ("tiny", "tall", "wide", "square", "hub", "blocks")
BINARY_SHAPES = ("tiny binary", "tall binary", "rare binary")
TYPICAL_SHAPES = ("tiny", "medium")
time_glmnet_ebic = partial(baselines.time_glmnet, "ebic", alphas=FINE_GRID)
time_ric = build_pyhuge_baseline("select_by_ric")
time_stars = build_pyhuge_baseline("select_by_stars")
time_half_samples = build_loop_baseline(fit_count=100, row_fraction=0.5)
time_resamples = build_loop_baseline(fit_count=200)
time_one_alpha = build_pyhuge_baseline("fit_path", [ALPHA])
time_edge_tests = build_pyhuge_baseline("fit_path_and_product")
time_qgraph = partial(baselines.time_qgraph, count=PERMUTATIONS)
time_ordinal_loop = build_loop_baseline(FINE_GRID)  # no peer fits this model
# Job, interface: (what to run, its baseline, the shapes).
JOBS = {
    ("default", "function"): (jaxpl.fit, time_ric, (*EXTREME_SHAPES, "medium")),
    ("path", "function"): (build_path_job(GRID), build_pyhuge_baseline("fit_path"), (*EXTREME_SHAPES, "medium")),
    ("symmetric", "function"): (build_fit_job(coupling="symmetric"), build_loop_baseline(), (*EXTREME_SHAPES, "mixed")),
    ("concord", "function"): (build_fit_job(coupling="concord", alpha=ALPHA), build_loop_baseline(), TYPICAL_SHAPES),
    ("and", "function"): (build_fit_job(coupling="and", alpha=ALPHA), time_one_alpha, TYPICAL_SHAPES),
    ("Ising default", "function"): (jaxpl.fit, time_glmnet_ebic, BINARY_SHAPES),
    ("Ising path", "function"): (
        build_path_job(FINE_GRID),
        partial(baselines.time_glmnet, "path", alphas=FINE_GRID),
        BINARY_SHAPES,
    ),
    ("Ising symmetric", "function"): (build_fit_job(coupling="symmetric"), time_glmnet_ebic, BINARY_SHAPES),
    ("mixed default", "function"): (jaxpl.fit, build_loop_baseline(), ("mixed",)),
    ("EBIC", "function"): (
        build_fit_job(select="ebic"),
        build_loop_baseline(np.geomspace(0.8, 0.15, 35)),
        TYPICAL_SHAPES,
    ),
    ("cross-validation", "function"): (
        build_fit_job(select="cv", alphas=GRID),
        build_loop_baseline(GRID, 5, 0.8),
        TYPICAL_SHAPES,
    ),
    ("StARS", "function"): (build_fit_job(select="stars", alphas=GRID), time_stars, TYPICAL_SHAPES),
    ("edge budget", "function"): (
        lambda table: jaxpl.fit(table, edges=2 * table.shape[1]),
        build_loop_baseline(GRID),
        TYPICAL_SHAPES,
    ),
    ("layers", "function"): (preprocess_layers, build_loop_baseline(), TYPICAL_SHAPES),
    ("covariates", "function"): (fit_with_covariates, build_loop_baseline(), TYPICAL_SHAPES),
    ("missing values", "function"): (
        lambda table: jaxpl.fit(mask_at_random(table), alpha=ALPHA),
        build_loop_baseline(fit_count=3),
        TYPICAL_SHAPES,
    ),
    ("ranks", "function"): (build_fit_job(alpha=ALPHA, transform="rank"), build_loop_baseline(), TYPICAL_SHAPES),
    ("fit and refit", "function"): (
        lambda table: jaxpl.fit(table, alpha=ALPHA).refit(),
        build_loop_baseline(),
        TYPICAL_SHAPES,
    ),
    ("fit and diagnostics", "function"): (build_fit_and_call("diagnostics"), build_loop_baseline(), TYPICAL_SHAPES),
    ("fit, report, save and load", "function"): (fit_save_and_load, build_loop_baseline(), TYPICAL_SHAPES),
    ("stability selection", "function"): (jaxpl.stability_selection, time_half_samples, TYPICAL_SHAPES),
    ("bootstrap", "function"): (partial(jaxpl.bootstrap, resamples=200), time_resamples, ("tiny", "tiny binary")),
    ("ordinal default", "function"): (jaxpl.fit, time_ordinal_loop, ("ordinal", "tall ordinal")),
    ("categorical default", "function"): (jaxpl.fit, baselines.time_mgm, ("categorical", "wide categorical")),
    ("counts default", "function"): (build_fit_job(transform="pearson"), time_ric, ("sparse",)),
    ("regulators", "function"): (fit_with_regulators, baselines.time_rustscenic, ("sparse",)),
    ("edge tests", "function"): (jaxpl.edge_tests, time_edge_tests, ("tiny", "medium", "square")),
    ("comparison", "function"): (compare_halves, time_qgraph, ("tiny", "survey")),
    ("fit and modules", "function"): (
        build_fit_and_call("modules"),
        partial(baselines.time_igraph, "modules", alpha=ALPHA),
        TYPICAL_SHAPES,
    ),
    ("fit and centralities", "function"): (
        build_fit_and_call("centrality"),
        partial(baselines.time_igraph, "paths", alpha=ALPHA),
        TYPICAL_SHAPES,
    ),
    ("default", "estimator"): (build_estimator_job("GaussianNetwork"), time_ric, ("tiny", "medium", "square")),
    ("Ising default", "estimator"): (
        build_estimator_job("IsingNetwork"),
        time_glmnet_ebic,
        ("tiny binary", "rare binary"),
    ),
    ("symmetric", "estimator"): (
        build_estimator_job("GaussianNetwork", coupling="symmetric"),
        build_loop_baseline(),
        ("medium",),
    ),
    # A command also reads the file, refits, runs the diagnostics, finds modules and centralities and writes the report.
    # Its baseline only reads.
    ("default", "command"): ("fit", time_ric, ("tiny", "medium", "tall", "wide", "square")),
    ("Ising default", "command"): ("fit", time_glmnet_ebic, BINARY_SHAPES),
    ("symmetric", "command"): ("fit --coupling symmetric", build_loop_baseline(), ("blocks",)),
    ("StARS", "command"): (f"fit --select stars --alphas {','.join(map(str, GRID))}", time_stars, ("medium",)),
    ("stability selection", "command"): ("stability", time_half_samples, ("medium",)),
    ("ordinal default", "command"): ("fit --family ordinal", time_ordinal_loop, ("ordinal",)),
    ("categorical default", "command"): ("fit --family c*=categorical", baselines.time_mgm, ("wide categorical",)),
    ("counts default", "command"): ("fit --transform pearson", time_ric, ("sparse",)),
    ("regulators", "command"): (
        "fit --transform pearson --regulators {regulators}",
        baselines.time_rustscenic,
        ("sparse",),
    ),
    ("edge tests", "command"): ("test", time_edge_tests, ("medium",)),
    ("comparison", "command"): (
        f"compare --by {{halves}},half --permutations {PERMUTATIONS}",
        time_qgraph,
        ("survey",),
    ),
    # It also drops cases, which takes as many fits again.
    ("bootstrap", "command"): ("bootstrap --resamples 200", build_loop_baseline(fit_count=400), ("tiny binary",)),
}
