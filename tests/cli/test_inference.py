import pandas as pd
import pytest

import jaxpl
from jaxpl.cli import main
from tests.studies import N, get_edge_weights, make_table, split_layers


@pytest.fixture
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, layer in split_layers(make_table()).items():
        layer.to_csv(f"{name}.csv")
    pd.DataFrame({"sex": ["f", "m"] * (N // 2), "note": "x"}, make_table().index)[::-1].to_csv("samples.csv")
    (tmp_path / "genes.csv").write_text("probe,symbol,entrez\nx1,TP53,7157\nx2,MYC,4609\nx99,AR,367\n")
    (tmp_path / "pairs.csv").write_text("Source;Target\nx1;x2\nx1;x9\n")


@pytest.mark.parametrize(("flag", "pairs"), [("a:b", ("a", "b")), ("pairs.csv", [("x1", "x2"), ("x1", "x9")])])
def test_edge_tests_command_matches_python_call(input_files, flag, pairs):
    assert main(["test", "a.csv", "b.csv", "--pairs", flag, "--fdr", "1", "--out", "out"]) == 0
    expected = jaxpl.edge_tests(split_layers(make_table()), pairs=pairs, fdr=1).edges
    assert get_edge_weights(pd.read_csv("out/edges.csv"), "q_value") == pytest.approx(
        get_edge_weights(expected, "q_value"), rel=1e-4
    )


def test_comparing_with_annotations(input_files, capsys):
    annotations = ["--annotations", "genes.csv", "--label", "symbol"]
    flags = ["--by", "samples.csv,sex", "--permutations", "19", "--fdr", "1", *annotations, "--out", "out"]
    assert main(["compare", "a.csv", "b.csv", *flags]) == 0
    expected, saved = (
        jaxpl.compare(split_layers(make_table()), ["f", "m"] * (N // 2), permutations=19, fdr=1),
        jaxpl.load("out"),
    )
    pd.testing.assert_frame_equal(pd.read_csv("out/tests.csv"), expected.tests, atol=1e-3)
    assert get_edge_weights(saved.edges, "weight_f") == pytest.approx(
        get_edge_weights(expected.edges, "weight_f"), abs=1e-4
    )
    assert list(saved.networks["m"].nodes["label"][:3]) == ["TP53", "MYC", "x3"] and saved.nodes["entrez"][0] == 7157
    assert "Annotated 2 of 12" in capsys.readouterr().out and saved.run["data_name"] == "a, b"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--annotations", "genes.csv", "--label", "name"], "has no column 'name'"),
        (["--annotations", "samples.csv"], "name no feature"),
        (["--label", "symbol"], "--annotations"),
        (["--pairs", "a"], "such as rna:protein"),
    ],
)
def test_invalid_flags_are_rejected_before_fit(input_files, flags, message, capsys, tmp_path):
    assert main(["test", "a.csv", "b.csv", *flags, "--out", "out"]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
