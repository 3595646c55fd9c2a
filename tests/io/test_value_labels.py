"""SPSS and Stata files."""

import shlex

import numpy as np
import pandas as pd
import pytest

from jaxpl.cli.arguments import build_parser
from jaxpl.cli.inputs import read_input
from jaxpl.data.preparation import prepare_dataset
from jaxpl.errors import InputError
from jaxpl.io.reader import read_table
from jaxpl.options import Options

pyreadstat = pytest.importorskip("pyreadstat")
SCALE = {1: "Never", 2: "Rarely", 3: "Often", 4: "Always"}
NONRESPONSE = {8: "Don't know", 9: "Refused"}


@pytest.fixture
def write_sav(tmp_path):
    def write_file(columns, labels, measure="ordinal", **metadata):
        path = tmp_path / "survey.sav"
        measures = dict.fromkeys(labels, measure)
        pyreadstat.write_sav(
            pd.DataFrame(columns), path, variable_value_labels=labels, variable_measure=measures, **metadata
        )
        return path

    return write_file


def get_cells(column):
    return column.astype(object).where(column.notna(), None).tolist()


def assert_scale(column, cells):
    assert column.dtype == pd.CategoricalDtype(list(SCALE.values()), ordered=True)
    assert get_cells(column) == cells


def test_spss_labels_and_declared_missing_codes(write_sav):
    columns = {"id": [17, 4, 23, 9], "q": [4, 8, 1, 9], "age": [31, 999, 45.5, 8], "town": ["a", "zz", "b", "a"]}
    missing = {"q": [{"lo": 8, "hi": 9}], "age": [999], "town": ["zz"]}
    table = read_table(write_sav(columns, {"q": SCALE | NONRESPONSE, "town": {"a": "Ayr"}}, missing_ranges=missing))
    assert list(table.index) == ["17", "4", "23", "9"]
    assert_scale(table["q"], ["Always", None, "Never", None])
    assert get_cells(table["age"]) == [31, None, 45.5, 8] and get_cells(table["town"]) == ["Ayr", None, "b", "Ayr"]


def test_stata_labels_and_extended_missing_codes(tmp_path):
    frame = pd.DataFrame({"q": np.array([4, "a", 1, 2], object), "age": [31, np.nan, 45, 8]})
    labels = {"q": SCALE | {"a": "Refused"}}
    pyreadstat.write_dta(frame, tmp_path / "s.dta", variable_value_labels=labels, missing_user_values={"q": ["a"]})
    table = read_table(tmp_path / "s.dta")
    assert_scale(table["q"], ["Always", None, "Never", "Rarely"])
    assert get_cells(table["age"]) == [31, None, 45, 8]


@pytest.mark.parametrize("missing_values", [["8"], ["Don't know"], {"q": ["8"]}, {"q*": ["Don't know"]}])
def test_undeclared_code_is_not_level_of_scale(write_sav, missing_values):
    path = write_sav({"q": [4, 8, 1, 2], "x": [1, 2, 3, 5]}, {"q": SCALE | NONRESPONSE})
    table = read_table(path)
    assert table["q"].tolist() == [4, 8, 1, 2] and "8 = Don't know" in " ".join(table.attrs["notes"])
    assert_scale(read_table(path, missing_values=missing_values)["q"], ["Always", None, "Never", "Rarely"])


@pytest.mark.parametrize(
    ("codes", "is_scale"), [([-2, -1, 0, 1, 2], True), ([1, 3, 5, 7, 9], True), ([-1, 0, 1, 2, 3], False)]
)
def test_common_missing_code_may_be_level(write_sav, codes, is_scale):
    labels = dict(zip(codes, "edcba", strict=True))
    table = read_table(write_sav({"q": codes, "x": codes}, {"q": labels}), columns=["q"])
    assert table["q"].tolist() == (list("edcba") if is_scale else codes)


@pytest.mark.parametrize(
    ("labels", "cells"),
    [
        ({1: "--", 2: "-", 3: "0", 4: "+"}, ["+", "--", "-", "0"]),
        ({1: "Low", 2: "Low", 3: "High", 4: "N/A"}, [None, "Low (1)", "Low (2)", "High"]),
        ({1: "Not at all", 4: "Very much"}, [4, 1, 2, 3]),
    ],
)
def test_unusual_labels_stay_distinct_levels(write_sav, labels, cells):
    assert get_cells(read_table(write_sav({"q": [4, 1, 2, 3], "x": [1, 2, 3, 5]}, {"q": labels}))["q"]) == cells


@pytest.mark.parametrize(
    ("measure", "flags", "family"),
    [
        ("ordinal", "", "ordinal"),
        ("scale", "", "ordinal"),
        ("nominal", "", "categorical"),
        ("nominal", "--family ordinal", "ordinal"),
        ("ordinal", "--family 'q*=categorical'", "categorical"),
        ("nominal", "--family q=gaussian", "gaussian"),
    ],
)
def test_family_follows_measure_and_flag(write_sav, measure, flags, family):
    columns = {"q": [1, 2, 3, 4] * 10, "smokes": [1, 2, 2, 1, 2] * 8}
    path = write_sav(columns, {"q": SCALE, "smokes": {1: "Yes", 2: "No"}}, measure)
    data, options = read_input(build_parser().parse_args(shlex.split(f"fit {path} {flags} --out out")))
    features = prepare_dataset(data, Options.from_keywords(options)).features
    assert list(features.family) == [family, "ising"]
    if family == "ordinal":
        assert features.layers[0].levels["q"] == list(SCALE.values())
    if not flags and measure != "ordinal":
        assert features.layers[0].levels["smokes"] == ["No", "Yes"]


def test_errors_give_no_advice_for_text_files(write_sav):
    path = write_sav({"id": [1, np.nan, 3, 4], "q": [1, 2, 3, 4]}, {"q": SCALE})
    with pytest.raises(InputError, match="has no id: add one, or remove the row$"):
        read_table(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="check that it is complete"):
        read_table(path)
