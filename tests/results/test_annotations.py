from pathlib import Path
from typing import Any

import networkx
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import jaxpl
from jaxpl import InputError
from tests.sample_results import TableResult, make_table_result

GENES = pd.DataFrame(
    {
        "probe": ["x12", "x7", "x8", "elsewhere"],
        "symbol": ["TP53", "ESR1", None, "MYC"],
        "start": pd.array([12_345_678_901, None, 5, 6], dtype="Int64"),
        "class": pd.Categorical(["kinase", None, "ligand", "kinase"]),
        "known": [True, False, True, True],
        "score": [0.5, 1.5, np.nan, 2.0],
    }
)


@pytest.mark.parametrize("kind", ["network", "stability", "bootstrap"])
def test_annotations_reach_every_output_and_survive_loading(
    kind: str, request: pytest.FixtureRequest, tmp_path: Path
) -> None:
    plain = request.getfixturevalue(kind)
    result = plain.annotate(GENES, label="symbol")
    assert "symbol" not in plain.nodes
    assert result.nodes.set_index("name").loc[["x12", "x8", "x9"], "label"].tolist() == ["TP53", "x8", "x9"]
    assert "Annotated 3 of 13 features" in repr(result)
    result.save(tmp_path)
    loaded = jaxpl.load(tmp_path)
    assert_frame_equal(loaded.nodes, result.nodes)
    assert_frame_equal(loaded.edges, result.edges)
    assert "TP53" in set(loaded.edges["target_label"])
    assert pd.read_csv(tmp_path / "nodes.csv", index_col="name").loc["x12", "start"] == 12_345_678_901
    assert networkx.read_graphml(tmp_path / "network.graphml").nodes["x12"]["class"] == "kinase"
    assert "TP53" in (tmp_path / "report.html").read_text(encoding="utf-8")
    for version in (result, loaded) if kind != "stability" else ():
        assert getattr(version, "network", version).refit().nodes["label"][11] == "TP53"


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"gene": ["g3", "g1"]}, ["C", "B"]),
        pd.DataFrame({"gene": ["g3", "g1", "g1"], "id": ["C", "B", "B"]}),
        pd.DataFrame({"name": ["X", "C", "B", "X"], "gene": ["a", "g3", "g1", "b"]}).iloc[::-1],
        pd.Series({"C": "g3", "B": "g1"}, name="gene"),
        {"protein:C": "g3", "B": "g1", "D": " "},
    ],
)
def test_rows_are_matched_by_name_in_every_container(layered: TableResult, table: Any) -> None:
    assert layered.annotate(table, label="gene").nodes["label"].tolist() == ["A", "g1", "A", "g3", "D", "E"]


def test_layers_numeric_names_and_reserved_names(layered: TableResult) -> None:
    by_layer = pd.DataFrame({"name": "A", "layer": ["protein", "rna"], "family": ["p", "r"], "label": ["P", "R"]})
    result = layered.annotate(by_layer)
    assert result.nodes.loc[[0, 2], ["family", "family_annotation", "label"]].to_numpy().tolist() == [
        ["gaussian", "r", "R"],
        ["gaussian", "p", "P"],
    ]
    assert "'family' is called 'family_annotation'" in repr(result)
    again = result.annotate({"A": 7157.0}, label="entrez")
    assert again.nodes["label"][:3].tolist() == ["7157", "B", "7157"]
    assert again.nodes["family_annotation"][0] == "r"
    ids = make_table_result(*(part.replace({"B": "7157"}) for part in (layered.edges, layered.nodes)))
    assert ids.annotate(pd.DataFrame({"id": [7157, None], "gene": "TP53"})).nodes["gene"][1] == "TP53"


@pytest.mark.parametrize(
    ("table", "label", "message"),
    [
        (pd.DataFrame({"id": ["b", "c"], "gene": "g"}), None, "name no feature.*'A', 'B'.*start with 'b', 'c'"),
        (pd.DataFrame({"gene": ["g", "h"]}, ["B", "B"]), None, "disagree for 'B'"),
        (pd.DataFrame({"gene": ["g"]}, ["B"]), "symbol", "'symbol' is not among.*'gene'"),
        (pd.DataFrame({"name": ["B"]}), None, "only the features' names"),
        (pd.DataFrame(), None, "name no feature"),
        ("genes.csv", None, "must be a DataFrame"),
    ],
)
def test_bad_annotations_raise_input_error(layered: TableResult, table: Any, label: str | None, message: str) -> None:
    with pytest.raises(InputError, match=message):
        layered.annotate(table, label)
