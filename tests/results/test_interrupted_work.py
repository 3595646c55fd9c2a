"""Saving after the samples became unreadable, and loading after a save was interrupted."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import jaxpl
from jaxpl.cli import main
from jaxpl.results.result import Result
from tests.cells import force_streaming, make_anndata, simulate_counts
from tests.studies import make_table

COUNTS = simulate_counts()
ANALYSES: dict[str, Callable[..., Result]] = {
    "fit": partial(jaxpl.fit, alpha=0.1),
    "bootstrap": partial(jaxpl.bootstrap, alpha=0.1, resamples=2),
    "compare": partial(jaxpl.compare, by=np.arange(len(COUNTS)) % 2, alpha=0.1, fdr=1, permutations=0),
}


@pytest.mark.parametrize("analysis", ANALYSES)
def test_result_saves_after_its_file_is_closed(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, analysis: str) -> None:
    force_streaming(monkeypatch)
    make_anndata(COUNTS).write_h5ad(tmp_path / "cells.h5ad")
    cells = pytest.importorskip("anndata").read_h5ad(tmp_path / "cells.h5ad", backed="r")
    result = ANALYSES[analysis](cells, transform="pearson")
    cells.file.close()
    with pytest.warns(UserWarning, match="because the samples cannot be read"):
        result.save(tmp_path / "result")
    assert_frame_equal(jaxpl.load(tmp_path / "result").edges, result.edges)


def test_network_saves_after_its_matrix_is_modified(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    force_streaming(monkeypatch)
    cells = make_anndata(COUNTS)
    network, unmodified = (jaxpl.fit(data, alpha=0.1, transform="pearson") for data in (cells, cells.copy()))
    cells.X.data[:] = np.log1p(cells.X.data)
    with pytest.warns(UserWarning, match="changed in place"):
        network.save(tmp_path)
    loaded = jaxpl.load(tmp_path)
    assert "The residuals were not checked" in loaded.summary()
    assert_frame_equal(loaded.refit().edges, unmodified.refit().edges)
    np.testing.assert_allclose(loaded.compute_predictability(), unmodified.compute_predictability(), atol=1e-3)


def test_interrupted_save_is_refused_by_load_and_can_be_repeated(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    def replace_until_run_record(
        source: Path, destination: Path, replace: Callable[[Path, Path], None] = os.replace
    ) -> None:
        if destination.name == "run.json":
            raise KeyboardInterrupt
        replace(source, destination)

    jaxpl.fit(make_table(), alpha=0.3).save(tmp_path)
    network = jaxpl.fit(make_table(), alpha=0.1)
    network.refit()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", replace_until_run_record)
        network.save(tmp_path)
    with pytest.raises(jaxpl.InputError, match="checksum of model.npz"):
        jaxpl.load(tmp_path)
    network.save(tmp_path)
    assert jaxpl.load(tmp_path).run == network.run
    assert not list(tmp_path.glob(".*"))


def test_result_loads_after_its_tables_are_edited(tmp_path: Path) -> None:
    network = jaxpl.fit(make_table(), alpha=0.3)
    network.save(tmp_path)
    (tmp_path / "edges.csv").write_text("edited")
    (tmp_path / "nodes.csv").unlink()
    assert_frame_equal(jaxpl.load(tmp_path).edges, network.edges)


def test_resampling_command_saves_once(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def record_save(result: Result, directory: str, save: Callable[[Result, str], None] = Result.save) -> None:
        saved.append(directory)
        save(result, directory)

    saved: list[str] = []
    monkeypatch.setattr(Result, "save", record_save)
    monkeypatch.chdir(tmp_path)
    make_table().assign(group=np.arange(200) % 2).to_csv("study.csv", index=False)
    assert main(["compare", "study.csv", "--by", "group", "--permutations", "0", "--out", "result"]) == 0
    assert len(saved) == 1
    assert jaxpl.load("result").run["data_name"] == "study"
    assert not list((tmp_path / "result").glob(".*"))
