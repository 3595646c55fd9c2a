import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import jaxpl
from jaxpl.results.result import Result
from tests.studies import N, get_edge_weights, make_covariates, make_table, mask_at_random, split_layers

SPECIAL_NAMES = [
    "NA",
    "007",
    "1e3",
    "a,b",
    'say "x"',
    "β-catenin",
    " padded ",
    "two\nlines",
    "<b>&",
    "$x_$",
    "None",
    "=1+1",
]


def assert_round_trip(result: Result, directory: Path) -> Any:
    result.save(directory)
    loaded = jaxpl.load(directory)
    assert_frame_equal(loaded.edges, result.edges)
    assert_frame_equal(loaded.nodes, result.nodes)
    assert loaded.summary() == result.summary()
    written = json.loads((directory / "run.json").read_text(encoding="utf-8"))
    assert loaded.run == result.run == {key: written[key] for key in written.keys() - {"files"}}
    return loaded


def test_round_trip_with_layers_covariates_and_missing_values(tmp_path: Path) -> None:
    data = make_table("mixed")
    covariates = make_covariates(data)
    layers = split_layers(mask_at_random(data, 0.05).set_axis(SPECIAL_NAMES, axis=1).assign(flat=1))
    options = {"covariates": covariates, "transform": {"a": "rank"}, "penalty_weights": {("b", "b"): np.inf}}
    network = jaxpl.fit(layers, alpha=0.08, **options)
    loaded = assert_round_trip(network, tmp_path / "first")
    assert (loaded.coefficients != network.coefficients).nnz == 0
    assert loaded.score(layers, covariates) == network.score(layers, covariates)
    assert repr(loaded.diagnostics()) == repr(network.diagnostics())
    assert_frame_equal(loaded.refit().edges, network.refit().edges)
    assert_round_trip(loaded, tmp_path / "second")
    written = pd.read_csv(tmp_path / "first/edges.csv", dtype={"source": str, "target": str}, keep_default_na=False)
    assert "'=1+1" in set(written["target"])  # so that a spreadsheet finds no formula
    written = written.replace("'=1+1", "=1+1")
    assert get_edge_weights(written) == pytest.approx(get_edge_weights(network.edges), rel=1e-5)
    assert get_edge_weights(written, "weight_refit") == pytest.approx(get_edge_weights(network.refit().edges), rel=1e-5)


@pytest.mark.parametrize("alpha", [np.float32(0.1), 1])
def test_covariance_fit(tmp_path: Path, alpha: float) -> None:
    network = jaxpl.fit(jaxpl.Covariance(make_table().cov(), n=N), alpha=alpha)
    assert (assert_round_trip(network, tmp_path).precision != network.precision).nnz == 0


def test_refit_that_does_not_exist_is_left_empty(tmp_path: Path) -> None:
    data = make_table("ising")
    jaxpl.fit(data.assign(x2=data["x1"]), alpha=0.1).save(tmp_path)
    written = pd.read_csv(tmp_path / "edges.csv")
    touched = written[["source", "target"]].isin(["x1", "x2"]).any(axis=1)
    assert list(written["weight_refit"].isna()) == list(touched)


def test_resampling_results(tmp_path: Path) -> None:
    data = make_table().set_axis(SPECIAL_NAMES, axis=1)
    stability = jaxpl.stability_selection(data, pairs=10)
    assert assert_round_trip(stability, tmp_path / "stable").bound == stability.bound
    bootstrap = jaxpl.bootstrap(data, alpha=0.1, resamples=20)
    bootstrap.cs_coefficient()
    assert assert_round_trip(bootstrap, tmp_path / "bootstrap").cs_coefficient() == bootstrap.cs_coefficient()


def test_loading_an_empty_directory_raises_input_error(tmp_path: Path) -> None:
    with pytest.raises(jaxpl.InputError, match=tmp_path.name):
        jaxpl.load(tmp_path)
