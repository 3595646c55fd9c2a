"""Compiled executables: the recent ones from memory, the others from the disk cache or else from the compiler."""

import threading
from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.monitoring
import numpy as np
from jax.sharding import Mesh, PartitionSpec, Sharding
from jax.stages import Compiled, Lowered

from jaxpl.runtime import executable_cache

AXIS = "shards"
MAX_EXECUTABLES = 64  # each holds a few MB, and dozens of the 65,530 memory maps that Linux allows
# These shorten compilation, by a tenth on a CPU and by two thirds on a GPU.
COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512},
    "gpu": {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False},
}
CACHEABLE_PACKAGES = ("jaxpl", "builtins", "numpy")
_registry_lock, _events = threading.Lock(), threading.local()
_unknown_options: set[str] = set()


class ExecutableKey(NamedTuple):
    """Everything that an executable is specialised to."""

    function: Callable[..., Any]
    static: tuple[Hashable, ...]  # a kernel's plan; nothing for a plain function
    devices: tuple[jax.Device, ...]
    x64: bool
    structure: Any  # of the arguments
    leaves: tuple[tuple[tuple[int, ...], Any, Sharding | None], ...]  # the shape, type and layout of each

    def get_options(self) -> dict[str, Any]:
        return COMPILER_OPTIONS.get(self.devices[0].platform, {})

    def describe(self) -> str | None:
        """Return text that is the same in every process, or None for code that the digest of the source omits."""
        functions = [self.function, *filter(callable, jax.tree.leaves(self.static))]
        names = [f"{getattr(part, '__module__', '')}.{getattr(part, '__qualname__', '<')}" for part in functions]
        if not all(name.startswith("jaxpl.") and "<" not in name for name in names):
            return None
        if any(
            type(part).__module__.partition(".")[0] not in CACHEABLE_PACKAGES for part in jax.tree.leaves(self.static)
        ):
            return None  # such as a family from outside
        static = jax.tree.map(lambda part: None if callable(part) else part, self.static)
        return repr([names, static, self.x64, self.structure, self.leaves, self.get_options()])

    def trace(self) -> jax.stages.Traced:
        arrays = [jax.ShapeDtypeStruct(shape, dtype, sharding=layout) for shape, dtype, layout in self.leaves]
        # A new function object, so that JAX frees the trace when the executable is evicted.
        function: Callable[..., Any] = partial(self.function, *self.static)
        if self.static and len(self.devices) > 1:
            function = _shard_kernel(function, self.devices)
        return jax.jit(function).trace(*self.structure.unflatten(arrays))


class _CacheEntry:
    """One executable. The first thread that needs it compiles it, and the others wait for the lock."""

    def __init__(self) -> None:
        self.executable: Compiled | None = None
        self.lock = threading.Lock()


def get_executable(key: ExecutableKey) -> Compiled:
    with _registry_lock:
        entry = _get_entry(key)
    with entry.lock:
        if entry.executable is None:
            entry.executable = _load_or_compile(key)
        return entry.executable


@lru_cache(MAX_EXECUTABLES)
def _get_entry(key: ExecutableKey) -> _CacheEntry:
    return _CacheEntry()


def _load_or_compile(key: ExecutableKey) -> Compiled:
    # Hosts may compile together, so none of them may skip it alone.
    description = key.describe() if jax.process_count() == 1 else None
    with jax.enable_x64(key.x64):
        if description and (stored := executable_cache.load_executable(description, key.devices)):
            return stored
        lowered, _events.seen = key.trace().lower(), set()
        compiled = _compile(lowered, key.get_options())
        if description and not _may_be_from_jax_cache():
            executable_cache.save_executable(description, key.devices, compiled)
    return compiled


def _compile(lowered: Lowered, requested: dict[str, Any]) -> Compiled:
    """Compile with the `requested` options, less any that this XLA rejects: they are not a stable interface."""
    while True:
        options = {name: value for name, value in requested.items() if name not in _unknown_options}
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            if not (named := {name for name in options if name in str(error)}):
                raise
            _unknown_options.update(named)


def _may_be_from_jax_cache() -> bool:
    """A program that JAX read from its own cache, where a user has set one, is serialised without its code."""
    found = "/jax/compilation_cache/cache_hits" in _events.seen
    asked = "/jax/compilation_cache/compile_requests_use_cache" in _events.seen
    in_use = all(jax.config.values[name] for name in ("jax_compilation_cache_dir", "jax_enable_compilation_cache"))
    return found or (in_use and not asked)  # without the events, nothing is known


jax.monitoring.register_event_listener(lambda event, **_: getattr(_events, "seen", set()).add(event))


def _shard_kernel(kernel: Callable[..., Any], devices: tuple[jax.Device, ...]) -> Callable[..., Any]:
    def gathered(shared: Any, sharded: Any) -> Any:
        return jax.lax.all_gather(kernel(shared, sharded), AXIS, tiled=True)

    replicated, split = PartitionSpec(), PartitionSpec(AXIS)
    return jax.shard_map(
        gathered, mesh=get_mesh(devices), in_specs=(replicated, split), out_specs=replicated, check_vma=False
    )


@cache
def get_mesh(devices: tuple[jax.Device, ...]) -> Mesh:
    return Mesh(np.array(devices), (AXIS,))
