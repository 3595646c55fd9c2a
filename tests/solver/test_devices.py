import os
import signal
import socket
import subprocess
import sys
import time

import jax
import jax.extend
import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl.runtime import devices

JOBS = """
import jaxpl
wide, binary = jaxpl.simulate(60, 431).data, jaxpl.simulate(200, 13, family="ising").data
jobs = {
    "nodewise": ("", lambda: jaxpl.fit(wide, alpha=0.45)),
    "symmetric": ("", lambda: jaxpl.fit(wide, alpha=0.45, coupling="symmetric")),
    "default": ("accelerator", lambda: jaxpl.fit(wide)),
    "bootstrap": ("accelerator", lambda: jaxpl.bootstrap(binary, resamples=10, alpha=0.1)),
}
"""
RUN_JOBS = """
import os, sys
from jaxpl.solver import all_pairs
from jaxpl.stats import pruning
pruning.MIN_DEVICE_SUBPROBLEMS, all_pairs.MIN_DEVICE_ROWS, all_pairs.DEVICE_TILE = 0, 0, 256
for name, (os.environ["JAXPL_DEVICE_PROFILE"], run_job) in jobs.items():
    result = run_job()
    result.edges.assign(devices=len(result.run["devices"])).to_csv(f"{sys.argv[1]}/{name}.csv")
"""


def get_cpu_environment(count):
    return os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}


def assert_same_edges(first, second):
    first, second = (table.set_index(["source", "target"]).sort_index() for table in (first, second))
    assert len(first) > 20
    pd.testing.assert_frame_equal(first, second, atol=1e-3)


def test_two_devices_agree_with_one_under_both_profiles(tmp_path):
    subprocess.run([sys.executable, "-c", JOBS + RUN_JOBS, tmp_path], env=get_cpu_environment(2), check=True)
    exec(JOBS, namespace := {})
    for name, (_, run_job) in namespace["jobs"].items():
        edges = pd.read_csv(tmp_path / f"{name}.csv", index_col=0)
        assert set(edges.pop("devices")) == {2}
        assert_same_edges(run_job().edges, edges)


def start_two_processes(tmp_path, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    common = [
        sys.executable,
        "-m",
        "jaxpl",
        *arguments,
        "--out",
        tmp_path / "out",
        "--coordinator",
        f"127.0.0.1:{port}",
    ]
    settings = {"env": get_cpu_environment(1), "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return [subprocess.Popen([*common, "--processes", "2", "--process-id", str(i)], **settings) for i in range(2)]


def test_two_processes_agree_with_one(tmp_path):
    path = jaxpl.simulate(60, 431).save(tmp_path / "in")[0]
    for process in start_two_processes(tmp_path, "fit", path, "--alpha", "0.45"):
        errors = process.communicate(timeout=300)[1]
        assert process.returncode == 0, errors
    shared = jaxpl.load(tmp_path / "out")
    assert len(shared.run["devices"]) == 2
    assert_same_edges(shared.edges, jaxpl.fit(jaxpl.read_table(path), alpha=0.45).edges)


@pytest.fixture
def running_processes(tmp_path):
    path = jaxpl.simulate(100, 30).save(tmp_path / "in")[0]
    processes = start_two_processes(
        tmp_path, "bootstrap", path, "--alpha", "0.2", "--resamples", "100000", "--progress"
    )
    try:
        for process in processes:
            assert os.read(process.stderr.fileno(), 1)  # the bar: work has begun
        time.sleep(1)
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def test_losing_a_process_is_an_error(tmp_path, running_processes):
    first, second = running_processes
    second.kill()
    first.communicate(timeout=200)
    assert first.returncode not in (0, 3)
    assert not (tmp_path / "out").exists()


def test_sigterm_ends_every_process(running_processes):
    for process in running_processes:
        process.terminate()
    assert [process.wait(timeout=15) for process in running_processes] == [-signal.SIGTERM] * 2


WORKERS = """
import multiprocessing, jaxpl, pytest
data = jaxpl.simulate(200, 12).data
edges = len(jaxpl.fit(data, alpha=0.1).edges)
with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(RuntimeError, match="spawn"):
    pool.apply_async(jaxpl.fit, (data,)).get(timeout=60)
with multiprocessing.get_context("spawn").Pool(1) as pool:
    assert len(pool.apply(jaxpl.fit, (data,), {"alpha": 0.1}).edges) == edges
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_raises_and_a_spawned_one_fits():
    assert subprocess.run([sys.executable, "-c", WORKERS], timeout=200).returncode == 0


def find_low_precision_products(jaxpr):
    """The matrix products that a GPU or TPU would run below full precision."""
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            if equation.params["precision"] != (jax.lax.Precision.HIGHEST,) * 2:
                yield equation
            continue
        inner = list(jax.extend.core.jaxprs_in_params(equation.params))
        platforms = equation.params.get("branches_platforms") or [None] * len(inner)
        for branch, platform in zip(inner, platforms, strict=True):
            if platform != ("cpu",):
                yield from find_low_precision_products(branch)


def test_every_product_runs_at_full_precision(monkeypatch):
    traced, program = {}, devices.get_executable

    def spy(request):
        if request.static and (request.function, request.static) not in traced:
            traced[request.function, request.static] = request.trace().jaxpr
        return program(request)

    monkeypatch.setattr(devices, "get_executable", spy)
    wide = jaxpl.simulate(60, 431, family="mixed").data
    for table, coupling in ((wide, "or"), (wide, "symmetric"), (wide.iloc[:, :20], "or")):
        jaxpl.fit(table, alpha=0.5, coupling=coupling)
    jaxpl.fit(wide.iloc[:, :20], edges=5)  # a scan on its own, whatever the device
    assert len({kernel for kernel, _ in traced}) == 3
    for jaxpr in traced.values():
        assert "HIGHEST" in str(jaxpr)
        assert not list(find_low_precision_products(jaxpr.jaxpr))
    assert list(find_low_precision_products(jax.make_jaxpr(lambda x: x @ x)(np.eye(2)).jaxpr))


def test_edge_names_survive_int32_key_overflow():
    p = 47_000
    values = np.random.default_rng(0).standard_normal((24, p))
    values[:, -1] = values[:, -3] + 0.01 * values[:, -1]
    table = pd.DataFrame(values, columns=[f"g{i}" for i in range(p)])
    for coupling in ("or", "symmetric"):
        edges = jaxpl.fit(table, alpha=0.97, coupling=coupling).edges
        assert edges[["source", "target"]].to_numpy().tolist() == [["g46997", "g46999"]]


def test_memory_limit_does_not_change_edges(monkeypatch):
    data = jaxpl.simulate(60, 431).data
    assert_same_edges(jaxpl.fit(data, alpha=0.45, memory="1MB").edges, jaxpl.fit(data, alpha=0.45).edges)
    with pytest.raises(ValueError, match=r"the data needs about 0\.\d+ MB"):
        jaxpl.fit(data, alpha=0.45, memory="100kB")
    monkeypatch.setattr("jaxpl.runtime.devices.get_available_memory", lambda: 1e6)
    with pytest.raises(ValueError, match="alpha=0.01 gives about .* coefficients"):
        jaxpl.fit(data, alpha=0.01)
