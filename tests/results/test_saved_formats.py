import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import jaxpl
from jaxpl.records.run import FORMAT_VERSION

# A directory per format version. Never write these again: later versions must open them as they are.
SAVED = Path(__file__).parent / "saved"
DIRECTORIES = sorted(SAVED.glob("*/*"))
RESULT_CLASSES = ["Network", "Stability", "Bootstrap", "EdgeTests", "Comparison"]


@pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda directory: f"{directory.parent.name}-{directory.name}")
def test_saved_result_opens_and_saves_in_the_current_format(directory: Path, tmp_path: Path) -> None:
    result = jaxpl.load(directory)
    assert type(result) is {name.lower(): getattr(jaxpl, name) for name in RESULT_CLASSES}[directory.name]
    saved_run = json.loads((directory / "run.json").read_text(encoding="utf-8"))
    for key in saved_run.keys() - {"files", "format_version"}:
        expected = saved_run[key]
        assert result.run[key] == (result.run[key] | expected if isinstance(expected, dict) else expected)
    assert len(result.edges) and "unlinked pairs" not in result.summary()
    result.save(tmp_path)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "edges.csv"), pd.read_csv(directory / "edges.csv"))
    reloaded = jaxpl.load(tmp_path)
    assert reloaded.run == result.run and reloaded.summary() == result.summary()


def test_current_format_has_a_fixture_of_each_kind() -> None:
    assert {path.name for path in (SAVED / str(FORMAT_VERSION)).iterdir()} == set(map(str.lower, RESULT_CLASSES))


def test_bootstrap_of_format_1_names_what_it_lacks() -> None:
    bootstrap = jaxpl.load(SAVED / "1" / "bootstrap")
    assert "strength" in bootstrap.cs_coefficient()
    with pytest.raises(jaxpl.InputError, match="without its resamples"):
        bootstrap.differences()
    with pytest.raises(jaxpl.InputError, match="without its subsamples"):
        bootstrap.cs_coefficient("module")


def test_later_format_is_refused(tmp_path: Path) -> None:
    run_file = shutil.copytree(SAVED / "2" / "network", tmp_path / "network") / "run.json"
    run_file.write_text(json.dumps(json.loads(run_file.read_text()) | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(jaxpl.InputError, match="upgrade jaxpl"):
        jaxpl.load(run_file.parent)
