"""Count transforms remove the effect of depth, and raw counts without a transform are rejected."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest

import jaxpl
from benchmarks import cells
from jaxpl.data import chunk_source, stream
from jaxpl.data.new_samples import encode_samples
from jaxpl.data.preparation import prepare_dataset
from jaxpl.options import Options
from jaxpl.stats.constants import StatisticalConstants
from tests.studies import N, assert_same_network, make_table, mask_at_random, read_real_table

TRANSFORMS = ("log_cpm", "clr", "pearson")


def simulate_counts(n=N, p=200, level=0.0, spread=1.5, depth=0.8, dispersion=0.0, signal=0.0):
    """Return genes that are independent given each sample's depth, with `signal` added to their log means."""
    rng = np.random.default_rng(0)
    means = rng.lognormal(0, depth, (n, 1)) * rng.lognormal(level, spread, p) * np.exp(signal)
    return pd.DataFrame(rng.poisson(means * rng.gamma(1 / dispersion, dispersion, (n, p)) if dispersion else means))


@pytest.mark.parametrize(
    ("transform", "setting"),
    [
        *product(TRANSFORMS, [{"level": -2}, {"level": 4, "spread": 2, "dispersion": 0.3}, {"level": 1, "n": 30}]),
        ("clr", {"level": 0, "depth": 1}),
        ("log_cpm", {"level": 3, "spread": 0.5, "depth": 1}),
        ("pearson", {"level": 0, "dispersion": 0.5}),
        ("log_cpm", {"level": 6}),
    ],
    ids=str,
)
def test_independent_genes_get_few_edges(transform, setting):
    assert len(jaxpl.fit(simulate_counts(**{"n": 600} | setting), transform=transform).edges) <= 200 / 20


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_coexpression_is_found(transform):
    signal = np.zeros((600, 200))
    signal[:, :40] = np.random.default_rng(1).normal(0, 0.6, (600, 20)).repeat(2, axis=1)
    edges = jaxpl.fit(simulate_counts(600, level=1.5, spread=0.7, signal=signal), transform=transform).edges
    source, target = (edges[end].astype(int) // 2 for end in ("source", "target"))
    is_true = (source == target) & (source < 20) & (edges["weight"] > 0)
    assert is_true.sum() >= 19 and (~is_true).sum() <= 10


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_chunk_size_does_not_change_the_transform_of_incomplete_counts(transform, monkeypatch):
    data = mask_at_random(simulate_counts(p=60, level=2), 0.1)
    expected = prepare_dataset(data, Options(transform=transform))
    monkeypatch.setattr(chunk_source, "MAX_SINGLE_CHUNK_CELLS", 0)
    monkeypatch.setattr(stream, "HOST_CHUNK_CELLS", 2**10)
    chunked = prepare_dataset(data, Options(transform=transform))
    np.testing.assert_allclose(chunked.values, expected.values, atol=1e-9)
    np.testing.assert_allclose(chunked.terms, expected.terms, atol=1e-9)


def test_log_cpm_matches_its_formula_at_equal_depths():
    data = pd.DataFrame(np.random.default_rng(0).multinomial(500, np.full(12, 1 / 12), N))
    dataset = prepare_dataset(data, Options(transform="log_cpm"))
    np.testing.assert_allclose(dataset.values.T, np.log(1e6 * (data + 0.5) / 500))
    assert "after adding 0.5" in dataset.notes[0]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_new_samples_are_transformed_as_in_the_fit(transform, tmp_path):
    rna = (
        simulate_counts(p=6, level=3, spread=0.5, depth=1, dispersion=0.3)
        .astype(float)
        .mask(np.eye(N, 6, -48, dtype=bool))
    )
    layers, age = (
        {"rna": rna.iloc[10:].assign(absent=0), "other": make_table().iloc[:, :6]},
        make_table()["x12"].to_numpy(),
    )
    layers["other"].index = range(N)
    options = {"transform": {"rna": transform}, "covariates": pd.Series(age)}
    dataset = prepare_dataset(layers, Options(**options))
    assert len(dataset.terms) > 2 and "Adjusted for the depth of layer 'rna'" in " ".join(dataset.notes)
    jaxpl.fit(layers, alpha=0.1, **options).save(tmp_path)
    ids = [195, 3, 50]
    new = {name: layer.reindex(ids) for name, layer in layers.items()}
    values, terms, _ = encode_samples(new, age[ids], jaxpl.load(tmp_path).features, np.empty((0, N)))
    rows = dataset.ids.get_indexer(list(map(str, ids)))
    np.testing.assert_allclose(values, dataset.values[:, rows])
    np.testing.assert_allclose(terms, dataset.terms[:, rows])


@pytest.mark.parametrize(
    ("transform", "formula"),
    [
        ("log_cpm", lambda x: np.log1p(1e6 * x / x.sum(axis=0))),
        ("clr", lambda x: np.log1p(x) - np.log1p(x).mean(axis=0)),
    ],
)
def test_result_of_format_1_keeps_its_transform(transform, formula):
    data = simulate_counts(p=12, level=2)
    features = prepare_dataset(data, Options(transform=transform)).features
    features = replace(features, layers=[type(features.layers[0])("data", transform, 1.0)])
    values, terms, _ = encode_samples(data, None, features, np.empty((0, N)))
    np.testing.assert_allclose(values, formula(data.to_numpy().T))
    assert len(terms) == 1


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_constant_features_do_not_change_the_fit(transform):
    data = simulate_counts(p=12, level=2, dispersion=0.3)
    network = jaxpl.fit(data.assign(a=0, b=0, c=1), alpha=0.1, transform=transform)
    assert list(network.nodes["status"][12:]) == 3 * ["constant"]
    expected = jaxpl.fit(data, alpha=0.1, transform=transform)
    np.testing.assert_allclose(network.adjacency.toarray()[:12, :12], expected.adjacency.toarray(), atol=1e-6)
    assert network.score(data) == pytest.approx(expected.score(data))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_features_counted_in_one_sample_are_excluded(transform):
    is_counted = np.arange(N) == 7
    dataset = prepare_dataset(
        simulate_counts(p=12, level=2).assign(a=3 * is_counted, b=5 * is_counted), Options(transform=transform)
    )
    assert list(dataset.features.status[12:]) == 2 * ["seen once"] and "'a', 'b'" in " ".join(dataset.notes)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transform_is_invariant_to_sample_and_gene_order(transform):
    data = simulate_counts(600)
    assert_same_network(*(jaxpl.fit(x, alpha=0.12, transform=transform) for x in (data, data.iloc[::-1])))
    first, second = (prepare_dataset(x, Options(transform=transform)).values for x in (data, data.iloc[:, ::-1]))
    np.testing.assert_allclose(first, second[::-1], atol=1e-8)


def convert_to_shares(data, total=1):
    return total * data.div(data.sum(axis=1), axis=0)


def simulate_ratings(p, top=5, floor=0.0, n=N):
    """Return items with a strong general factor. A high `floor` makes most answers the lowest."""
    rng = np.random.default_rng(0)
    latent = 0.8 * rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, p)) - floor
    return pd.DataFrame(np.round(top * (latent + 2) / 4).clip(0, top))


def add_age_column(data):
    return data.assign(age=np.random.default_rng(0).integers(18, 90, len(data)))


DEPTH_DEPENDENT = {
    "15 genes": lambda: simulate_counts(p=15, level=3, spread=1, depth=0.5),
    "alike genes": lambda: simulate_counts(p=15, level=3, spread=0, depth=0.5),
    "low counts": lambda: simulate_counts(p=30, level=2, spread=0.5, depth=0.5),
    "overdispersed": lambda: simulate_counts(p=15, level=4, spread=1, depth=0.5, dispersion=0.3),
    "sparse": lambda: simulate_counts(level=-2, spread=1, depth=0.5),
    "bulk": lambda: simulate_counts(12, level=5, depth=0.2, dispersion=0.05),
    "estimated": lambda: simulate_counts(p=40, level=4) * np.random.default_rng(0).uniform(0.9, 1.1, (N, 40)),
    "estimated sparse": lambda: simulate_counts() * 0.97,
    "with an age": lambda: add_age_column(simulate_counts(p=30, level=3)),
    "small panel": lambda: simulate_counts(600, 8, level=0.7, spread=0, depth=0.5).loc[lambda data: data.any(axis=1)],
    "small panel with an age": lambda: add_age_column(simulate_counts(500, 25, level=0.7, spread=0.5, depth=0.7)),
    "proportions": lambda: convert_to_shares(simulate_counts(p=15, level=3, dispersion=0.5)).round(4),
    "percentages": lambda: convert_to_shares(simulate_counts(p=6, level=3, spread=0.3, dispersion=0.5), 100),
    "per million": lambda: convert_to_shares(simulate_counts(), 1e6),
}
DEPTH_INDEPENDENT = {
    "survey with an age": lambda: add_age_column(simulate_ratings(25) + 1),
    "skewed survey": lambda: add_age_column(simulate_ratings(90, top=4, floor=1.5)),
    "small survey": lambda: add_age_column(simulate_ratings(90, top=6, n=25)),
    "sliders": lambda: simulate_ratings(20, top=100, floor=1),
    "days a month": lambda: simulate_ratings(20, top=30, floor=1.5),
    "skewed short survey": lambda: simulate_ratings(10, top=6, floor=1.5),
    "low counts at even depth": lambda: simulate_counts(600, 8, level=0.7, spread=0, depth=0),
    "test scores": lambda: 80 + simulate_ratings(15, top=60),
    "rankings": lambda: make_table().sub(make_table().mean()).rank(axis=1),
    "logged counts": lambda: np.log1p(simulate_counts(level=4)),
    "logged low counts": lambda: np.log1p(simulate_counts()),
    "values with one decimal": lambda: simulate_ratings(20, top=100, floor=1) / 10,
    "censored measurements": lambda: make_table(p=40).clip(lower=0),
    "even depth": lambda: simulate_counts(level=3, depth=0),
    "skewed chain": lambda: 100 * np.exp(jaxpl.simulate(N, 20, graph="chain").data),
}


@pytest.mark.parametrize("kind", DEPTH_DEPENDENT)
def test_depth_dependent_tables_need_a_transform(kind):
    data = DEPTH_DEPENDENT[kind]()
    with pytest.raises(jaxpl.InputError, match="raw counts.*transform='(pearson|clr)'") as error:
        prepare_dataset(data, Options())
    for transform in (*TRANSFORMS, "none"):
        if repr(transform) in str(error.value):
            assert np.isfinite(prepare_dataset(data, Options(transform=transform)).values).all()


@pytest.mark.parametrize("kind", DEPTH_INDEPENDENT)
def test_depth_independent_tables_are_not_transformed(kind):
    data = DEPTH_INDEPENDENT[kind]()
    dataset = prepare_dataset(data, Options())
    np.testing.assert_array_equal(dataset.values[0], data.iloc[:, 0])


def test_only_raw_counts_are_rejected_among_real_tables(shared):
    rejected = {}
    for path in sorted((shared / "data").glob("*.csv.gz")):
        name = path.name.removesuffix(".csv.gz")
        if not name.endswith(("_edges", "_samples")):
            try:
                prepare_dataset(read_real_table(shared, name), Options())
            except jaxpl.InputError as error:
                rejected[name] = "raw counts" in str(error)
    assert rejected == {"cell_lines_counts": True, "gut_counts": True}


def test_tall_table_bounds_false_edges_without_permutations(monkeypatch):
    monkeypatch.setattr("jaxpl.selection.thresholds.CONSTANTS", StatisticalConstants(max_permutation_products=0))
    monkeypatch.setattr("jaxpl.selection.thresholds.sample_max_correlations", None)
    found = cells.count_recovered_pairs(jaxpl.fit(cells.simulate_counts(3000, 300, seed=5), transform="pearson"))
    assert found["planted found"] >= 28 and found["others"] <= 300 / 50 + 2
