"""A seeded property test over combinations of entry point, input container and options.

`JAXPL_PROPERTY_CASES=100:400 pytest tests/test_invariants.py` runs the cases with those indices.
"""

import os
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxpl
from tests.cells import force_streaming
from tests.studies import N, P, make_pair_weights, split_layers

SEED = 826  # its first 11 cases have every value of every field, and compile few programs
CASE_INDICES = range(*map(int, os.environ.get("JAXPL_PROPERTY_CASES", "0:11").split(":")))
FEATURE_NAMES = [str(index) for index in range(P)]  # the names that an array's columns get
REGULATORS = ["1", "4", "5", "9"]
FORBIDDEN_PAIRS = [("0", "1"), ("4", "5"), ("8", "9")]  # true edges of the simulated chain
WEIGHT_TOLERANCE = 3e-3

ENTRY_POINTS = {
    "default": jaxpl.fit,
    "alpha": lambda data, **options: jaxpl.fit(data, alpha=0.1, **options),
    "ebic": lambda data, **options: jaxpl.fit(data, select="ebic", **options),
    "edges": lambda data, **options: jaxpl.fit(data, edges=5, **options),
    "cv": lambda data, **options: jaxpl.fit(data, select="cv", alphas=[0.3, 0.1], **options),
    "refit": lambda data, **options: jaxpl.fit(data, alpha=0.1, **options).refit(),
    "path": lambda data, **options: jaxpl.fit_path(data, [0.3, 0.1], **options)[-1],
    "stability": lambda data, **options: jaxpl.stability_selection(data, pairs=3, assumption="none", **options),
    "bootstrap": lambda data, **options: jaxpl.bootstrap(data, alpha=0.1, resamples=2, **options),
    "edge_tests": lambda data, **options: jaxpl.edge_tests(data, fdr=1, **options),
    "compare": lambda data, **options: jaxpl.compare(data, fdr=1, permutations=0, alpha=0.1, **options),
}
RESAMPLING_ENTRY_POINTS = ("cv", "stability", "bootstrap")  # these draw rows by position
COVARIANCE_ENTRY_POINTS = ("alpha", "ebic", "edges", "refit", "path")  # these use no more than the correlations


class Case(NamedTuple):
    entry_point: str
    container: str
    family: str
    coupling: str | None
    has_covariates: bool
    factors: int
    has_groups: bool
    missing: str | None
    transform: str | None
    has_regulators: bool
    weights: str | None


FIELD_VALUES = Case(
    entry_point=list(ENTRY_POINTS),
    container=["array", "sparse", "anndata", "polars", "layers"],
    family=["gaussian", "gaussian", "gaussian", "gaussian", "ising", "mixed", "ordinal", "categorical"],
    coupling=[None, None, None, None, "and", "or", "symmetric", "concord"],
    has_covariates=[False, True],
    factors=[0, 0, 0, 1],
    has_groups=[False, False, True],
    missing=[None, None, None, "impute", "drop"],
    transform=[None, None, "rank", "log", "pearson"],
    has_regulators=[False, False, True],
    weights=[None, "pairs", "pairs", "class"],
)


def draw_case(case_index):
    """Draw each field without replacement from its values, so that a few consecutive cases cover all of them."""

    def draw_value(field_index, values):
        cycle, position = divmod(case_index, len(values))
        return values[np.random.default_rng([SEED, field_index, cycle]).permutation(len(values))[position]]

    return Case(*(draw_value(*field) for field in enumerate(FIELD_VALUES)))


def has_conflicting_options(case):
    return (case.has_regulators and case.coupling not in (None, "or")) or (
        case.coupling == "concord" and case.family != "gaussian"
    )


def is_determined_by_covariance(case):
    needs_samples = case.has_covariates or case.factors or case.has_groups or case.missing or case.transform
    is_one_gaussian_table = case.family == "gaussian" and case.weights != "class"
    return case.entry_point in COVARIANCE_ENTRY_POINTS and is_one_gaussian_table and not needs_samples


def simulate_inputs(case, rng):
    """Return a float table, the options that have one value per sample, and the other options."""
    latent = jaxpl.simulate(N, P, graph="chain", seed=int(rng.integers(1000))).data.to_numpy(float)
    values = latent.copy()
    if case.transform == "log":
        values = np.exp(latent)
    elif case.transform == "pearson":
        values = rng.poisson(20 * rng.lognormal(0, 0.3, (N, 1)) * np.exp(0.3 * latent)).astype(float)
    discrete_count = {"gaussian": 0, "ising": P, "mixed": 4}.get(case.family, 2)
    is_binary = case.family in ("ising", "mixed")
    values[:, :discrete_count] = np.digitize(latent[:, :discrete_count], [0] if is_binary else [-0.6, 0.6])
    if case.missing:
        values[rng.random(values.shape) < 0.02] = np.nan

    sample_options = {}
    if case.has_covariates:
        sample_options["covariates"] = np.column_stack([rng.normal(size=N), rng.integers(3, size=N)])
    if case.has_groups:
        sample_options["groups"] = np.arange(N) // 2
    if case.entry_point == "compare":
        sample_options["by"] = np.arange(N) >= N // 2

    options = {"coupling": case.coupling, "missing": case.missing, "transform": case.transform, "factors": case.factors}
    if case.family in ("ordinal", "categorical"):
        options["family"] = dict.fromkeys(FEATURE_NAMES[:discrete_count], case.family)
    if case.has_regulators:
        options["regulators"] = REGULATORS
    if case.weights == "pairs":
        forbidden_rows = [(*pair, np.inf) for pair in FORBIDDEN_PAIRS]
        options["penalty_weights"] = make_pair_weights(*forbidden_rows, ("1", "7", 0.5))
    elif case.weights == "class":
        options["penalty_weights"] = {("a", "b"): np.inf}
    return pd.DataFrame(values, columns=FEATURE_NAMES), sample_options, options


def convert_table(table, container):
    if container == "array":
        return table.to_numpy()
    if container == "sparse":
        return sparse.csr_array(table.to_numpy())
    if container == "anndata":
        matrix = sparse.csr_matrix(table.to_numpy())
        return pytest.importorskip("anndata").AnnData(matrix, var=pd.DataFrame(index=table.columns))
    if container == "covariance":
        return jaxpl.Covariance(table.cov(), len(table))
    if container == "polars":
        return pytest.importorskip("polars").DataFrame(table.to_dict("list"))
    return {"a": table} if container == "layers" else table


def run_case(case, table, sample_options, options, container="frame"):
    """Return the result, or None for an InputError. Any other exception fails the test."""
    if case.weights == "class":  # an array in a layer would lose its names, so only named containers vary
        container = container if container in ("anndata", "polars") else "frame"
        data = {name: convert_table(layer, container) for name, layer in split_layers(table).items()}
    else:
        data = convert_table(table, container)
    try:
        return ENTRY_POINTS[case.entry_point](data, **sample_options, **options)
    except jaxpl.InputError:
        if has_conflicting_options(case):
            return None
        raise


def assert_no_forbidden_pair(case, result):
    networks = getattr(result, "networks", {}).values()
    edges = pd.concat([getattr(result, "frequencies", result.edges), *(network.edges for network in networks)])
    if case.entry_point == "bootstrap":  # it also lists the pairs that no fit selected
        edges = edges[(edges["weight"] != 0) | (edges["frequency"] > 0)]
    assert len(edges)
    for source, target in zip(edges["source"], edges["target"], strict=True):
        if case.has_regulators:
            assert source in REGULATORS
        if case.weights == "class":
            assert (int(source) < P // 2) == (int(target) < P // 2)
        elif case.weights == "pairs":
            assert (source, target) not in FORBIDDEN_PAIRS


def assert_same_estimates(actual, expected, variation):
    column = "weight" if "weight" in expected.edges else "difference"
    estimates = pd.concat(
        [result.edges.set_index(["source", "target"])[column] for result in (actual, expected)], axis=1
    ).fillna(0)
    np.testing.assert_allclose(*estimates.to_numpy().T, atol=WEIGHT_TOLERANCE, err_msg=variation)


def assert_round_trip(result, directory):
    result.save(directory)
    loaded = jaxpl.load(directory)
    assert type(loaded) is type(result)
    pd.testing.assert_frame_equal(loaded.edges, result.edges)
    pd.testing.assert_frame_equal(loaded.nodes, result.nodes)
    assert loaded.summary() == result.summary()


@pytest.mark.usefixtures("short_case_dropping")
@pytest.mark.parametrize("case_index", CASE_INDICES)
def test_invariants_hold_for_random_option_combination(case_index, tmp_path, monkeypatch):
    case = draw_case(case_index)
    print(case)
    rng = np.random.default_rng([SEED, case_index])
    table, sample_options, options = simulate_inputs(case, rng)
    expected = run_case(case, table, sample_options, options)
    assert (expected is None) == has_conflicting_options(case)
    if expected is None:
        return
    assert_no_forbidden_pair(case, expected)
    assert_same_estimates(run_case(case, table, sample_options, options, case.container), expected, "container")
    if is_determined_by_covariance(case):
        assert_same_estimates(run_case(case, table, sample_options, options, "covariance"), expected, "covariance")

    if case.entry_point not in RESAMPLING_ENTRY_POINTS:
        order = rng.permutation(N)
        permuted_options = {name: values[order] for name, values in sample_options.items()}
        permuted = run_case(case, table.iloc[order].reset_index(drop=True), permuted_options, options)
        assert_same_estimates(permuted, expected, "row order")

    with monkeypatch.context() as patch:
        force_streaming(patch, chunk_row_count=64)
        streamed = run_case(case, table, sample_options, options, case.container)
        assert_no_forbidden_pair(case, streamed)
        assert_same_estimates(streamed, expected, "chunk size")

    assert_round_trip(expected, tmp_path / "result")
