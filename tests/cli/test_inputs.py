"""From flags and files to tables, without a fit."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxpl.cli.arguments import build_parser
from jaxpl.cli.inputs import read_input
from jaxpl.errors import InputError

DATA = "id,a,b\ns1,1,2\ns2,3,4\ns3,5,7\n"
NO_IDS = "a,b\n1,2\n3,4\n5,7\n"
AGES = {"age": {"s1": 31, "s2": 45, "s3": 27}}


@pytest.fixture
def read_with_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read_with_flags(flags, **files):
        for name, content in ({"data": DATA} | files).items():
            Path(f"{name}.csv").write_text(content)
        return read_input(build_parser().parse_args(shlex.split(f"fit {flags} --out out")))

    return read_with_flags


@pytest.mark.parametrize("option", ["covariates", "groups", "strata"])
def test_missing_values_apply_to_side_table(read_with_flags, option):
    side = "id,age\ns1,31\ns2,-99\ns3,unknown\n"
    _, options = read_with_flags(f"data.csv --{option} side.csv --missing-values=-99,unknown", side=side)
    np.testing.assert_array_equal(options[option]["age"], [31, np.nan, np.nan])


def test_quoted_home_directory_is_expanded(read_with_flags, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    data, options = read_with_flags("~/data.csv --covariates=~/side.csv", side="id,age\ns1,31\ns2,45\ns3,27\n")
    assert isinstance(data, pd.DataFrame)
    assert options["covariates"].to_dict() == AGES


def test_missing_value_zero_does_not_apply_to_side_table(read_with_flags, capsys):
    _, options = read_with_flags(
        "data.csv --covariates side.csv --missing-values 0", side="id,dose\ns1,0\ns2,5\ns3,10\n"
    )
    assert options["covariates"]["dose"].tolist() == [0, 5, 10]
    assert "side.csv: Kept 0 as a value" in capsys.readouterr().out


@pytest.mark.parametrize("flags", ["side.csv,age", "side.csv --exclude 'x*'"])
def test_unrequested_column_is_not_validated(read_with_flags, flags):
    side = 'id,x1,x1,age,x2,x3\ns1,1,inf,31.0,"1,3","2,4"\ns2,oops,2,45,"1,2",1\ns3,3,3,27,2,3\n'
    assert read_with_flags(f"data.csv --covariates {flags}", side=side)[1]["covariates"].to_dict() == AGES


def test_covariate_in_data_need_not_be_in_columns(read_with_flags):
    data = "id,family_id,age,a,b\ns1,1,31,1,2\ns2,2,45,3,4\ns3,3,27,5,7\n"
    table, options = read_with_flags("data.csv --columns a,b --covariates age --groups family_id", data=data)
    assert list(table) == ["a", "b"]
    assert options["covariates"].to_dict() == AGES
    assert options["groups"]["family_id"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "side",
    [
        "#Patient Identifier,Sample Identifier,Age\n#1,1,1\nPATIENT_ID,SAMPLE_ID,age\np1,s3,27\np2,s1,31\np3,s2,45\n",
        "age,tube\n27,s3\n31,s1\n45,s2\n",
        "ID,s3,s1,s2\nage,27,31,45\n",
    ],
)
@pytest.mark.parametrize("named", ["", ",age"])
def test_side_table_is_matched_on_shared_ids(read_with_flags, side, named):
    assert read_with_flags(f"data.csv --covariates side.csv{named}", side=side)[1]["covariates"].to_dict() == AGES


def test_patients_with_several_samples_are_groups(read_with_flags):
    side = "PATIENT_ID,SAMPLE_ID\np1,s1\np1,s2\np2,s3\np3,s4\n"
    groups = read_with_flags("data.csv --groups side.csv", side=side)[1]["groups"]
    assert groups["PATIENT_ID"].to_dict() == {"s1": "p1", "s2": "p1", "s3": "p2"}


def test_side_table_must_have_every_sample(read_with_flags):
    with pytest.raises(InputError, match="side.csv has no row for the samples 's3'"):
        read_with_flags("data.csv --covariates side.csv,age,a", side="id,age\ns1,31\ns2,45\n")


@pytest.mark.parametrize("data", [DATA, NO_IDS])
def test_rows_without_ids_are_paired_in_order(read_with_flags, capsys, data):
    table, options = read_with_flags("data.csv --covariates side.csv", data=data, side="age,sex\n31,f\n45,m\n27,f\n")
    assert table.join(options["covariates"])[["a", "age"]].to_numpy().tolist() == [[1, 31], [3, 45], [5, 27]]
    assert "in order" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "side", "cause"),
    [
        ("data.csv", "age,sex\n31,f\n45,m\n27,f\n50,m\n", "has 4 rows"),
        ("plain.csv", "age,sex\n31,f\n45,m\n27,f\n50,m\n", "has 4 rows"),
        ("plain.csv", "id,age\n0,31\n1,45\n2,27\n3,50\n", "has 4 rows"),
        ("plain.csv", "id,age\n3,27\n1,31\n2,45\n", "out of order"),
        ("data.csv reordered.csv", "age,sex\n31,f\n45,m\n27,f\n", "list their samples differently"),
    ],
)
def test_rows_that_cannot_be_paired_are_rejected(read_with_flags, flags, side, cause):
    with pytest.raises(InputError, match=cause):
        read_with_flags(f"{flags} --covariates side.csv", side=side, plain=NO_IDS, reordered="id,c\ns3,1\ns2,2\ns1,3\n")


def test_suggested_skip_rows_works_with_several_files(read_with_flags):
    side = "id,age,height\nId,Age?,Height?\ns1,31,170\ns2,45,180\ns3,27,165\n"
    with pytest.raises(InputError, match=r"--skip-rows side.csv=2\."):
        read_with_flags("data.csv --covariates side.csv,age", side=side)
    table, options = read_with_flags("data.csv --covariates side.csv,age --skip-rows side.csv=2")
    assert (len(table), options["covariates"].to_dict()) == (3, AGES)
    assert len(read_with_flags("side.csv --skip-rows 2-3")[0]) == 2
    with pytest.raises(InputError, match="must name one of the files"):
        read_with_flags("data.csv side.csv --skip-rows 2")
    with pytest.raises(InputError, match="takes row numbers"):
        read_with_flags("side.csv --skip-rows 3-2")


def test_id_column_applies_to_every_file_that_has_it(read_with_flags):
    files = {"data": "a,tube\n1,17\n3,12\n5,30\n", "side": "age,tube\n27,30\n31,17\n45,12\n"}
    table, options = read_with_flags("data.csv --covariates side.csv --id-column tube", **files)
    assert table.join(options["covariates"]).to_numpy().tolist() == [[1, 31], [3, 45], [5, 27]]


def test_sheet_applies_to_side_table(read_with_flags):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter("side.xlsx") as book:
        (pd.DataFrame(AGES) - 10).to_excel(book, sheet_name="before", index_label="id")
        pd.DataFrame(AGES).to_excel(book, sheet_name="now", index_label="id")
    assert read_with_flags("data.csv --covariates side.xlsx --sheet now")[1]["covariates"].to_dict() == AGES
    pd.read_csv("data.csv").to_excel("data.xlsx", sheet_name="rna", index=False)
    assert read_with_flags("data.xlsx --covariates side.xlsx --sheet rna")[1]["covariates"].loc["s1", "age"] == 21


@pytest.mark.parametrize("codes", ["a=1,3,age=31", "a=1 --missing-values a=3 --missing-values 'ag?=31'"])
def test_missing_values_by_column(read_with_flags, codes):
    files = {"data": "id,a,b\ns1,1,1\ns2,3,3\ns3,31,<=LOD\n", "side": "id,age\ns1,31\ns2,3\ns3,27\n"}
    table, options = read_with_flags(
        f"data.csv --covariates side.csv --missing-values {codes} --missing-values '<=LOD'", **files
    )
    np.testing.assert_array_equal(table, [[np.nan, 1], [np.nan, 3], [31, np.nan]])
    np.testing.assert_array_equal(options["covariates"]["age"], [np.nan, 3, 27])


def test_encoding_applies_to_every_file_and_separator_to_data(read_with_flags):
    Path("colons.csv").write_text("id:体重:b\ns1:1:2\ns2:3:4\ns3:5:7\n", encoding="gbk")
    Path("side.csv").write_text("id,年龄\ns1,31\ns2,45\ns3,27\n", encoding="gbk")
    Path("list.txt").write_text("体重\n", encoding="gbk")
    data, options = read_with_flags(
        "colons.csv --covariates side.csv --regulators list.txt --encoding gbk --separator :"
    )
    assert data["体重"].tolist() == [1, 3, 5] and options["regulators"] == ["体重"]
    assert options["covariates"]["年龄"].tolist() == [31, 45, 27]
