"""Check every claim about error rates on adversarial data. These are suites of `benchmarks.accuracy`."""

from functools import partial

import numpy as np
import pandas as pd

import jaxpl
from benchmarks import hard_cases as hard
from benchmarks import level_cases
from benchmarks.harness import DATA_DIRECTORY, has_real_data, read_real_table

FIRST_SEED = 1000  # the rules' constants were chosen on seeds below 20
CASES = {
    "plain, 200 x 100": hard.simulate_plain,
    "plain, 100 x 400": partial(hard.simulate_plain, n=100, p=400),
    "questionnaire, 600 x 24": hard.simulate_questionnaire,
    "questionnaire, 6,000 x 24": partial(hard.simulate_questionnaire, n=6000),
    "mediators, 500 x 25": hard.simulate_mediators,
    "pathways, 5,000 x 50": hard.simulate_pathways,
    "tight chains, 250 x 1,000, five hidden factors of 0.1%": hard.simulate_operons,
    "the same, one of 2%": partial(hard.simulate_operons, hidden=0.02, count=1),
    "a star, 500 x 400": hard.simulate_driven,
    "a star, 100 x 400": partial(hard.simulate_driven, n=100),
    "5 drivers, 200 x 500": partial(hard.simulate_driven, n=200, p=500, drivers=5, second=0.4),
    "20 drivers, 100 x 1,000": partial(hard.simulate_driven, n=100, p=1000, drivers=20, second=0.3),
    "2 binary drivers, 500 x 200": hard.simulate_driven_items,
    "multivariate t, 200 x 100": hard.simulate_heavy_tails,
    "multivariate t questionnaire": partial(hard.simulate_heavy_tails, base=hard.simulate_questionnaire),
    "one sample times 8": hard.simulate_one_sample_times_8,
    "one sample set to 999": hard.simulate_one_sample_999,
    "40 subjects x 5 visits, `groups`": hard.simulate_repeated_measures,
    "20 diaries x 20 days, `groups`": hard.simulate_diaries,
    "60 binary diaries x 10 days, `groups`": hard.simulate_binary_diaries,
    "strong chain, 5,000 x 25, 40% missing": partial(hard.simulate_strong_chain, missing_fraction=0.4),
    "80 beside 40 log-normal features": hard.simulate_beside_log_normal,
    "mixed, 1,000 x 40": hard.simulate_mixed,
}
BINARY_CASES = {
    "binary, 600 x 40": partial(hard.simulate_mixed, n=600, binary=40),
    "2% items, 3,000 x 60": hard.simulate_rare_items,
}
LEVEL_CASES = {
    "plain, 600 x 21": level_cases.simulate_levels,
    "strong edges": partial(level_cases.simulate_levels, size=0.5),
    "rare levels": partial(level_cases.simulate_levels, size=0.35, rare=4.0),
    "a covariate": level_cases.simulate_confounded,
    "15% missing": partial(hard.simulate_missing_values, base=level_cases.simulate_levels),
    "150 subjects x 4 visits, `groups`": level_cases.simulate_visits,
    "300 x 70, with rare levels": partial(level_cases.simulate_levels, n=300, p=70, size=0.4, rare=4.0),
}


def draw_cases(simulate_case, count=10):
    return [simulate_case(np.random.default_rng(FIRST_SEED + seed)) for seed in range(count)]


def format_error_rates(edge_counts):
    """Format, over all draws, the fraction of reported edges that are false and of true edges that were found."""
    true, false, total = np.sum(edge_counts, axis=0)
    return f"{false / max(true + false, 1):.0%} / {true / max(total, 1):.0%}"


def benchmark_hard_data():
    """With no options: false share / found, over 10 draws. Peers get mean-imputed data"""
    from benchmarks.peers import glasso, huge

    for name, simulate_case in CASES.items():
        cases = draw_cases(simulate_case)
        fits = [jaxpl.fit(case.data, **case.options) for case in cases]
        edge_counts = [case.count_edges(fit.edges) for case, fit in zip(cases, fits, strict=True)]
        filled = [(case, case.data.fillna(case.data.mean())) for case in cases]
        # All correlations are near 1 in this case, and the graphical lasso does not converge.
        is_glasso_divergent = simulate_case is hard.simulate_one_sample_999
        yield {
            "data": name,
            "jaxpl": format_error_rates(edge_counts),
            "false edges": np.mean(edge_counts, axis=0)[1],
            "`false_edges`": np.mean([fit.run["selection"].get("false_edges", np.nan) for fit in fits]),
            "`symmetric`": format_error_rates(
                [case.count_edges(jaxpl.fit(case.data, coupling="symmetric", **case.options).edges) for case in cases]
            ),
            "pyhuge, RIC": format_error_rates(
                [
                    case.count_edges(glasso.convert_to_edge_table(huge.select_by_ric(table)[1], table.columns))
                    for case, table in filled
                ]
            ),
            "graphical lasso, EBIC": ""
            if is_glasso_divergent
            else format_error_rates([case.count_edges(glasso.select_by_ebic(table)) for case, table in filled]),
        }


def benchmark_known_pairs():
    """Of the default's 1,000 strongest edges among `pbmc_lognorm` genes with a known partner, those that are known"""
    if has_real_data():
        known = pd.read_csv(DATA_DIRECTORY / "data" / "pbmc_known_edges.csv.gz").to_numpy()[:, :2]
        ends = jaxpl.fit(read_real_table("pbmc_lognorm")).edges[["source", "target"]]
        strongest = ends[ends.isin(set(known.ravel())).all(axis=1)].head(1000).to_numpy()
        yield {"edges": len(ends), "known": len(set(map(frozenset, strongest)) & set(map(frozenset, known)))}


def benchmark_edge_tests(cases=CASES | BINARY_CASES):
    """At fdr=0.1: false share / found over 10 draws, and how often 95% intervals cover"""
    for name, simulate_case in cases.items():
        edge_counts = []
        covered = []
        linked = []
        for case in draw_cases(simulate_case):
            edges = jaxpl.edge_tests(case.data, fdr=1, **case.options).edges
            edge_counts.append(case.count_edges(edges[edges["q_value"] <= 0.1]))
            covered += list(
                (edges["lower"] <= case.get_true_weights(edges)) & (case.get_true_weights(edges) <= edges["upper"])
            )
            linked += list(case.get_true_weights(edges) != 0)
        covered = np.array(covered)
        yield {
            "data": name,
            "tests": format_error_rates(edge_counts),
            "cover, all": covered.mean(),
            "edges": covered[linked].mean(),
        }


def benchmark_unlinked_halves():
    """Real tables (up to 1,000 features) with every second feature's rows shuffled together, at fdr=0.05"""
    for name in ("all_leukaemia", "pbmc_lognorm", "bsubtilis", "spi_binary") if has_real_data() else ():
        table = read_real_table(name).iloc[:, :1000]
        crossing = []
        for rng in draw_cases(lambda rng: rng, 3):
            half = table.iloc[rng.permutation(len(table)), 1::2].set_axis(table.index)
            edges = jaxpl.edge_tests(table.iloc[:, ::2].join(half)).edges
            crossing += list(edges["source"].isin(half.columns) != edges["target"].isin(half.columns))
        null_spread = jaxpl.edge_tests(table).run["selection"]["null_spread"]
        yield {
            "data": name,
            "spread": null_spread,
            "discoveries": len(crossing) / 3,
            "share crossing": np.mean(crossing),
        }


def benchmark_resampling():
    """Stability selection at pfer=1: means of 10 draws"""
    noise = partial(hard.simulate_clear_pairs, weight=0.0)
    priors = pd.DataFrame({"source": range(0, 100, 2), "target": range(1, 100, 2), "penalty_weight": 0.3})
    jobs = {
        "100 clear edges, 5 layers": (hard.simulate_clear_pairs, 5, None),
        "the same, 20 layers": (hard.simulate_clear_pairs, 20, None),
        "noise, 20 layers": (noise, 20, None),
        "noise, 50 pairs of weight 0.3": (noise, 1, priors),
        "80 beside 40 log-normal features, 3 layers": (hard.simulate_beside_log_normal, 3, None),
        "mediators": (hard.simulate_mediators, 1, None),
        "questionnaire": (hard.simulate_questionnaire, 1, None),
        **{name: (CASES[name], 1, None) for name in ("5 drivers, 200 x 500", "20 drivers, 100 x 1,000")},
    }
    for name, (simulate_case, layers, weights) in jobs.items():
        select = partial(jaxpl.stability_selection, pfer=1, penalty_weights=weights)
        mean_counts = np.mean(
            [
                case.count_edges(select(hard.split_layers(case.data, layers)).edges)
                for case in draw_cases(simulate_case)
            ],
            axis=0,
        )
        yield {"data": name, "false": mean_counts[1], "true": mean_counts[0], "of": mean_counts[2]}


def benchmark_strength_intervals():
    """How often the bootstrap's intervals of strength and of weights cover at alpha=0, over 20 draws"""
    for name, simulate_case in {
        "plain, 200 x 12": partial(hard.simulate_plain, p=12),
        "questionnaire": hard.simulate_questionnaire,
    }.items():
        is_strength_covered = []
        is_weight_covered = []
        for case in draw_cases(simulate_case, 20):
            result = jaxpl.bootstrap(case.data, alpha=0, resamples=256)
            strength = pd.Series(np.abs(case.weights).sum(axis=1))
            is_strength_covered += list(
                strength.between(result.nodes["strength_lower"], result.nodes["strength_upper"])
            )
            weight = pd.Series(case.get_true_weights(result.edges))
            is_weight_covered += list(weight.between(result.edges["lower"], result.edges["upper"]))
        yield {"data": name, "cover": np.mean(is_strength_covered), "cover, weights": np.mean(is_weight_covered)}


def benchmark_equal_groups(cases=None, count=200):
    """Equal networks: the share of 200 draws in which a test rejects at 0.05, with 59 permutations"""
    cases = cases or {
        "450 and 150, other means and scales": hard.simulate_equal_networks,
        "200 pairs, other means and scales": hard.simulate_equal_paired_networks,
        "450 and 150, binary, other prevalences": hard.simulate_equal_couplings,
    }
    for name, simulate_case in cases.items():
        results = (
            jaxpl.compare(case.data, permutations=59, **case.options) for case in draw_cases(simulate_case, count)
        )
        rejected = [
            [*(result.tests["p_value"] <= 0.05), len(result.edges) > 0, (result.nodes["q_value"] <= 0.2).any()]
            for result in results
        ]
        titles = ("largest difference", "total strength", "any edge", "any node, at 0.2")
        yield {"groups": name, **dict(zip(titles, np.mean(rejected, axis=0), strict=True))}


def benchmark_differing_groups():
    """15 edges removed from a chain of 150, at fdr=0.1: false share / found. Then real tables split at random"""
    for groups in (2, 3):
        cases = draw_cases(partial(hard.simulate_chains, groups=groups))
        edge_counts = [
            case.count_edges(jaxpl.compare(case.data, fdr=0.1, permutations=0, **case.options).edges) for case in cases
        ]
        yield {"data": f"{groups} groups of 500", "result": format_error_rates(edge_counts)}
    for name in ("all_leukaemia", "spi_binary", "adhd") if has_real_data() else ():
        table = read_real_table(name).drop(columns="group", errors="ignore")
        splits = [rng.permutation(len(table)) % 2 for rng in draw_cases(lambda rng: rng)]
        empty_count = sum(jaxpl.compare(table, by, permutations=0).edges.empty for by in splits)
        yield {"data": name, "result": f"no discovery in {empty_count} of 10"}


def benchmark_level_tests():
    """Ordinal and categorical nodes among others, at fdr=0.1: false share / found, and how often intervals cover"""
    yield from benchmark_edge_tests(LEVEL_CASES)
    for name, rare in {"6 edges differ, 500 and 500": 0.0, "the same, with rare levels": 4.0}.items():
        cases = draw_cases(partial(level_cases.simulate_two_groups, sizes=(500, 500), changed=6, size=0.25, rare=rare))
        results = [jaxpl.compare(case.data, fdr=0.1, permutations=0, **case.options) for case in cases]
        yield {
            "data": name,
            "tests": format_error_rates(
                [case.count_edges(result.edges) for case, result in zip(cases, results, strict=True)]
            ),
        }


def benchmark_level_groups():
    """The same kinds of node in equal networks: the share of 40 draws in which a test rejects at 0.05"""
    return benchmark_equal_groups(
        {"450 and 150, other shares of levels": partial(level_cases.simulate_two_groups, p=7, size=0.3)}, 40
    )


SUITES = (
    benchmark_hard_data,
    benchmark_known_pairs,
    benchmark_edge_tests,
    benchmark_unlinked_halves,
    benchmark_resampling,
    benchmark_strength_intervals,
    benchmark_equal_groups,
    benchmark_differing_groups,
    benchmark_level_tests,
    benchmark_level_groups,
)
