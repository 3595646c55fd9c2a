"""jaxpl beside the fastest peer on the same problem, with the answers checked. Times are in seconds.

python -m benchmarks.speed [SUITE...]
"""

import gzip
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import jaxpl
from benchmarks.harness import (
    DATA_DIRECTORY,
    GRID,
    SCRATCH_DIRECTORY,
    build_comparison_row,
    compute_jaccard_index,
    has_real_data,
    read_peak_memory,
    read_real_table,
    require_agreement,
    run_isolated,
    run_suites,
    time_call,
    time_entry_point,
    time_fastest_run,
    time_first_and_warm,
    time_python_process,
)
from benchmarks.peers import concord, logistic


def time_pyhuge(job, table, *arguments):
    from benchmarks.peers import huge

    return time_fastest_run(getattr(huge, job), table, *arguments), read_peak_memory()


def benchmark_gaussian():
    """Gaussian paths of 10 alphas, against pyhuge"""
    tables = {}
    if has_real_data():
        tables = {
            "all_leukaemia": read_real_table("all_leukaemia"),
            "its first 60 samples": read_real_table("all_leukaemia").iloc[:60],
            "its top 2,000": read_real_table("all_leukaemia", 2000),
            "pbmc_lognorm": read_real_table("pbmc_lognorm"),
        }
    for n, p, graph in ((30, 5000, "scale-free"), (400, 6000, "cluster"), (5000, 1000, "hub")):
        tables[f"{graph}, {n:,} x {p:,}"] = jaxpl.simulate(n, p, graph=graph, degree=6).data
    for name, table in tables.items():
        (peer, graphs), peer_memory = run_isolated(time_pyhuge, "fit_path", table, GRID)
        timing, memory = run_isolated(time_entry_point, "fit_path", table, {"alphas": GRID, "transform": "none"}, 5)
        require_agreement(
            (jaccard_index := compute_jaccard_index(graphs[-1], timing.result.adjacencies[-1])) > 0.95, name
        )
        yield build_comparison_row(
            name, peer, timing, **{"GB": memory, "peer GB": peer_memory, "same edges": jaccard_index}
        )


def benchmark_ising():
    """Ising paths of 20 alphas against the faster of adelie and glmnet, and default fits against glmnet with EBIC"""
    if not has_real_data():
        return
    cells = (read_real_table("pbmc_lognorm") > 0).astype(float)
    tables = {name: read_real_table(name) for name in ("spi_binary", "news20_w100", "hnsc_mutations")}
    tables["pbmc_lognorm > 0"] = cells.loc[:, cells.mean() < 0.99]
    for (name, table), ends in zip(tables.items(), ((0.6, 0.02), (0.5, 0.01), (0.45, 0.07), (0.7, 0.05)), strict=True):
        grid = np.geomspace(*ends, 20)
        peer, slopes = min(
            (
                time_fastest_run(path, table.to_numpy(), grid)
                for path in (logistic.fit_adelie_path, logistic.fit_glmnet_path)
            ),
            key=lambda run: run[0],
        )
        timing, _ = run_isolated(time_entry_point, "fit_path", table, {"alphas": grid})
        require_agreement((jaccard_index := compute_jaccard_index(slopes[-1], timing.result.coefficients)) > 0.95, name)
        yield build_comparison_row(f"path, {name}", peer, timing, **{"same slopes": jaccard_index})
    for name in ("spi_binary", "news20_w100"):
        peer, slopes = time_fastest_run(logistic.fit_glmnet_ebic, tables[name].to_numpy())
        timing, _ = run_isolated(time_entry_point, "fit", tables[name], {})
        require_agreement((jaccard_index := compute_jaccard_index(slopes, timing.result.coefficients)) > 0.95, name)
        yield build_comparison_row(f"default, {name}", peer, timing, **{"same slopes": jaccard_index})


def benchmark_symmetric():
    """Shared parameters, against gconcord and against our own nodewise fits"""
    if not has_real_data():
        return
    top = read_real_table("all_leukaemia", 2000)
    full_table = read_real_table("all_leukaemia")
    peer, omega = concord.fit_gconcord(top.to_numpy(), 0.3)
    for coupling in ("concord", "symmetric"):
        timing, memory = run_isolated(time_entry_point, "fit", top, {"alpha": 0.3, "coupling": coupling})
        if coupling == "concord":
            omega.setdiag(0)
            require_agreement(compute_jaccard_index(omega, timing.result.adjacencies[-1]) > 0.99, "CONCORD's edges")
        yield build_comparison_row(f"{coupling}, top 2,000, alpha 0.3; peer gconcord", peer, timing, GB=memory)
    nodewise, _ = run_isolated(time_entry_point, "fit_path", full_table, {"alphas": [*GRID[GRID > 0.31], 0.3]})
    timing, memory = run_isolated(time_entry_point, "fit", full_table, {"alpha": 0.3, "coupling": "symmetric"})
    yield build_comparison_row(
        "symmetric, all 12,625, alpha 0.3; peer our nodewise path", nodewise.warm, timing, GB=memory
    )
    for name in ("spi_binary", "hnsc_mutations"):
        nodewise, _ = run_isolated(time_entry_point, "fit", read_real_table(name), {})
        timing, memory = run_isolated(time_entry_point, "fit", read_real_table(name), {"coupling": "symmetric"})
        yield build_comparison_row(
            f"symmetric default, {name}; peer our nodewise default", nodewise.warm, timing, GB=memory
        )


def benchmark_options():
    """What layers and missing values cost on all_leukaemia, as multiples of the plain fit"""
    if not has_real_data():
        return
    table = read_real_table("all_leukaemia")
    rng = np.random.default_rng(0)
    layers = {f"layer{i}": table.iloc[:, i::3] for i in range(3)}
    covariates = pd.DataFrame(rng.standard_normal((len(table), 5)), table.index)
    layered = {
        "covariates": covariates,
        "penalty_weights": {("layer0", "layer1"): 0.9, ("layer1", "layer2"): 1.2},
    }
    masked = table.mask(rng.random(table.shape) < 0.1)
    for name, choice in (("default", {}), ("alpha 0.3", {"alpha": 0.3})):
        plain, layered_seconds, masked_seconds = (
            time_first_and_warm(partial(jaxpl.fit, data, **choice, **extra_options)).warm
            for data, extra_options in ((table, {}), (layers, layered), (masked, {}))
        )
        yield {
            "penalty": name,
            "plain": plain,
            "layers, weights, 5 covariates": layered_seconds / plain,
            "10% missing": masked_seconds / plain,
        }


def time_separate_half_samples(table, alpha):
    rng = np.random.default_rng(0)
    halves = [np.sort(rng.permutation(len(table))[: len(table) // 2]) for _ in range(100)]
    fit = lambda rows: jaxpl.fit(table.iloc[rows], alpha=alpha).edges  # noqa: E731
    fit(halves[0])
    return time_call(lambda: [len(fit(rows)) for rows in halves])[0]


def benchmark_resampling():
    """StARS, the bootstrap and stability selection"""
    if not has_real_data():
        return
    for n, p in ((60, 4000), (128, 5000)):
        top = read_real_table("all_leukaemia", p).iloc[:n]
        (peer, graph, alpha, _), _ = run_isolated(time_pyhuge, "select_by_stars", top, GRID)
        timing, memory = run_isolated(time_entry_point, "fit", top, {"select": "stars", "alphas": GRID}, 1)
        require_agreement(compute_jaccard_index(graph, timing.result.adjacencies[-1]) > 0.95, "StARS chose other edges")
        yield build_comparison_row(f"StARS, {n} samples of the top {p:,}; peer pyhuge", peer, timing, GB=memory)
    adhd = read_real_table("adhd").drop(columns="group")
    peer, slopes = logistic.fit_glmnet_ebic(adhd.to_numpy(), resamples=1000)
    timing, memory = run_isolated(time_entry_point, "bootstrap", adhd, {"resamples": 1000})
    peer_edge_count = np.mean([matrix.multiply(matrix.T).count_nonzero() / 2 for matrix in slopes])
    require_agreement(abs(timing.result.edges["frequency"].sum() / peer_edge_count - 1) < 0.02, "edges per resample")
    yield build_comparison_row("1,000 bootstrap resamples, adhd; peer glmnet", peer, timing, GB=memory)
    full_table = read_real_table("all_leukaemia")
    timing, memory = run_isolated(time_entry_point, "stability_selection", full_table, {}, 1)
    peer = run_isolated(time_separate_half_samples, full_table, timing.result.run["selection"]["alpha"])
    yield build_comparison_row(
        "100 half-samples, all 12,625; peer 100 calls of our fit at that alpha", peer, timing, GB=memory
    )


def benchmark_missing_values():
    """1,000 bootstrap resamples of 2,800 x 25 ratings with 0.7% missing, against the same with those rows dropped"""
    rng = np.random.default_rng(0)
    traits = rng.standard_normal((2800, 5)).repeat(5, axis=1)
    ratings = pd.DataFrame(np.round(3.5 + traits + rng.standard_normal(traits.shape)).clip(1, 6))
    table = ratings.mask(rng.random(ratings.shape) < 0.007)
    kept, dropped = (
        run_isolated(time_entry_point, "bootstrap", rows, {"resamples": 1000}, 1)[0] for rows in (table, table.dropna())
    )
    for call in ("first", "warm"):
        slow = getattr(kept, call)
        fast = getattr(dropped, call)
        yield {"call": call, "imputed": slow, "rows dropped": fast, "multiple": slow / fast}


def time_start_up():
    return min(
        time_python_process(SCRATCH_DIRECTORY.name, "-c", "import jax.numpy, pandas; jax.numpy.zeros(1)")[0]
        for _ in range(5)
    )


def fit_each(entry_point, tables, keywords):
    for table in tables:
        getattr(jaxpl, entry_point)(table, **keywords)


def benchmark_first_call():
    """The first call in a new process less a warm call, in start-ups (importing JAX and pandas), by what is stored"""
    start_up = time_start_up()
    for name, entry_point, keywords, family, n, p in (
        ("default", "fit", {}, "gaussian", 300, 20),
        ("default", "fit", {}, "gaussian", 40, 3000),
        ("path", "fit_path", {"alphas": GRID}, "gaussian", 60, 2500),
        ("Ising default", "fit", {}, "ising", 1000, 60),
    ):
        table, *others = (
            jaxpl.simulate(int(n * rows), int(p * columns), family=family).data
            for rows, columns in ((1, 1), (0.7, 1.4), (1.5, 0.7), (1.3, 1.3))
        )
        row = {"job": f"{name}, {n:,} x {p:,}", "start-up": start_up}
        with tempfile.TemporaryDirectory() as same, tempfile.TemporaryDirectory() as other:
            run_isolated(fit_each, entry_point, others, keywords, JAXPL_CACHE_DIR=other)
            for stored, directory in (("nothing stored", same), ("other shapes", other), ("the same shape", same)):
                timing, _ = run_isolated(time_entry_point, entry_point, table, keywords, JAXPL_CACHE_DIR=directory)
                row[stored] = (timing.first - timing.warm) / start_up
                row[f"compilations, {stored}"] = timing.compilations
        yield row | {"warm": timing.warm}


def measure_many_shapes():
    tables = [jaxpl.simulate(200 + i, 40 + i % 7 + i // 10, seed=i).data for i in range(50)]
    timing = time_first_and_warm(lambda: [len(jaxpl.fit(table).edges) for table in tables], 0)
    before = read_peak_memory()
    time_first_and_warm(lambda: [len(jaxpl.fit(table).edges) for table in tables], 3)
    return timing.compilations, read_peak_memory() - before


def benchmark_overheads():
    """Everything around the solver"""
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)

        def time_process(*arguments):
            return time_python_process(directory, *arguments)[0]

        def build_row(job, jaxpl_value, baseline, baseline_name):
            return {
                "job": job,
                "jaxpl": jaxpl_value,
                "baseline": baseline,
                "baseline is": baseline_name,
                "multiple": jaxpl_value / baseline,
            }

        start_up = time_start_up()
        for family in ("gaussian", "ising"):
            path = jaxpl.simulate(300, 20, family=family).save(directory / family)[0]
            first, *later = (time_process("-m", "jaxpl", "fit", path, "--out", directory / "out") for _ in range(4))
            yield build_row(f"`jaxpl fit`, {family} 300 x 20, first ever", first, start_up, "importing JAX and pandas")
            yield build_row("the same, again", min(later), start_up, "the same")
        compilations, growth = run_isolated(measure_many_shapes)
        yield build_row(
            f"compilations; memory grew {growth * 1e3:.0f} MB in 200 more fits",
            compilations,
            50,
            "tables of slightly different shapes",
        )
        if not has_real_data():
            return
        table = read_real_table("all_leukaemia")
        by_rows = directory / "features_in_rows.csv.gz"
        by_rows.write_bytes(gzip.compress(table.T.rename_axis("probe").to_csv().encode()))
        for name, path in (("samples", DATA_DIRECTORY / "data" / "all_leukaemia.csv.gz"), ("features", by_rows)):
            baseline = time_first_and_warm(partial(pd.read_csv, path, index_col=0, dtype={"id": str}), 5).warm
            yield build_row(
                f"reading all_leukaemia, {name} in rows",
                time_first_and_warm(partial(jaxpl.read_table, path), 5).warm,
                baseline,
                "`pandas.read_csv`",
            )
        path = time_first_and_warm(partial(jaxpl.fit_path, table, GRID), 2)
        for name, network in (
            ("the default network", jaxpl.fit(table)),
            ("the path's 430,000 edges", path.result[-1]),
        ):
            yield build_row(
                f"tables, refit, diagnostics, report and files for {name}",
                time_call(partial(network.save, directory / "out"))[0],
                path.warm,
                "the 10-step path",
            )


if __name__ == "__main__":
    suites = (
        benchmark_gaussian,
        benchmark_ising,
        benchmark_symmetric,
        benchmark_options,
        benchmark_resampling,
        benchmark_missing_values,
        benchmark_first_call,
        benchmark_overheads,
    )
    run_suites(*suites)
