"""AnnData and MuData as input and as output."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl.errors import InputError
from tests.cells import assert_same_edges, force_streaming, make_anndata, simulate_counts

anndata = pytest.importorskip("anndata")
COUNTS = simulate_counts(800)
OPTIONS = {"transform": "pearson", "alpha": 0.12}


def test_layer_mask_and_obs_columns_are_applied():
    adata = make_anndata(COUNTS * 0, layers={"counts": COUNTS.to_numpy()})
    expected = jaxpl.fit(COUNTS.iloc[:, :40], covariates=adata.obs[["batch"]], **OPTIONS)
    for mask in ("chosen", adata.var["chosen"], adata.var["chosen"].to_numpy()):
        assert_same_edges(jaxpl.fit(adata, layer="counts", mask_var=mask, covariates=["batch"], **OPTIONS), expected)


def test_raw_keeps_the_genes_that_were_filtered_out():
    adata = make_anndata(COUNTS)
    adata.raw = adata
    adata, expected = adata[:, :10].copy(), jaxpl.fit(COUNTS, covariates=adata.obs[["batch"]], **OPTIONS)
    assert_same_edges(jaxpl.fit(adata.raw, covariates="batch", **OPTIONS), expected)
    assert_same_edges(jaxpl.fit(adata, layer="raw", covariates="batch", **OPTIONS), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": "count"}, "no layer 'count'.*'counts'"),
        ({"mask_var": "hvg"}, "'hvg'.*'chosen'"),
        ({"mask_var": [True, False]}, "each of the 60 features"),
        ({"mask_var": np.zeros(60, bool)}, "False for every"),
        ({"covariates": ["donor"]}, "'donor'.*'batch'"),
    ],
)
def test_invalid_names_are_rejected_with_the_choices(options, message):
    with pytest.raises(InputError, match=message):
        jaxpl.fit(make_anndata(COUNTS, layers={"counts": COUNTS.to_numpy()}), **options)


def test_layer_needs_an_anndata():
    with pytest.raises(InputError, match="layer is for an AnnData"):
        jaxpl.fit(COUNTS, layer="counts")


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
@pytest.mark.parametrize("regulators", [None, ["g0", "g2", "g4"]])
def test_result_is_written_to_a_saveable_anndata(tmp_path, regulators):
    adata = make_anndata(COUNTS.rename(columns={"g3": "g1"}))
    network = jaxpl.fit(adata, mask_var="chosen", regulators=regulators, **OPTIONS)
    assert "repeated or blank feature names: 'g1'" in network.summary()
    network.to_anndata(adata, key="net")
    adata.write_h5ad(tmp_path / "out.h5ad")
    saved = anndata.read_h5ad(tmp_path / "out.h5ad")
    weights, edges = saved.varp["net"].toarray(), network.edges.set_index(["source", "target"])["weight"]
    assert weights[2, 3] == edges["g2", "g1 (row 4)"] and weights[3, 2] == (0 if regulators else weights[2, 3])
    assert np.count_nonzero(weights) == len(edges) * (1 if regulators else 2)
    np.testing.assert_array_equal(saved.var["net_degree"][:40], network.nodes["degree"])
    assert set(saved.var["net_status"][40:]) == {"not in the fit"}
    assert len(saved.uns["net"]["edges"]) == len(edges) and json.loads(saved.uns["net"]["run"])["samples"] == 800


def test_module_scores_are_written_by_cell(tmp_path):
    adata = make_anndata(COUNTS)
    network = jaxpl.fit(adata[:99:-1].copy(), **OPTIONS)
    network.to_anndata(adata)
    adata.write_h5ad(tmp_path / "out.h5ad")
    scores = anndata.read_h5ad(tmp_path / "out.h5ad").obsm["jaxpl_module_scores"]
    assert scores[:100].isna().all(axis=None) and scores.shape[1] == adata.var["jaxpl_module"].max() > 0
    np.testing.assert_array_equal(scores["module_1"][100:], network.modules().scores[1][::-1])
    network.save(tmp_path / "saved")
    jaxpl.load(tmp_path / "saved").to_anndata(adata)
    assert "jaxpl_module_scores" not in adata.obsm


@pytest.mark.parametrize(
    "change", [lambda x: np.log1p(x, out=x), lambda x: np.log1p(x[-1:], out=x[-1:]), lambda x: x.sort()]
)
def test_counts_changed_after_a_streamed_fit_are_detected(monkeypatch, change):
    force_streaming(monkeypatch)
    adata = make_anndata(COUNTS)
    network = jaxpl.fit(adata, **OPTIONS)
    change(adata.X.data)
    with pytest.raises(InputError, match="changed in place"):
        network.modules()
    with pytest.raises(InputError, match="changed in place"):
        network.to_anndata(adata)
    assert not adata.varp and not adata.obsm


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_scores_are_not_matched_on_repeated_names():
    adata = make_anndata(COUNTS.rename(index={"cell700": "cell0"}))
    with pytest.warns(UserWarning, match="obs_names repeat"):
        jaxpl.fit(adata[:600].copy(), **OPTIONS).to_anndata(adata)
    assert not adata.obsm


def test_edge_tests_are_written_and_unrelated_anndata_is_rejected(tmp_path):
    adata = make_anndata(COUNTS)
    tested = jaxpl.edge_tests(adata, transform="pearson")
    tested.to_anndata(adata)
    adata.write_h5ad(tmp_path / "out.h5ad")
    assert adata.varp["jaxpl"].nnz == 2 * len(tested.edges) > 0
    with pytest.raises(InputError, match="none of the result's features"):
        tested.to_anndata(make_anndata(COUNTS.add_prefix("x")))


@pytest.mark.filterwarnings("ignore")
def test_mudata_modalities_are_layers(tmp_path):
    mudata = pytest.importorskip("mudata")
    parts = {"rna": COUNTS.iloc[:, 0::2], "protein": COUNTS.iloc[:, 1::2]}
    data = mudata.MuData({name: make_anndata(table) for name, table in parts.items()})
    data.obs["sex"] = pd.Categorical(np.resize(["f", "m"], 800))
    network = jaxpl.fit(data, covariates=["sex"], **OPTIONS)
    assert_same_edges(network, jaxpl.fit(parts, covariates=data.obs[["sex"]], **OPTIONS))
    network.to_anndata(data)
    data.write(tmp_path / "out.h5mu")
    assert data.varp["jaxpl"][0, 30] == network.edges.set_index(["source", "target"])["weight"]["g0", "g1"]
