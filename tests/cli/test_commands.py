import json
import os
import shlex
import signal
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl.cli import main
from jaxpl.cli.commands import COMMANDS
from jaxpl.cli.runtime import get_cuda_advice
from jaxpl.io.output import CHECKPOINT_DIRECTORY_NAME
from jaxpl.options import Options, SelectionOptions
from jaxpl.resampling import runner
from jaxpl.resampling.checkpoint import Checkpoint

COMMAND = [sys.executable, "-m", "jaxpl"]


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split("simulate -n 150 -p 30 --layers 2 --batch-effect 0.4 --graph chain --out in")) == 0
    return tmp_path


def read_simulated(name):
    return jaxpl.read_table(f"in/{name}.csv")


def test_fit_matches_python_call(directory, capsys):
    capsys.readouterr()
    flags = "--covariates in/covariates.csv --penalty-weights rna:layer2=0.5 --transform rna=rank --alpha 0.3"
    assert main(f"fit rna=in/layer1.csv in/layer2.csv --out out {flags}".split()) == 0
    first_line = capsys.readouterr().out.splitlines()[0]
    assert "150 samples (s1, s2, s3" in first_line
    assert "15 features (x1, x2, x3" in first_line
    expected = jaxpl.fit(
        {"rna": read_simulated("layer1"), "layer2": read_simulated("layer2")},
        covariates=read_simulated("covariates"),
        penalty_weights={("rna", "layer2"): 0.5},
        transform={"rna": "rank"},
        alpha=0.3,
    )
    written = pd.read_csv("out/edges.csv")
    pd.testing.assert_frame_equal(written, expected.edges_with_refit(), check_dtype=False)
    refitted = written.merge(expected.refit().edges, on=["source", "target"])
    np.testing.assert_allclose(refitted["weight_refit"], refitted["weight_y"], rtol=1e-6)
    pd.testing.assert_frame_equal(jaxpl.load("out").edges, expected.edges)
    assert {"edges.csv", "nodes.csv", "run.json", "report.html"} <= set(os.listdir("out"))


def test_column_of_data_can_be_covariate(directory):
    read_simulated("layer1").join(read_simulated("covariates")).to_csv("both.csv")
    assert main(["fit", "both.csv", "--covariates", "batch", "--exclude", "x1", "--edges", "10", "--out", "out"]) == 0
    expected = jaxpl.fit(read_simulated("layer1").drop(columns="x1"), covariates=read_simulated("covariates"), edges=10)
    pd.testing.assert_frame_equal(jaxpl.load("out").edges, expected.edges)


def test_files_of_named_pairs_and_of_alphas(directory):
    (directory / "pairs.csv").write_text("Source;Target;Penalty Weight\nx1;x9;0,0\nx1;x2;inf\n")
    names = read_simulated("layer1").columns
    pd.DataFrame({"name": names, "alpha": np.linspace(0.2, 0.4, len(names))})[::-1].to_csv("alpha.csv", index=False)
    assert main(["fit", "in/layer1.csv", "--penalty-weights", "pairs.csv", "--alpha", "alpha.csv", "--out", "out"]) == 0
    network = jaxpl.load("out")
    assert network.adjacency[0, 8] != 0
    assert network.adjacency[0, 1] == 0
    np.testing.assert_allclose(network.nodes["alpha"], np.linspace(0.2, 0.4, len(names)))


def test_correlation_matrix_needs_its_flag(directory, capsys):
    read_simulated("layer1").corr().to_csv("r.csv")
    assert main(["fit", "r.csv", "--out", "out"]) == 2
    assert "--covariance" in capsys.readouterr().err
    assert main(["fit", "r.csv", "--covariance", "150", "--alpha", "0.3", "--out", "out"]) == 0
    expected = jaxpl.fit(read_simulated("layer1"), alpha=0.3).adjacency.toarray()
    np.testing.assert_allclose(jaxpl.load("out").adjacency.toarray(), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        ("nowhere.csv", "nowhere.csv"),
        ("in/layer1.csv --alpha much", "--alpha"),
        ("in/layer1.csv --alpha 0.1 --edges 5", "only one"),
        ("in/layer1.csv --covariates age", "'age'"),
        ("in/layer1.csv --transform sqrt", "'sqrt'"),
        ("in/layer1.csv --memory 1kB", "needs about"),
        ("in/layer1.csv --processes 2", "--coordinator"),
        ("in/layer1.csv in/layer1.csv", "name them"),
    ],
)
def test_invalid_input_exits_with_2_and_writes_nothing(directory, capsys, flags, expected_text):
    assert main(f"fit {flags} --out out".split()) == 2
    assert expected_text in capsys.readouterr().err
    assert not (directory / "out").exists()


def test_directory_with_unknown_files_is_not_replaced(directory, capsys):
    (directory / "out").mkdir()
    (directory / "out" / "edges.csv").write_text("mine")
    assert main(["fit", "in/layer1.csv", "--out", "out"]) == 2
    assert (directory / "out" / "edges.csv").read_text() == "mine"


def test_fit_does_not_replace_its_simulation(directory, capsys):
    before = {path: path.read_bytes() for path in directory.glob("in/*")}
    assert main(["fit", "in/layer1.csv", "--out", "in"]) == 2
    output = capsys.readouterr()
    assert "holds the input in/layer1.csv" in output.err and "Read" not in output.out
    assert {path: path.read_bytes() for path in directory.glob("in/*")} == before


def test_rerun_replaces_result_unless_it_is_input(directory, capsys):
    fit = ["fit", "in/layer1.csv", "--out", "out"]
    assert main([*fit, "--alpha", "0.3"]) == main([*fit, "--alpha", "0.2"]) == 0
    assert main([*fit, "--alpha", "./out/nodes.csv"]) == 2
    assert "holds the input ./out/nodes.csv" in capsys.readouterr().err
    assert main(["stability", *fit[1:]]) == 2
    assert "holds a network result" in capsys.readouterr().err
    assert jaxpl.load("out").run["options"]["alpha"] == 0.2


def test_unconverged_results_are_written_with_status_3(directory, capsys):
    assert main(["fit", "in/layer1.csv", "--alpha", "0.1", "--tol", "1e-12", "--out", "out"]) == 3
    assert "NOT CONVERGED" in capsys.readouterr().out
    assert "not converged" in set(pd.read_csv("out/nodes.csv")["status"])


def test_demo_recovers_most_true_edges(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    assert float(capsys.readouterr().out.split("(F1 ")[1][:4]) > 0.75


def test_info_names_back_end(capsys):
    import jax

    assert main(["info"]) == 0
    assert f"back end: {jax.default_backend()}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("gpu_lines", "advice"),
    [
        ("9.0, 580.65.06", '".[cuda]"'),
        ("9.0, 550.54.15", '".[cuda12]"'),
        ("9.0, 580.65.06\n7.0, 580.65.06", '".[cuda12]"'),
        ("3.7, 470.57.02", "too old"),
        ("Field is not valid", "the cuda12 extra needs compute capability 5.2"),
    ],
)
def test_cuda_advice_matches_gpu(tmp_path, monkeypatch, gpu_lines, advice):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{gpu_lines}'\n")
    (tmp_path / "nvidia-smi").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert advice in get_cuda_advice()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_example_and_every_option(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    help_text = capsys.readouterr().out
    assert f"Example:\n  jaxpl {command}" in help_text
    if command in ("fit", "bootstrap"):
        for option in (*fields(Options), *fields(SelectionOptions)):
            assert f"--{option.name.replace('_', '-')}" in help_text


def test_help_imports_neither_jax_nor_pandas():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "fit", "--help"]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.split("|")[-1].strip() for line in import_log.splitlines()}
    assert "jaxpl.cli" in modules and not {"jax", "pandas"} & modules


BATCH_SIZE = 4
KILLED_SCRIPT = """
import signal, sys, pytest
from tests.cli.test_commands import main, raise_signal_after_checkpoints
raise_signal_after_checkpoints(pytest.MonkeyPatch(), signal.SIGKILL)
main(sys.argv[1:])
"""


def raise_signal_after_checkpoints(monkeypatch, signal_number):
    """Make this process receive the signal once the directory `resumed` has three checkpoint files."""
    load_or_compute = Checkpoint.load_or_compute

    def load_or_compute_then_signal(*arguments):
        result = load_or_compute(*arguments)
        if len(list(Path("resumed", CHECKPOINT_DIRECTORY_NAME).glob("*.npz"))) >= 3:
            signal.raise_signal(signal_number)
        return result

    monkeypatch.setattr(runner, "MAX_BATCH_SIZE", BATCH_SIZE)
    monkeypatch.setattr(Checkpoint, "load_or_compute", load_or_compute_then_signal)


def assert_run_resumes(arguments, monkeypatch, capsys):
    monkeypatch.setattr(runner, "MAX_BATCH_SIZE", BATCH_SIZE)
    assert not Path("resumed/run.json").exists()
    assert main([*arguments, "resumed", "--seed", "1"]) == 2
    assert "other data or options" in capsys.readouterr().err
    assert main([*arguments, "resumed"]) == main([*arguments, "uninterrupted"]) == 0
    assert Path("resumed/edges.csv").read_text() == Path("uninterrupted/edges.csv").read_text()
    assert json.loads(Path("resumed/run.json").read_text())["converged"]
    assert sorted(os.listdir("resumed")) == sorted(os.listdir("uninterrupted"))


def test_killed_run_resumes_to_same_result(directory, monkeypatch, capsys):
    arguments = shlex.split("stability --pairs 12 in/layer1.csv --out")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    assert subprocess.run([sys.executable, "-c", KILLED_SCRIPT, *arguments, "resumed"]).returncode == -signal.SIGKILL
    assert_run_resumes(arguments, monkeypatch, capsys)


def test_interrupted_run_exits_with_130_and_resumes_to_same_result(directory, monkeypatch, capsys, request):
    # A process that a shell starts in the background ignores SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    arguments = shlex.split("bootstrap --alpha 0.2 --resamples 24 in/layer1.csv --out")
    with monkeypatch.context() as patch:
        raise_signal_after_checkpoints(patch, signal.SIGINT)
        assert main([*arguments, "resumed"]) == 130
    assert_run_resumes(arguments, monkeypatch, capsys)


def test_closed_pipe_exits_with_141_without_message():
    reader, writer = os.pipe()
    os.close(reader)
    process = subprocess.run([*COMMAND, "info"], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (process.returncode, "pipe" in process.stderr.lower()) == (141, False)
