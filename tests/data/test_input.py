"""Containers, codings, invariances and invalid tables."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxpl
from tests.studies import COUPLINGS, MODELS, N, P, assert_certified, assert_same_network, get_edge_weights, make_table


@pytest.mark.parametrize(("family", "coupling"), MODELS)
def test_fit_is_invariant_to_order_and_units(family, coupling):
    data, rng = make_table(family), np.random.default_rng(0)
    scale = rng.permutation(np.geomspace(1e-8, 1e8, P))
    changed = ((data + 1e6) * scale).iloc[rng.permutation(N), rng.permutation(P)]
    first, second = (get_edge_weights(jaxpl.fit(x, alpha=0.08, coupling=coupling).edges) for x in (data, changed))
    assert second == pytest.approx(first, abs=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "ising", "mixed"])
def test_default_rule_is_invariant_to_order_and_units(family):
    data, rng = make_table(family, graph="random"), np.random.default_rng(0)
    changed = ((data + 1e6) * np.geomspace(1e-8, 1e8, P)).iloc[rng.permutation(N), rng.permutation(P)]
    assert get_edge_weights(jaxpl.fit(changed).edges) == pytest.approx(
        get_edge_weights(jaxpl.fit(data).edges), abs=1e-3
    )


@pytest.mark.parametrize(
    "container",
    [
        np.asarray,
        jnp.asarray,
        sparse.csr_array,
        sparse.coo_matrix,
        pd.DataFrame.convert_dtypes,
        lambda data: data.astype(str),
        lambda data: data.to_numpy().tolist(),
    ],
)
def test_containers_give_the_same_network(container):
    data = make_table("mixed")
    assert_same_network(jaxpl.fit(container(data), alpha=0.08), jaxpl.fit(data, alpha=0.08))


def test_anndata_keeps_its_names():
    anndata, data = pytest.importorskip("anndata"), make_table()
    cells = anndata.AnnData(sparse.csr_matrix(data), obs=data[[]], var=data.T[[]])
    assert get_edge_weights(jaxpl.fit(cells, alpha=0.08).edges) == pytest.approx(
        get_edge_weights(jaxpl.fit(data, alpha=0.08).edges)
    )


@pytest.mark.parametrize("coupling", COUPLINGS)
def test_covariance_matches_its_samples(coupling):
    data = make_table()
    covariance = jaxpl.Covariance(data.cov(ddof=0), n=N)
    first, second = (jaxpl.fit(x, alpha=0.08, coupling=coupling) for x in (data, covariance))
    np.testing.assert_allclose(second.precision.toarray(), first.precision.toarray(), atol=1e-3)
    assert_same_network(first.refit(), second.refit())
    assert len(jaxpl.fit(covariance, coupling=coupling).edges) in (P - 1, P)


def test_covariance_rejects_indefinite_matrix_and_sample_options():
    with pytest.raises(ValueError, match="smallest eigenvalue is -0.8"):
        jaxpl.fit(jaxpl.Covariance(np.array([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]]), n=50), alpha=0.1)
    covariance = jaxpl.Covariance(make_table().corr(), n=N)
    for call, options in [
        (jaxpl.fit, {"select": "cv"}),
        (jaxpl.fit, {"select": "stars"}),
        (jaxpl.fit, {"transform": "rank"}),
        (jaxpl.bootstrap, {}),
        (jaxpl.stability_selection, {}),
    ]:
        with pytest.raises(ValueError, match="needs the samples"):
            call(covariance, **options)


@pytest.mark.parametrize(
    ("lower", "upper"),
    [
        (-1, 1), (1, 2), (False, True), ("no", "yes"), ("N", "Y"), ("Absent", "PRESENT"), ("neg", "pos"),
        ("low", "high"), ("Lo", "Hi"), ("L", "H"), ("control", "case"), ("ctrl", "Case"), ("WT", "mut"),
        ("wild-type", "Mutant"), ("-", "+"), ("F", "T"), ("normal", "case"), ("-ve", "+ve"), ("A", "P"),
        ("not mutated", "mutated"), ("N", "P"), ("ctl", "case"), ("Neg.", "Pos."), ("nonmutant", "mutant"),
    ],
)  # fmt: skip
def test_binary_labels_are_coded_in_order(lower, upper):
    data = make_table("ising")
    network = jaxpl.fit(data.assign(x2=data["x2"].map({0: lower, 1: upper})), alpha=0.08)
    assert_same_network(network, jaxpl.fit(data, alpha=0.08), atol=1e-6)
    assert network.nodes["upper_state"][1] == str(upper)
    assert repr(str(upper)) in network.summary()


def test_unusable_features_stay_in_the_node_table():
    data = make_table("mixed")
    padded = data.assign(single=np.arange(N) == 0, empty=np.nan, sparse=data["x1"].head(4))
    padded.insert(0, "flat", 0.1)
    network = jaxpl.fit(padded, alpha=0.08)
    statuses = network.nodes.set_index("name")["status"].drop(data.columns).to_dict()
    assert statuses == {
        "flat": "constant",
        "single": "single case",
        "empty": "nearly empty",
        "sparse": "nearly empty",
    }
    assert all(repr(name) in network.summary() for name in statuses)
    assert get_edge_weights(network.edges) == pytest.approx(get_edge_weights(jaxpl.fit(data, alpha=0.08).edges))
    assert_certified(network, padded)


@pytest.mark.parametrize("coupling", COUPLINGS)
def test_duplicate_columns_are_fitted_and_reported(coupling):
    data = make_table()
    data["x7"] = 3 - 2 * data["x1"]
    network = jaxpl.fit(data, coupling=coupling)
    assert_certified(network, data)
    assert -1 <= network.adjacency[0, 6] < -0.5
    assert "'x1' = 'x7'" in network.summary()
    assert np.isfinite(network.precision.data).all()
    assert np.isfinite(network.refit().adjacency.data).all()


@pytest.mark.parametrize(("family", "coupling"), MODELS)
def test_empty_network_supports_all_methods(family, coupling):
    data = make_table(family)
    network = jaxpl.fit(data, alpha=1.0, coupling=coupling)
    assert network.edges.empty and {"source", "target", "weight"} <= set(network.edges)
    assert network.refit().edges.empty
    np.testing.assert_allclose(network.diagnostics().nodes["predictability"], 0, atol=1e-6)
    np.testing.assert_allclose(network.predict(data).iloc[0], data.mean(), atol=1e-4)


@pytest.mark.parametrize("select", ["auto", "ebic", "cv"])
@pytest.mark.parametrize("family", ["gaussian", "ising"])
def test_two_features_are_enough(family, select):
    assert len(jaxpl.fit(make_table(family, p=2), select=select).edges) == 1


def replace_cell(data, value):
    changed = data.astype({"x3": object if isinstance(value, str) else float})
    changed.iloc[16, 2] = value
    return changed


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: replace_cell(data, np.inf), "'x3' has an infinite value in row 17"),
        (lambda data: replace_cell(data, "n/a yet"), "'x3' has text in row 17.*n/a yet"),
        (lambda data: data.rename(columns={"x2": "x1"}), "duplicate column names.*'x1'"),
        (lambda data: data[["x1"]], "1 feature"),
        (lambda data: data.head(2), "2 samples"),
        (lambda data: data.head(0), "0 samples"),
        (lambda data: data.corr(), "Covariance"),
        (lambda data: data * 0, "constant"),
        (lambda data: data * np.nan, "nearly empty"),
        (lambda data: data.assign(site=[f"s{i % 31}" for i in range(N)]), "'site'.*probably an id.*covariates"),
        (lambda data: data.assign(day=pd.date_range("2020", periods=N)), "'day'"),
        (lambda data: replace_cell((data > data.mean()) * 1, 9), "'x3' has the values 0, 1, 9"),
        (lambda data: np.zeros((3, 3, 3)), "shape"),
        (lambda data: "table.csv", "read_table"),
        (lambda data: None, "must be a table"),
        (lambda data: {}, "empty"),
    ],
)
def test_invalid_tables_are_rejected(corrupt, message):
    with pytest.raises(jaxpl.InputError, match=message):
        jaxpl.fit(corrupt(make_table()))


def test_ising_rejects_a_column_with_three_values():
    with pytest.raises(ValueError, match="'x3' has 3.*'0', '1', '2'"):
        jaxpl.fit(replace_cell(make_table("ising"), 2), family="ising")


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_feature_whose_squares_exceed_float64_range_is_excluded(scale):
    data = make_table()
    network = jaxpl.fit(data.assign(x3=data["x3"] * scale), alpha=0.08)
    assert network.nodes["status"][2] == "out of range" and "rescale them): 'x3'" in network.summary()
    assert_certified(network, data)


def test_minus_one_is_a_missing_code_only_among_binary_items():
    with pytest.raises(ValueError, match="'x3' has the values -1, 0, 1"):
        jaxpl.fit(replace_cell(make_table("ising"), -1))
    calls = np.digitize(make_table().rank(), [N / 3, 2 * N / 3]) - 1
    assert set(jaxpl.fit(calls).nodes["family"]) == {"gaussian"}
