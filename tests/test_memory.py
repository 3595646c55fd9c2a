import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import jaxpl
from jaxpl import memory, parallel
from tests.studies import make_table

MB = 10**6
CGROUP_LAYOUTS = {
    "0::/job/step": ("", "memory.max", "memory.current", "max", ""),
    "0::/job/step/": ("", "memory.high", "memory.current", "max", ""),
    "3:cpu:/\n4:memory:/job/step": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", 2**63 - 4096, "total_"),
}


@pytest.mark.parametrize("membership", CGROUP_LAYOUTS)
@pytest.mark.parametrize("limited_level", ["", "job", "job/step"])
def test_cgroup_limit_at_any_level_bounds_available_memory(tmp_path, monkeypatch, membership, limited_level):
    controller, limit, usage, unlimited, prefix = CGROUP_LAYOUTS[membership]
    for level in ("", "job", "job/step"):
        (directory := tmp_path / controller / level).mkdir(exist_ok=True)
        (directory / limit).write_text(f"{100 * MB if level == limited_level else unlimited}\n")
        (directory / usage).write_text(f"{90 * MB}\n")
        (directory / "memory.stat").write_text(
            f"anon 1\n{prefix}active_file {5 * MB}\n{prefix}inactive_file {20 * MB}\n"
        )
    (tmp_path / "cgroup").write_text(membership + "\n")
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_find_cgroup_limits", memory._find_cgroup_limits.__wrapped__)
    assert memory.get_available_memory() == 35 * MB


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/job", {"job/cpu.max": "10000 100000"}, 1),
        ("0::/job", {"job/cpu.max": "max 100000"}, 64),
        ("2:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "50000"}, 4),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_cpu_quota_limits_core_count(tmp_path, monkeypatch, membership, files, expected):
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(parallel, "read_cpu_quota", memory.read_cpu_quota.__wrapped__)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert parallel.count_cores() == expected


@pytest.mark.parametrize("analysis", [jaxpl.edge_tests, partial(jaxpl.compare, by=np.arange(30) % 2)])
def test_listing_too_many_pairs_is_rejected_before_any_regression(monkeypatch, analysis):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 1000 * MB)
    monkeypatch.delattr("jaxpl.inference.regressions.Regressions")
    with pytest.raises(jaxpl.InputError, match="7,998,000 pairs needs about 2.0 GB .* 1.0 GB is available: lower fdr"):
        analysis(np.random.default_rng(0).normal(size=(30, 4000)), fdr=1)


def test_available_host_memory_is_read_again_before_allocation(monkeypatch):
    free_byte_counts = iter([1000 * MB])
    monkeypatch.setattr("jaxpl.runtime.devices.get_available_memory", lambda: next(free_byte_counts, MB))
    with pytest.raises(jaxpl.InputError, match="the data needs about .* and 1.0 MB is available"):
        jaxpl.fit(make_table(n=400, p=1000), alpha=0.5)


ULIMIT_SCRIPT = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9,) * 2)
import numpy as np, jaxpl, jaxpl.memory, pytest
assert len(jaxpl.fit(jaxpl.simulate(200, 12).data, alpha=0.1).edges)
free_bytes = int(jaxpl.memory.get_available_memory())
np.empty(free_bytes - 10**8, np.uint8)
with pytest.raises(MemoryError):
    np.empty(free_bytes + 10**8, np.uint8)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_fit_under_ulimit_and_available_memory_is_allocatable(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("MALLOC_ARENA_MAX", "2")
    assert subprocess.run([sys.executable, "-c", ULIMIT_SCRIPT], timeout=200).returncode == 0
