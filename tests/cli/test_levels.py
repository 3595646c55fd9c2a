"""Columns with several levels, from a file to the nodes. The advice in each message is followed."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl.cli import main
from jaxpl.cli.arguments import build_parser
from jaxpl.cli.inputs import read_input
from jaxpl.data.preparation import prepare_dataset
from jaxpl.options import Options

SCALE = ["Disagree", "Neutral", "Agree"]
ORDER = "--ordered-levels Disagree,Neutral,Agree"


@pytest.fixture
def survey(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    values = {"site": ["Oslo", "Lima", "Pune"], "Q1": SCALE, "Q2": SCALE, "smokes": ["yes", "no"], "pain": range(5)}
    return pd.DataFrame({name: rng.choice(levels, 90) for name, levels in values.items()}).assign(
        age=rng.normal(40, 9, 90)
    )


def read_families(table, flags=""):
    """Return each node's family, the levels and the notes, without a fit."""
    table.to_csv("survey.csv", index=False)
    data, options = read_input(build_parser().parse_args(["fit", "survey.csv", "--out", "out", *shlex.split(flags)]))
    features = (dataset := prepare_dataset(data, Options.from_keywords(options))).features
    return dict(zip(features.names, features.family, strict=True)), features.layers[0].levels, " ".join(dataset.notes)


def get_suggested_family(table, flags=""):
    """Return the --family flag that the error message suggests."""
    with pytest.raises(jaxpl.InputError) as error:
        read_families(table, flags)
    return re.search(r"--family \w+=\w+", str(error.value))[0]


@pytest.mark.parametrize("flags", ["", "--transform rank"])
def test_text_is_categorical_and_notes_name_its_levels(survey, flags):
    family, _, notes = read_families(survey, flags)
    assert list(family.values()) == ["categorical"] * 3 + ["ising", "gaussian", "gaussian"]
    assert "'site' (Lima | Oslo | Pune); 'Q1', 'Q2' (Agree | Disagree | Neutral)" in notes
    assert "--ordered-levels" in notes and "no sign" in notes


def test_ordered_levels_make_text_ordinal(survey):
    survey.loc[0, "Q1"] = "agree"
    family, levels, notes = read_families(survey, ORDER)
    assert family["Q1"] == family["Q2"] == "ordinal" and family["site"] == "categorical" and levels["Q1"] == SCALE
    assert "'Q1', 'Q2' (Disagree < Neutral < Agree)" in notes
    table = jaxpl.read_table("survey.csv", ordered_levels=SCALE)
    assert table["Q2"].cat.codes.tolist() == [SCALE.index(label) for label in survey["Q2"]]


def test_unmatched_ordered_levels_are_rejected(survey):
    with pytest.raises(jaxpl.InputError, match="no text column holds only the labels 'low', 'mid', 'high'"):
        read_families(survey, "--ordered-levels low,mid,high")
    with pytest.raises(jaxpl.InputError, match="two or more different labels"):
        read_families(survey, "--ordered-levels Agree")
    survey.loc[3, "Q2"] = "Refused"
    with pytest.raises(jaxpl.InputError, match="'Q2' has 'Refused' beside the ordered levels"):
        read_families(survey, ORDER)
    assert read_families(survey, f"{ORDER} --missing-values Refused")[0]["Q2"] == "ordinal"


def test_parquet_file_keeps_its_order(survey):
    pytest.importorskip("pyarrow")
    survey.astype({"Q1": pd.CategoricalDtype(SCALE, ordered=True)}).to_parquet("survey.parquet")
    column = jaxpl.read_table("survey.parquet")["Q1"]
    assert column.cat.ordered and list(column.cat.categories) == SCALE and column.tolist() == survey["Q1"].tolist()


@pytest.mark.parametrize("extra_label", ["don't know", "Unsure, or refused"])
def test_third_label_in_binary_column_is_reported(survey, extra_label):
    survey.loc[:4, "smokes"] = extra_label
    family, _, notes = read_families(survey)
    assert family["smokes"] == "categorical" and f"opposite ones: 'smokes' ({extra_label})." in notes
    assert read_families(survey, re.search(r'--missing-values=".*?"', notes)[0])[0]["smokes"] == "ising"


def test_typographic_variants_are_one_level(survey):
    labels = ["don't know", "Don’t know", "café", "cafe\N{COMBINING ACUTE ACCENT}", "tea"]
    assert len(read_families(survey.assign(site=labels * 18))[1]["site"]) == 3


def test_families_are_declared_for_all_by_pattern_and_by_name(survey):
    table = survey[["pain", "age"]].assign(Q1=np.arange(90) % 4, Q2=np.arange(90) % 3)
    family = read_families(table, "--family ordinal --family age=gaussian")[0]
    assert list(family.values()) == ["ordinal", "gaussian", "ordinal", "ordinal"]
    family = read_families(table, "--family Q2=categorical,Q*=ordinal")[0]
    assert list(family.values()) == ["gaussian", "gaussian", "ordinal", "categorical"]
    with pytest.raises(jaxpl.InputError, match="'Q9'"):
        read_families(table, "--family Q9=ordinal")


def test_suggested_family_flag_works(survey):
    table = survey[["pain", "site"]]
    assert (
        read_families(table, f"--family ordinal {get_suggested_family(table, '--family ordinal')}")[0]["site"]
        == "categorical"
    )
    table = survey.assign(stage=["1", "2", "3a"] * 30)
    assert read_families(table, get_suggested_family(table))[0]["stage"] == "categorical"
    assert read_families(table, "--ordered-levels 1,2,3a")[1]["stage"] == ["1", "2", "3a"]
    table = survey.rename(columns={"site": "tumour"})  # a header of sample ids
    assert read_families(table, get_suggested_family(table))[0]["tumour"] == "categorical"


def test_text_with_many_levels_is_rejected_as_id(survey):
    with pytest.raises(jaxpl.InputError, match=r"'clinic' has 31 distinct labels.*probably an id"):
        read_families(survey.assign(clinic=[f"c{row % 31}" for row in range(90)]))


def test_simulated_files_are_read_with_their_families(survey, capsys):
    assert main(["simulate", "-p", "4", "--family", "ordinal,categorical", "--levels", "3", "--out", "sim"]) == 0
    flags = re.search(r"--family \w+=\w+", capsys.readouterr().out)[0].split()
    arguments = build_parser().parse_args(["fit", "sim/layer1.csv", "sim/layer2.csv", "--out", "out", *flags])
    data, options = read_input(arguments)
    nodes = prepare_dataset(data, Options.from_keywords(options)).nodes
    assert nodes.family.tolist() == ["ordinal"] * 2 + ["categorical"] * 2 and (nodes.levels == 3).all()
