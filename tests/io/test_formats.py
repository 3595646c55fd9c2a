"""Excel, Parquet, .npy and .h5ad."""

import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from jaxpl import memory
from jaxpl.errors import InputError
from jaxpl.io import raw_table
from jaxpl.io.reader import read_table

VALUES = np.array([[0.1 + 0.2, 2], [0, np.nan], [5, 6]])


def test_excel(tmp_path):
    workbook = pytest.importorskip("openpyxl").Workbook()
    for row in (
        [],
        ["Dataset"],
        [None, "id", "SEPT2", "ok"],
        [None, 17, 1.5, True],
        [None, "007", "NA", False],
    ):
        workbook.active.append(row)
    other = workbook.create_sheet("other")
    for row in ([], ["id", "a"], [1, 2], [2, "oops"]):
        other.append(row)
    workbook.save(path := tmp_path / "t.xlsx")

    assert read_table(path).fillna(-1).to_dict() == {
        "SEPT2": {"17": 1.5, "007": -1},
        "ok": {"17": "TRUE", "007": "FALSE"},
    }
    assert "Read sheet 'Sheet'" in read_table(path).attrs["notes"][0]
    with pytest.raises(InputError, match="row 4, column 'a': 'oops'"):
        read_table(path, sheet="other")
    with pytest.raises(InputError, match="one of 'Sheet', 'other'"):
        read_table(path, sheet="third")


def test_parquet(tmp_path):
    pytest.importorskip("pyarrow")
    path = tmp_path / "t.parquet"
    frame = pd.DataFrame(VALUES, columns=["a", "b"], index=pd.Index(["007", "NA", "9"], name="id"))
    frame["sex"] = ["f", np.nan, "m"]
    for saved in (frame, frame.reset_index()):
        saved.to_parquet(path)
        pd.testing.assert_frame_equal(read_table(path), frame, check_exact=True)
    frame[["a", "b"]].T.rename_axis("gene").to_parquet(path)
    np.testing.assert_array_equal(read_table(path), VALUES)


def test_npy(tmp_path):
    np.save(path := tmp_path / "t.npy", VALUES)
    np.testing.assert_array_equal(read_table(path), VALUES)
    np.testing.assert_array_equal(read_table(path, features_in_rows=True), VALUES.T)
    assert isinstance(read_table(path).index, pd.RangeIndex)


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.array([[{}]]), "cannot be read"), (np.ones(3), "shape"), ([["a"]], "real numbers")],
)
def test_npy_must_be_matrix_of_numbers(tmp_path, array, message):
    np.save(tmp_path / "t.npy", array)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "t.npy")


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix])
def test_h5ad(tmp_path, storage):
    anndata = pytest.importorskip("anndata")
    cells, genes = pd.DataFrame(index=["007", "b", "c"]), pd.DataFrame(index=["id", "MYC"])
    anndata.AnnData(storage(VALUES), obs=cells, var=genes).write_h5ad(tmp_path / "t.h5ad")
    expected = pd.DataFrame(VALUES, index=cells.index, columns=genes.index)
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.h5ad"), expected)


@pytest.mark.parametrize(
    ("suffix", "extra", "module"),
    [
        ("parquet", "parquet", "pyarrow.parquet"),
        ("h5ad", "h5ad", "h5py"),
        ("zarr", "h5ad", "zarr"),
        ("sav", "survey", "pyreadstat"),
    ],
)
def test_missing_library_error_names_extra(tmp_path, monkeypatch, suffix, extra, module):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / f"t.{suffix}").touch()
    with pytest.raises(InputError, match=rf"jaxpl\[{extra}\]"):
        read_table(tmp_path / f"t.{suffix}")


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "npy", "h5ad", "gz", "h5", "h5mu", "zarr", "sav", "dta"])
def test_wrong_extension_is_rejected(tmp_path, suffix):
    (tmp_path / f"t.{suffix}").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match=f"t.{suffix}"):
        read_table(tmp_path / f"t.{suffix}")


def test_nonexistent_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_table(tmp_path / "t.csv")


@pytest.mark.parametrize("suffix", ["csv", "npy", "parquet", "h5ad"])
def test_table_too_large_for_memory_is_rejected(tmp_path, monkeypatch, suffix):
    path, values = tmp_path / f"t.{suffix}", np.eye(400, 300)
    if suffix == "h5ad":
        pytest.importorskip("anndata").AnnData(sparse.csr_matrix(values)).write_h5ad(path)
    elif suffix == "npy":
        np.save(path, values)
    elif suffix == "parquet":
        pytest.importorskip("pyarrow")
        pd.DataFrame(values).add_prefix("x").to_parquet(path)
    else:
        pd.DataFrame(values).add_prefix("x").to_csv(path, index=False)
    assert read_table(path).shape == (400, 300)
    monkeypatch.setattr(memory, "get_available_memory", lambda: values.nbytes - 1)
    with pytest.raises(InputError, match="400 rows and 300 columns needs about"):
        read_table(path)


def test_cell_limit(tmp_path, monkeypatch):
    raw_table.validate_shape(tmp_path, (200, 1_000_000))
    monkeypatch.setattr(raw_table, "MAX_CELLS", 5)
    np.save(tmp_path / "t.npy", VALUES)
    with pytest.raises(InputError, match="3 rows and 2 columns, above the limit"):
        read_table(tmp_path / "t.npy")


def test_cover_sheet_is_skipped(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "study.xlsx") as workbook:
        pd.DataFrame({"Exported on Monday": ["See the next sheet"]}).to_excel(workbook, sheet_name="About", index=False)
        pd.DataFrame({"id": ["a", "b"], "x": [1.5, 2.5]}).to_excel(workbook, sheet_name="Values", index=False)
    values = read_table(path)
    assert values["x"].tolist() == [1.5, 2.5] and "'Values'" in " ".join(values.attrs["notes"])
