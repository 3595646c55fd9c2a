"""Names, masks and level orders stay with their columns in every container."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxpl
from jaxpl.data.containers import convert_to_frame
from jaxpl.data.preparation import prepare_dataset
from jaxpl.data.single_cell import wrap_matrices
from jaxpl.errors import InputError
from jaxpl.options import Options
from tests.cells import force_streaming, make_anndata, simulate_counts

anndata = pytest.importorskip("anndata")
pytestmark = pytest.mark.filterwarnings("ignore:Variable names are not unique", "ignore:var_names are not unique")
COUNTS = simulate_counts(800)
SMALL = simulate_counts(40, 6, 1)
OPTIONS = {"transform": "pearson", "alpha": 0.12}


def assert_same_table(matrix, expected):
    table = matrix.to_frame()
    assert list(table.columns) == list(expected.columns) and list(table.index) == list(expected.index)
    np.testing.assert_array_equal(table, expected)


@pytest.fixture
def backed_path(tmp_path):
    adata = make_anndata(SMALL)
    adata.raw = adata.copy()
    adata.write_h5ad(tmp_path / "cells.h5ad")
    return tmp_path / "cells.h5ad"


@pytest.mark.parametrize("columns", [list(SMALL.columns[::-1]), ["g4", "g1"], list(SMALL.columns)])
def test_subset_of_backed_data_reads_named_columns(backed_path, columns):
    adata = anndata.read_h5ad(backed_path, backed="r")
    assert_same_table(wrap_matrices(adata.raw[:, columns]), SMALL[columns])
    assert_same_table(wrap_matrices(adata.raw[[7, 3, 5], columns]), SMALL[columns].iloc[[7, 3, 5]])
    assert_same_table(wrap_matrices(adata[[7, 3, 5], columns]), SMALL[columns].iloc[[7, 3, 5]])
    assert_same_table(wrap_matrices(adata[5:20, columns], layer="raw"), SMALL[5:20])


def test_renamed_backed_raw_is_read_and_its_subset_is_rejected(backed_path):
    raw = anndata.read_h5ad(backed_path, backed="r").raw
    raw.var.index = list("abcdef")
    assert_same_table(wrap_matrices(raw), SMALL.set_axis(list("abcdef"), axis=1))
    with pytest.raises(InputError, match="'c', 'a' of the backed raw"):
        wrap_matrices(raw[:, ["c", "a"]])


def test_lazy_anndata_is_read_with_its_annotations(backed_path):
    pytest.importorskip("xarray")
    adata = anndata.experimental.read_lazy(backed_path)
    assert_same_table(wrap_matrices(adata[3:9, ["g4", "g1"]]), SMALL[3:9][["g4", "g1"]])
    assert_same_table(wrap_matrices(adata, layer="raw"), SMALL)
    dataset = prepare_dataset(adata, Options(transform="pearson", mask_var="chosen", groups="batch"))
    assert list(dataset.ids) == list(SMALL.index) and list(dataset.groups[:4]) == [0, 1, 2, 0]


def test_masked_cells_are_missing():
    values = np.ma.masked_equal(SMALL.to_numpy(int), 1)
    adata = anndata.AnnData(values, pd.DataFrame(index=SMALL.index), pd.DataFrame(index=SMALL.columns))
    assert_same_table(wrap_matrices(adata), SMALL.mask(SMALL == 1))
    assert_same_table(wrap_matrices(adata[::2, ["g3", "g0"]]), SMALL.mask(SMALL == 1)[::2][["g3", "g0"]])


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_columnar_table_keeps_names_and_level_order(library):
    module = pytest.importorskip(library)
    levels = ["low", "mid", "high"]
    columns = {"x": np.sin(np.arange(30)), "dose": pd.Categorical(levels[::-1] * 10, levels, ordered=True)}
    if library == "polars":
        table = module.DataFrame(columns | {"dose": module.Series(list(columns["dose"]), dtype=module.Enum(levels))})
    else:
        table = module.Table.from_pandas(pd.DataFrame(columns))
    features = prepare_dataset(table, Options()).features
    assert list(features.names) == ["x", "dose"] and features.layers[0].levels == {"dose": levels}
    assert list(convert_to_frame(table["dose"], "by").iloc[:, 0].cat.categories) == levels


def test_estimator_takes_polars_levels():
    polars = pytest.importorskip("polars")
    pytest.importorskip("sklearn")
    site = polars.Series("site", ["z", "b"] * 400, dtype=polars.Enum(["z", "b"]))
    table = polars.from_pandas(COUNTS.iloc[:, :40]).with_columns(site)
    network = jaxpl.GaussianNetwork(covariates="site", **OPTIONS).fit(table).network_
    assert list(network.nodes["name"]) == list(COUNTS.columns[:40]) and network.features.covariates[0].name == "site"


def test_arrow_table_with_an_index_is_matched_by_id():
    labels = pd.DataFrame({"arm": ["a"] * 10 + ["b"] * 30}, SMALL.index)
    by = pytest.importorskip("pyarrow").Table.from_pandas(labels[::-1])
    assert list(prepare_dataset(SMALL, Options(transform="none"), by).by) == list(labels["arm"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_updated", [False, True])
@pytest.mark.parametrize("columns", [slice(None, None, -1), slice(2, None)], ids=["reordered", "filtered"])
def test_mudata_mask_follows_names(columns, is_updated):
    data = pytest.importorskip("mudata").MuData({"rna": make_anndata(SMALL), "adt": make_anndata(SMALL[["g4", "g0"]])})
    data.mod["rna"] = data.mod["rna"][:, columns].copy()
    if is_updated:
        data.update()
    layers = wrap_matrices(data, mask_var=data.var_names.isin(["g2", "g4"]))
    assert sorted(layers["rna"].columns) == ["g2", "g4"] and list(layers["adt"].columns) == ["g4"]


@pytest.mark.filterwarnings("ignore")
def test_network_is_written_by_name_into_stale_mudata():
    data = pytest.importorskip("mudata").MuData({"rna": make_anndata(COUNTS)})
    data.mod["rna"] = data.mod["rna"][:, 39::-1].copy()
    network = jaxpl.fit(data, **OPTIONS)
    network.to_anndata(data)
    rows, columns = (data.var_names.get_indexer(network.edges[end]) for end in ("source", "target"))
    assert len(rows) >= 5
    np.testing.assert_array_equal(data.varp["jaxpl"].toarray()[rows, columns], network.edges["weight"])
    data.mod["rna"].var_names = data.mod["rna"].var_names.str.replace("g39", "new")
    with pytest.raises(InputError, match="'new' of modality 'rna'.*update"):
        network.to_anndata(data)


def test_repeated_symbols_are_written_to_the_fitted_rows_or_rejected():
    adata = make_anndata(COUNTS.rename(columns={"g4": "twin", "g6": "twin"}))
    network = jaxpl.fit(adata[:, 2:42].copy(), **OPTIONS)
    network.to_anndata(adata)
    weights = network.edges.set_index(["source", "target"])["weight"]
    assert adata.varp["jaxpl"][4, 5] == weights["twin (row 3)", "g5"]
    assert adata.varp["jaxpl"][6, 7] == weights["twin (row 5)", "g7"]
    for other in (
        adata[:, ::-1],
        adata[:, 5:],
        make_anndata(COUNTS.rename(columns=dict.fromkeys(["g2", "g4", "g6"], "twin"))),
    ):
        with pytest.raises(InputError, match="which copy of the repeated var_names 'twin'"):
            network.to_anndata(other.copy())


def test_mask_var_identifies_one_copy_of_a_repeated_symbol():
    adata = make_anndata(COUNTS.rename(columns={"g4": "twin", "g50": "twin"}))
    jaxpl.fit(adata, mask_var="chosen", **OPTIONS).to_anndata(adata)
    assert adata.varp["jaxpl"][4, 5] > 0 and adata.var["jaxpl_status"].iloc[50] == "not in the fit"
    with pytest.raises(InputError, match="which copy"):
        jaxpl.fit(adata[:, :40].copy(), **OPTIONS).to_anndata(adata)


def test_omitted_edges_are_counted_in_a_warning():
    network = jaxpl.fit(COUNTS.iloc[:, :40], **OPTIONS)
    omitted_count = network.edges[["source", "target"]].isin(["g0", "g1", "g2"]).any(axis=1).sum()
    with pytest.warns(UserWarning, match=f"leaves out {omitted_count} of the {len(network.edges)} edges.*'g0'"):
        network.to_anndata(make_anndata(COUNTS.iloc[:, 3:]))


@pytest.mark.parametrize(
    ("storage", "dataset"), [(np.asarray, "X"), (sparse.csr_matrix, "X/data"), (sparse.csr_matrix, "X/indices")]
)
def test_change_to_last_row_of_backed_file_is_detected(tmp_path, monkeypatch, storage, dataset):
    force_streaming(monkeypatch)
    anndata.AnnData(storage(COUNTS.to_numpy(np.float64))).write_h5ad(tmp_path / "cells.h5ad")
    adata = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r+")
    stream = prepare_dataset(adata, Options(transform="pearson")).values
    np.testing.assert_array_equal(stream.read_all(), stream.read_all())
    adata.file[dataset][-1] = np.abs(adata.file[dataset][-1] - 1)
    with pytest.raises(InputError, match="changed in place"):
        stream.read_all()


@pytest.mark.parametrize("storage", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize(("dataset", "value"), [("indices", 10**9), ("indices", -5), ("indptr", 10**9), ("indptr", -5)])
def test_index_out_of_range_is_input_error(tmp_path, storage, dataset, value):
    path = tmp_path / "cells.h5ad"
    anndata.AnnData(storage(SMALL.to_numpy())).write_h5ad(path)
    with pytest.importorskip("h5py").File(path, "a") as file:
        file["X"][dataset][3] = value
    backed = anndata.read_h5ad(path, backed="r")
    for data in (anndata.read_h5ad(path), anndata.read_h5ad(path).X, backed, backed[:, [1, 3, 4]]):
        with pytest.raises(InputError, match="sparse matrix is damaged"):
            jaxpl.fit(data, transform="pearson")
    with pytest.raises(InputError, match="sparse matrix is damaged"):
        jaxpl.read_table(path)
