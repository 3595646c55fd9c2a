"""Subject ids that repeat, missing group labels, and groups given as separate tables."""

import shlex

import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl.cli.arguments import build_parser
from jaxpl.cli.inputs import read_input
from jaxpl.data.preparation import prepare_dataset
from jaxpl.errors import InputError
from jaxpl.options import Options

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), [f"s{i}" for i in range(20)], ["a", "b", "c"])


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepare_comparison(flags):
    data, options = read_input(build_parser().parse_args(shlex.split(f"compare {flags} --out out")))
    by = options.pop("by")
    return prepare_dataset(data, Options.from_keywords(options), by)


@pytest.mark.parametrize("flags", ["", "--exclude id", "--columns a,b,c"])
@pytest.mark.parametrize(("first_id", "last_id"), [(1000, "1011"), (1000, "A7"), (10**17, "2" * 18)])
def test_repeated_id_column_serves_as_groups(flags, first_id, last_id):
    subjects = [*map(str, range(first_id, first_id + 11)), last_id]
    visits = pd.DataFrame({"id": subjects + subjects[:8], "time": ["T0"] * 12 + ["T1"] * 8}, TABLE.index)
    visits.join(TABLE).to_csv("trial.csv", index=False)
    dataset = prepare_comparison(f"trial.csv --by time --groups id {flags}")
    assert list(dataset.names) == ["a", "b", "c"] and list(dataset.by) == list(visits["time"])
    assert list(dataset.groups) == [*range(12), *range(8)]
    with pytest.raises(InputError, match="name it in --groups"):
        prepare_comparison("trial.csv --by time")


@pytest.mark.parametrize("flags", ["--by sex --groups arm", "--by arm --groups sex", "--by arm --strata sex"])
def test_missing_drop_names_samples_without_label(flags):
    labelled = TABLE.assign(sex=["f", "m"] * 10, arm=["x"] * 10 + ["y"] * 10)
    labelled.loc[["s3", "s8"], "sex"] = [None, " "]
    labelled.to_csv("data.csv", index_label="id")
    dataset = prepare_comparison(f"data.csv {flags} --missing drop")
    assert list(dataset.ids) == list(TABLE.index.drop(["s3", "s8"])) and not dataset.by.isna().any()
    assert "2 were dropped: 's3', 's8'" in " ".join(dataset.notes)
    with pytest.raises(InputError, match="no label in row 4.*--missing drop"):
        prepare_comparison(f"data.csv {flags}")


def test_blank_category_is_missing_label():
    by = pd.Series(pd.Categorical(["f", "m", " ", None] * 5), TABLE.index)
    assert list(prepare_dataset(TABLE, Options(missing="drop"), by).by) == ["f", "m"] * 5


@pytest.mark.parametrize("flags", ["", "--by group", "--by labels.csv"])
def test_two_files_as_groups_get_stacking_advice(flags):
    TABLE[:10].to_csv("first.csv", index_label="id")
    TABLE[10:].to_csv("second.csv", index_label="id")
    pd.DataFrame({"arm": ["x"] * 10 + ["y"] * 10}, TABLE.index).to_csv("labels.csv", index_label="id")
    with pytest.raises(InputError, match="stack them"):
        prepare_comparison(f"first.csv second.csv {flags}")


@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
def test_two_tables_as_groups_get_stacking_advice(convert):
    first, second = convert(TABLE[:10]), convert(TABLE[10:])
    for data, by in [(first, second), ([first, second], ["x", "y"]), ({"x": first, "y": second}, None)]:
        with pytest.raises(InputError, match="stack them"):
            jaxpl.compare(data, by)


def test_layers_with_other_features_get_no_stacking_advice():
    with pytest.raises(InputError, match="share no sample ids") as error:
        jaxpl.fit({"x": TABLE[:10], "y": TABLE[10:].add_prefix("y")})
    assert "stack" not in str(error.value)
