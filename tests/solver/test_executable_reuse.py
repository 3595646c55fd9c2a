import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxpl
from jaxpl.fitting.context import FitContext
from jaxpl.options import Options
from jaxpl.runtime import devices, executables
from jaxpl.solver.nodewise.node_round import solve_panels
from jaxpl.solver.path import solve_problem
from tests.studies import assert_certified, make_table


@pytest.fixture
def rounds(monkeypatch):
    """The keys of the rounds that run, and of those that are precompiled, on a CPU's code path."""
    run, precompiled, executable = set(), set(), devices.get_executable

    class RecordingPool:
        def submit(self, function, key):
            precompiled.add(key)

    def record_key(key):
        run.update([key] * (key.function is solve_panels))
        return executable(key)

    monkeypatch.setattr(devices, "get_executable", record_key)
    monkeypatch.setattr(
        devices,
        "get_thread_pool",
        lambda name, size, pool=devices.get_thread_pool: RecordingPool() if name == "compiling" else pool(name, size),
    )
    monkeypatch.setattr(devices.DeviceContext, "workers", 2)
    monkeypatch.setattr(devices.DeviceContext, "is_cpu", True)
    return run, precompiled


def test_dense_path_runs_its_precompiled_executables(rounds):
    data, (run, precompiled) = make_table(n=60, p=431), rounds
    jaxpl.fit_path(data, [0.6, 0.5])
    assert not precompiled
    densest = jaxpl.fit_path(data, [0.5, 0.2, 0.08])[-1]
    assert precompiled and precompiled < run
    assert_certified(densest, data)


def test_small_table_shares_one_executable_across_sample_counts(rounds):
    for n in (10, 30, 200):
        data = make_table(n=n)
        assert_certified(jaxpl.fit(data, alpha=0.2), data)
    assert len(rounds[0]) == 1


def test_evicted_executables_are_freed(monkeypatch):
    made, make = [], executables._load_or_compile

    def tracked(key):
        made.append(weakref.ref(executable := make(key)))
        return executable

    monkeypatch.setattr(executables, "_load_or_compile", tracked)
    device_context = devices.DeviceContext.find(None, "float32")
    for size in range(executables.MAX_EXECUTABLES + 2):
        assert device_context.apply(lambda x: x, np.ones(size, np.float32)).shape == (size,)
    gc.collect()
    assert [executable() is None for executable in made[:3]] == [True, True, False]


@pytest.mark.parametrize(("p", "run_count", "precompiled_count"), [(20, 1, 0), (431, 2, 1)])
def test_default_rule_precompiles_its_final_fit(rounds, p, run_count, precompiled_count):
    run, precompiled = rounds
    assert len(jaxpl.fit(make_table(n=60, p=p)).edges)
    assert precompiled <= run
    assert (len(run), len(precompiled)) == (run_count, precompiled_count)


@pytest.mark.parametrize(
    ("shapes", "family"), [([(40, 130), (63, 700), (33, 2100)], "gaussian"), ([(70, 300), (128, 520)], "ising")]
)
def test_similar_sample_counts_share_an_executable_across_feature_counts(rounds, shapes, family):
    for n, p in shapes:
        data = jaxpl.simulate(n, p, family=family).data
        assert_certified(jaxpl.fit(data, alpha=0.5), data)
    assert len(rounds[0]) == 1


def test_correlation_fits_of_similar_width_share_an_executable(rounds):
    for n, p in ((900, 300), (2000, 420)):
        data = make_table(n=n, p=p)
        assert_certified(jaxpl.fit(data, alpha=0.2), data)
    assert len(rounds[0]) == 1


@pytest.mark.parametrize("n", [500, 2000])
def test_a_working_set_may_be_wider_than_a_tile(n):
    values = np.random.default_rng(0).standard_normal((n, 1100))
    values[:, 0] += values[:, 1:].sum(axis=1)
    network = jaxpl.fit(values, alpha=np.append(0.002, np.full(1099, 0.5)))
    assert network.nodes["degree"][0] > 400
    assert_certified(network, pd.DataFrame(values))


@pytest.mark.parametrize(("n", "family"), [(60, "gaussian"), (1100, "gaussian"), (90, "ising")])
def test_batched_resamples_match_single_fits_and_share_their_executables(rounds, n, family):
    data, alpha = jaxpl.simulate(n, 600, family=family).data, 3.5 / n**0.5
    context, resamples = FitContext.from_data(data, Options()), [np.arange(first, n - 4 + first) for first in range(3)]
    alone = [solve_problem(context.build_problem([rows])[0], alpha).coefficients for rows in resamples]
    programs_of_one = set(rounds[0])
    together = solve_problem(context.build_problem(resamples)[0], alpha)
    assert rounds[0] == programs_of_one and together.kkt.max() <= 1e-4
    assert abs(together.coefficients - sparse.vstack(alone)).max() < 1e-3 < abs(alone[0] - alone[1]).max()
