"""Ids, orientation and layers."""

import numpy as np
import pandas as pd
import pytest

from jaxpl.errors import InputError
from jaxpl.io.layers import read_layers
from jaxpl.io.read_options import ReadOptions
from jaxpl.io.reader import read_table

GENES = ",s1,s2,s3\nTP53,1,2,3\nMYC,4,5,6\n"


@pytest.mark.parametrize(
    "content",
    [
        "gene" + GENES,
        "ID_REF" + GENES,
        "Hugo_Symbol,Entrez_Gene_Id,s1,s2,s3,role\nTP53,7157,1,2,3,guard\nMYC,4609,4,5,6,driver\n",
        ",gene,s1,s2,s3\n0,TP53,1,2,3\n1,MYC,4,5,6\n",
        "s1,s2,s3,gene\n1,2,3,TP53\n4,5,6,MYC\n",
        "#OTU ID" + GENES,
    ],
)
def test_feature_header_implies_features_in_rows(write_file, content):
    assert read_table(write_file(content)).to_dict() == {
        "TP53": {"s1": 1, "s2": 2, "s3": 3},
        "MYC": {"s1": 4, "s2": 5, "s3": 6},
    }


@pytest.mark.parametrize("content", [GENES, GENES[1:], "Name" + GENES + "AR,7,8,9\n"])
def test_ambiguous_orientation_requires_option(write_file, content):
    path = write_file(content)
    with pytest.raises(InputError, match=r"--features-in-rows \(features_in_rows=True\)"):
        read_table(path)
    assert read_table(path, features_in_rows=True).loc["s2", "MYC"] == 5
    assert read_table(path, features_in_rows=False).loc["MYC", "s2"] == 5


@pytest.mark.parametrize("header", ["id", "Sample ID", "subject", "ResponseId", ""])
def test_numeric_ids_are_not_feature(write_file, header):
    table = read_table(write_file(f"{header},a,b\n17,1,2\n05,3,4\n230,5,6\n"))
    assert table.to_dict("split") == {
        "index": ["17", "05", "230"],
        "columns": ["a", "b"],
        "data": [[1, 2], [3, 4], [5, 6]],
    }


def test_ids_that_look_like_fractions_are_not_feature(write_file):
    table = read_table(write_file("#SampleID,a\n10317.10,1\n10317.1,3\n000001333.113,5\n"))
    assert table.to_dict() == {"a": {"10317.10": 1, "10317.1": 3, "000001333.113": 5}}


def test_row_counter_is_index_unless_requested(write_file):
    path = write_file("lfd,a\n" + "".join(f"{i},{i % 3}\n" for i in range(1, 13)))
    assert list(read_table(path)) == ["a"]
    assert list(read_table(path, columns=["lfd", "a"])) == ["lfd", "a"]


@pytest.mark.parametrize("content", ["protein,fat\n1.5,2\n2.5,3\n", "patient,ID2\n0,1\n1,2\n0,3\n1,4\n"])
def test_measurements_under_label_header_stay_features(write_file, content):
    assert read_table(write_file(content)).shape[1] == 2


def test_extra_id_columns_are_dropped_except_in_side_table(write_file):
    path = write_file("sample,patient_id,a\nw,1,5\nx,1,6\ny,2,7\nz,3,8\n")
    tables = read_layers({"layer": path}, ReadOptions(), side_tables={"side": (path, [])})
    assert list(tables["layer"]) == ["a"]
    assert tables["side"]["patient_id"].tolist() == [1, 1, 2, 3]


def test_repeated_ids_can_be_excluded(write_file):
    path = write_file("subject,a\n1,5\n1,6\n2,7\n2,8\n3,9\n3,4\n")
    with pytest.raises(InputError, match="'1' is also in row 2"):
        read_table(path)
    assert read_table(path, exclude=["subject"]).to_dict("list") == {"a": [5, 6, 7, 8, 9, 4]}


def test_repeated_feature_names_get_row_numbers(write_file):
    table = read_table(write_file("gene,s1,s2\nA,1,2\nB,3,4\nA,5,6\n"))
    assert table.loc["s1"].to_dict() == {"A (row 2)": 1, "B": 3, "A (row 4)": 5}


def test_text_features_in_rows(write_file):
    table = read_table(write_file("gene,s1,s2\nA,yes,no\nB,no,no\n"))
    assert table.to_dict("list") == {"A": ["yes", "no"], "B": ["no", "no"]}


def test_correlation_matrix_needs_no_option(write_file):
    assert read_table(write_file(",a,total\na,1,0.5\ntotal,0.5,1\n")).loc["total", "a"] == 0.5


def test_shared_ids_determine_orientation(write_file):
    paths = {"mrna": write_file(GENES, "a.csv"), "protein": write_file("id,MYC,AKT\ns3,1,2\ns1,3,4\n", "b.csv")}
    side = {"covariates": (write_file(",age,AKT\ns1,0,1\ns2,40,2\n", "c.csv"), [])}
    tables = read_layers(paths, ReadOptions(exclude=["AKT"], missing_values=["0"]), side_tables=side)
    assert tables["mrna"].loc["s3", "MYC"] == 6
    assert tables["protein"].to_dict() == {"MYC": {"s3": 1, "s1": 3}}
    assert tables["covariates"].loc["s1"].tolist() == [0, 1]


def test_ids_shared_on_both_axes_stay_ambiguous(write_file):
    with pytest.raises(InputError, match="cannot infer the orientation"):
        read_layers({"a": write_file(GENES, "a.csv"), "b": write_file(GENES, "b.csv")}, ReadOptions())


def test_real_tables_equal_what_pandas_reads(shared):
    for name in (
        "cll_drugs.csv.gz",
        "wenchuan.csv.gz",
        "all_leukaemia_samples.csv",
        "doosje_correlations.csv",
    ):
        expected = pd.read_csv(shared / "data" / name, dtype={"id": str}).set_index("id")
        pd.testing.assert_frame_equal(read_table(shared / "data" / name), expected, check_dtype=False)


def test_wide_table_is_one_array(shared):
    table = read_table(shared / "data/all_leukaemia.csv.gz")
    assert table.shape == (128, 12625)
    assert table.loc["01005", "1000_at"] == 7.5973
    assert np.shares_memory(table.to_numpy(), table.to_numpy())


def test_public_exports(shared):
    directory = shared / "data/as_exported"
    portal = read_table(directory / "data_expression_median.txt")
    assert (portal.shape, portal.loc["TCGA-A1-A0SD-01", "CREB3L1"]) == ((526, 6), 1.4345)
    geo = read_table(directory / "GSE19161_series_matrix.txt.gz")
    assert (geo.shape, geo.loc["GSM475065", "121_at"]) == ((61, 658), 10.03559303)
    counts = read_table(directory / "pbmc_raw.txt", features_in_rows=True)
    assert (counts.shape, counts["MS4A1"].iloc[10]) == ((80, 230), 2)
    with pytest.raises(InputError, match=r"--columns 'LFQ.intensity.\*' --missing-values 0"):
        read_table(directory / "proteinGroups.txt")
    proteins = read_table(directory / "proteinGroups.txt", columns=["LFQ.intensity.*"], missing_values=["0"])
    assert proteins.shape == (36, 122)
    assert proteins.min(axis=None) > 0
