import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxpl
from jaxpl.runtime import executable_cache, executables
from jaxpl.runtime.devices import DeviceContext
from jaxpl.solver.batch import gather_scanned_rows

ROWS = np.arange(12, dtype=np.float32).reshape(1, 4, 3)


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Counts what is compiled, with an empty cache. JAX's own cache is kept out by an option that it is keyed on."""
    monkeypatch.setenv(executable_cache.DIRECTORY_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.delenv(executable_cache.DISABLE_VARIABLE, raising=False)
    counted, compile_ = [], executables._compile

    def count_compilation(lowered, options):
        counted.append(None)
        return compile_(lowered, options | {"xla_gpu_autotune_max_solutions": int.from_bytes(os.urandom(3))})

    monkeypatch.setattr(executables, "_compile", count_compilation)
    return counted


def run_with_empty_memory_cache(count=2):
    executables._get_entry.cache_clear()
    device_context, columns = DeviceContext.find(None, "float32"), np.arange(count)[::-1]
    np.testing.assert_array_equal(
        device_context.apply(gather_scanned_rows, *device_context.place((ROWS, columns))), ROWS[:, columns]
    )


def list_cached_files():
    return sorted(executable_cache.get_directory().glob("*"), key=os.path.getmtime)


def test_executable_is_compiled_once_and_cached_privately(compilations):
    run_with_empty_memory_cache()
    run_with_empty_memory_cache()
    assert len(compilations) == len(list_cached_files()) == 1
    assert not any(path.stat().st_mode & 0o077 for path in (executable_cache.get_directory(), *list_cached_files()))


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-100], lambda old: old.replace(b"\0", b"\1", 99)])
def test_damaged_executable_is_replaced(compilations, damage):
    run_with_empty_memory_cache()
    list_cached_files()[0].write_bytes(damage(list_cached_files()[0].read_bytes()))
    run_with_empty_memory_cache()
    run_with_empty_memory_cache()
    assert len(compilations) == 2


@pytest.mark.parametrize("level", [0, 1, 2])
@pytest.mark.parametrize("mode", [0o720, 0o702])
def test_group_writable_cache_is_not_read(compilations, level, mode):
    run_with_empty_memory_cache()
    [list_cached_files()[0], *list_cached_files()[0].parents][level].chmod(mode)
    run_with_empty_memory_cache()
    assert len(compilations) == 2


def test_cache_of_another_user_is_not_read(compilations, monkeypatch):
    run_with_empty_memory_cache()
    monkeypatch.setattr(os, "getuid", lambda uid=os.getuid(): uid + 1)  # noqa: B008
    run_with_empty_memory_cache()
    assert len(compilations) == 2


def test_disabled_cache_is_neither_read_nor_written(compilations, monkeypatch):
    run_with_empty_memory_cache()
    monkeypatch.setenv(executable_cache.DISABLE_VARIABLE, "1")
    run_with_empty_memory_cache()
    run_with_empty_memory_cache(3)
    assert (len(compilations), len(list_cached_files())) == (3, 1)
    assert executable_cache.describe_status() == "not kept: JAXPL_NO_CACHE is set"


def test_unusable_directory_falls_back_to_compiling(compilations, tmp_path):
    (tmp_path / "cache").touch()
    run_with_empty_memory_cache()
    assert len(compilations) == 1


def test_changed_source_processor_or_setting_recompiles(compilations, monkeypatch):
    monkeypatch.setattr(executable_cache, "_describe_installation", executable_cache._describe_installation.__wrapped__)
    run_with_empty_memory_cache()
    changes = [
        (executable_cache, "SOURCE", "edited"),
        (executable_cache, "describe_processor", list),
        (executable_cache.jaxlib.version, "__version__", "9"),
    ]
    for change in changes:
        monkeypatch.setattr(*change)
        run_with_empty_memory_cache()
    with jax.default_matmul_precision("bfloat16"):
        run_with_empty_memory_cache()
    assert len(compilations) == 2 + len(changes)


def test_external_code_is_not_cached(compilations):
    device_context = DeviceContext.find(None, "float32")
    assert [float(device_context.apply(function, 3.0)) for function in (lambda x: x + 1, lambda x: x + 2)] == [4, 5]
    assert not list_cached_files()


def test_least_recently_used_is_evicted_at_size_limit(compilations, monkeypatch):
    for count in (2, 3):
        run_with_empty_memory_cache(count)
        os.utime(list_cached_files()[-1], (count, count))
    first, second = list_cached_files()
    monkeypatch.setattr(executable_cache, "MAX_BYTES", 2.6 * first.stat().st_size)
    run_with_empty_memory_cache(2)
    run_with_empty_memory_cache(4)
    assert first.exists() and not second.exists() and len(list_cached_files()) == 2


def test_unknown_compiler_option_is_omitted(monkeypatch):
    monkeypatch.setitem(executables.COMPILER_OPTIONS, jax.default_backend(), {"xla_long_gone": True})
    assert DeviceContext.find(None, "float32").apply(lambda x: x + 1, 3.0) == 4


FIT = """
import json, jax, jaxpl
from benchmarks.harness import get_compile_log
log, settings = get_compile_log(), jax.config.values
weights = jaxpl.fit(jaxpl.simulate(200, 12).data, alpha=0.1).edges["weight"].tolist()
assert settings.items() <= jax.config.values.items()
print(json.dumps([len(log), weights]))
"""


def test_a_later_process_compiles_nothing_even_beside_the_cache_of_jax(tmp_path):
    def fit(cache, jax_cache="true"):
        environment = os.environ | {
            executable_cache.DIRECTORY_VARIABLE: str(tmp_path / cache),
            executable_cache.DISABLE_VARIABLE: "0",
            "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
            "JAX_ENABLE_COMPILATION_CACHE": jax_cache,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        root = os.path.dirname(jaxpl.__path__[0])
        return json.loads(subprocess.check_output([sys.executable, "-c", FIT], env=environment, cwd=root))

    counts, weights = zip(*map(fit, ["first", "first", "second", "second"]), strict=True)
    assert counts[0] > 0 == counts[1]
    assert fit("third", "false")[0] > 0 == fit("third", "false")[0]
    assert weights[0] and all(later == weights[0] for later in weights)
