"""Every entry point under an accelerator's code path, against the CPU's path or the float64 oracle."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy import sparse

import jaxpl
from benchmarks import transfers
from jaxpl.design.build import make_design
from jaxpl.fitting.context import FitContext
from jaxpl.options import Options
from jaxpl.parallel import count_cores
from jaxpl.runtime import devices, tuning
from jaxpl.solver.nodewise import screen, sizing
from tests.cells import force_streaming, simulate_counts
from tests.oracles import compute_kkt_violations
from tests.studies import assert_certified, make_pair_weights

WIDE = jaxpl.simulate(60, 300).data
BINARY = jaxpl.simulate(200, 13, family="ising").data
COUNTS = sparse.csr_array(simulate_counts(1203, 60).to_numpy().astype(np.float32))
WEIGHTS = make_pair_weights(("x1", "x50", 0.1), ("x2", "x3", np.inf))
JOBS = {
    "default": lambda: jaxpl.fit(WIDE),
    "edge_tests": lambda: jaxpl.edge_tests(WIDE, fdr=0.5),
    "compare": lambda: jaxpl.compare(WIDE, by=np.arange(60) % 2, permutations=0, fdr=1),
    "symmetric": lambda: jaxpl.fit(WIDE, alpha=0.4, coupling="symmetric"),
    "ebic": lambda: jaxpl.fit(BINARY),
    "bootstrap": lambda: jaxpl.bootstrap(BINARY, resamples=10, alpha=0.1),
    "stability": lambda: jaxpl.stability_selection(BINARY, pairs=4, pfer=5),
    "counts": lambda: jaxpl.fit(COUNTS, transform="pearson"),
}


@pytest.fixture
def program_keys(monkeypatch):
    """The keys of the programs that run, one per execution."""
    keys, get_program = [], devices.get_executable

    def record_key(key):
        keys.append(key)
        return get_program(key)

    monkeypatch.setattr(devices, "get_executable", record_key)
    return keys


@pytest.mark.parametrize("name", JOBS)
def test_entry_point_matches_cpu_path_and_lowers_for_accelerators(request, monkeypatch, program_keys, name):
    if name == "counts":
        force_streaming(monkeypatch)
        monkeypatch.setattr("jaxpl.data.device_chunks.MAX_CHUNK_SAMPLES", 256)
    with monkeypatch.context() as patch:
        patch.setattr(devices.DeviceContext, "is_cpu", True)
        expected = JOBS[name]().edges
    request.getfixturevalue("accelerator_profile")
    program_keys.clear()
    result = JOBS[name]()
    both = expected.merge(result.edges, "outer", on=["source", "target"]).fillna(0)
    column = "difference" if name == "compare" else "weight"
    assert result.converged and len(both) > 3
    np.testing.assert_allclose(both[f"{column}_x"], both[f"{column}_y"], atol=2e-3)
    for key in set(program_keys):
        with jax.enable_x64(key.x64):
            assert key.trace().lower(lowering_platforms=("cuda",) if key.x64 else ("cuda", "tpu")).as_text()


def test_path_takes_few_calls_and_fetches_little(accelerator_profile, program_keys):
    alphas = np.geomspace(0.9, 0.3, 12)
    with transfers.count_transfers() as (_, fetched):
        path = jaxpl.fit_path(WIDE, alphas, penalty_weights=WEIGHTS)
    assert len(program_keys) <= 3
    assert sum(fetched) < 1e6
    for network in path:
        assert_certified(network, WIDE, penalty_weights=WEIGHTS)


def test_subproblems_resume_after_each_kind_of_suspension(accelerator_profile, monkeypatch, program_keys):
    """The path is longer than the window of alphas, outgrows the first width, and exceeds the step budget."""
    monkeypatch.setattr(sizing, "CALL_STEPS", 150)
    monkeypatch.setattr(sizing, "TABLE_SLOTS", 32 * 100)
    monkeypatch.setattr(tuning, "ACCELERATOR", tuning.ACCELERATOR._replace(panel_nodes=64))
    path = jaxpl.fit_path(WIDE, np.geomspace(0.9, 0.15, 20))
    assert len(set(program_keys)) > 1 and len(program_keys) > 10
    for network in path:
        assert_certified(network, WIDE)


def test_float16_screen_reports_the_full_scan_certificate(accelerator_profile, monkeypatch, program_keys):
    monkeypatch.setattr(screen, "FLOAT16_COLUMNS", 0)
    data = jaxpl.simulate(80, 800).data ** 3
    data.iloc[:, 1:100] = data.iloc[:, :1].to_numpy() + 0.05 * data.iloc[:, 1:100]
    network = jaxpl.fit(data, alpha=0.4)
    assert screen.build_float16_screen in {key.function for key in program_keys}
    assert_certified(network, data)
    np.testing.assert_allclose(network.nodes["kkt"], compute_kkt_violations(network, data), atol=3e-5)


def test_streamed_resamples_are_prepared_in_parallel_within_memory(accelerator_profile, monkeypatch):
    """There are more resamples than threads."""
    force_streaming(monkeypatch)
    context = FitContext.from_data(COUNTS, Options(transform="pearson", memory="4MB"))
    device_pass = context.dataset.values.plan_device_pass()
    assert (
        0 <= 1203 - device_pass.chunks[-1].stop < device_pass.chunks[0].stop <= context.options.memory_bytes / 128 / 240
    )
    resamples = [np.arange(first, first + 200) for first in range(count_cores() + 1)]
    build_design = partial(make_design, context.dataset)
    for rows, design in zip(resamples, context.device_context.map_on_host(build_design, resamples), strict=True):
        assert design.n == len(rows)
        assert np.abs(design.get_correlations(np.arange(60), np.arange(60)) - design.usable).max() < 1e-6


def test_unknown_profile_is_refused(monkeypatch):
    monkeypatch.setenv("JAXPL_DEVICE_PROFILE", "gpu")
    with pytest.raises(jaxpl.InputError, match="JAXPL_DEVICE_PROFILE must be 'accelerator' or unset, not 'gpu'"):
        jaxpl.fit(BINARY)


def test_float64_is_refused_on_a_device_without_it(monkeypatch):
    monkeypatch.setattr(devices.DeviceContext, "has_float64", False)
    with pytest.raises(jaxpl.InputError, match="float64.*TPU"):
        jaxpl.fit(BINARY, dtype="float64")
