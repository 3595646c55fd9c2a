"""No method of a result changes it, and saving and pickling do only what they say."""

import pickle
from dataclasses import FrozenInstanceError
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import jaxpl
from jaxpl.records.run import RunMetadata

KINDS = ["network", "stability", "bootstrap", "edge_tests", "comparison"]


@pytest.mark.parametrize("kind", KINDS)
def test_result_and_metadata_are_immutable(kind: str, request: pytest.FixtureRequest) -> None:
    result = request.getfixturevalue(kind)
    for record, name in ((result, "edges"), (result, "run"), (result.metadata, "converged")):
        with pytest.raises(FrozenInstanceError):
            setattr(record, name, None)
    result.run["notes"].append("edited")
    result.run["options"]["tol"] = 1
    assert "edited" not in result.run["notes"] and result.run["options"]["tol"] == 1e-4
    assert RunMetadata.from_dict(result.run) == result.metadata


@pytest.mark.parametrize("kind", KINDS)
def test_pickle_round_trip(kind: str, request: pytest.FixtureRequest) -> None:
    result = request.getfixturevalue(kind)
    copy = pickle.loads(pickle.dumps(result))
    assert_frame_equal(copy.edges_with_refit(), result.edges_with_refit())
    assert_frame_equal(copy.modules().scores, result.modules().scores)
    assert copy.run == result.run


def test_pickling_and_annotating_a_bootstrap_defer_case_dropping(
    chain: pd.DataFrame, bootstrap: jaxpl.Bootstrap
) -> None:
    original = jaxpl.bootstrap(chain, alpha=0.3, resamples=10)
    copy = pickle.loads(pickle.dumps(original.annotate({"x7": "TP53"})))
    assert "CS coefficients" not in original.summary() + copy.summary()
    assert_frame_equal(copy.case_dropping, bootstrap.case_dropping)
    assert "CS coefficients" in copy.summary()


def test_saving_records_case_dropping_without_changing_the_result(chain: pd.DataFrame, tmp_path: Path) -> None:
    result = jaxpl.bootstrap(chain, alpha=0.99, resamples=10)
    run = result.run
    result.save(tmp_path / "first")
    assert result.run == run
    loaded = jaxpl.load(tmp_path / "first")
    assert loaded.run["notes"][-1].startswith("Case dropping:")
    assert loaded.summary() == result.summary()
    loaded.save(tmp_path / "second")
    assert jaxpl.load(tmp_path / "second").run == loaded.run


def test_refit_of_a_loaded_network_can_be_saved(network: jaxpl.Network, tmp_path: Path) -> None:
    network.save(tmp_path / "penalised")
    jaxpl.load(tmp_path / "penalised").refit().save(tmp_path / "refitted")
    loaded = jaxpl.load(tmp_path / "refitted")
    assert_frame_equal(loaded.edges, network.refit().edges)
    with pytest.raises(jaxpl.InputError, match="needs the samples"):
        loaded.diagnostics()
