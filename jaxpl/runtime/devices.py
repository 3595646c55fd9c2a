"""The devices, their memory and precision, and how calls are distributed over them."""

import os
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache, cached_property
from threading import Event
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxpl.errors import InputError
from jaxpl.memory import get_available_memory, require_memory
from jaxpl.parallel import count_cores, get_thread_pool
from jaxpl.runtime.executables import AXIS, ExecutableKey, get_executable, get_mesh


def uses_accelerator_profile(platform: str) -> bool:
    """Return whether `platform` gets an accelerator's code path, as any does with JAXPL_DEVICE_PROFILE=accelerator."""
    profile = os.environ.get("JAXPL_DEVICE_PROFILE", "")
    if profile not in ("", "accelerator"):
        raise InputError(f"JAXPL_DEVICE_PROFILE must be 'accelerator' or unset, not {profile!r}")
    return platform != "cpu" or profile == "accelerator"


@dataclass(frozen=True)
class DeviceContext:
    """All visible devices, the bytes that each may use, and the floating-point type of the computation."""

    devices: tuple[Any, ...]
    budget: float
    dtype: np.dtype
    repeats: bool = False  # whether hundreds of similar fits follow, which amortise a compilation
    stopping: Event = field(default_factory=Event, compare=False)  # cancels the fits in flight in `overlapped`

    @classmethod
    def find(cls, memory: float | None, dtype: str) -> Self:
        """Return the context of all visible devices, with a budget of at most `memory` bytes each."""
        _require_unforked()
        devices = tuple(jax.devices())
        device_context = cls(devices, min(_minimise_over_hosts(get_free_memory()), memory or np.inf), np.dtype(dtype))
        if device_context.dtype == np.float64 and not device_context.has_float64:
            raise InputError("dtype='float64' is not supported on a TPU: use 'float32', or set JAX_PLATFORMS=cpu")
        return device_context

    def __reduce__(self) -> tuple[object, tuple[float, str]]:
        """Devices cannot be pickled, so a copy finds those of the process that unpickles it."""
        return type(self).find, (self.budget, self.dtype.name)

    @property
    def is_cpu(self) -> bool:
        """Whether to use a CPU's code path and sizes."""
        return not uses_accelerator_profile(self.devices[0].platform)

    @property
    def is_one_cpu(self) -> bool:
        return self.is_cpu and len(self.devices) == 1

    @property
    def has_float64(self) -> bool:
        return self.devices[0].platform != "tpu"

    @cached_property
    def workers(self) -> int:
        """Calls in flight. XLA spreads one small loop over CPU cores badly, so each core takes its own."""
        if len(self.devices) > 1:
            return 1  # collectives must be issued in one order
        return count_cores() if self.is_cpu else 2

    @property
    def names(self) -> list[str]:
        return [f"{device.platform}:{device.id} ({device.device_kind})" for device in self.devices]

    def require(self, size: float, purpose: str, advice: str) -> None:
        require_memory(size, purpose, advice, self.budget)

    def get_host_memory(self) -> float:
        """Return the bytes that this process can still allocate, or the minimum over several processes."""
        return _minimise_over_hosts(get_available_memory())

    def precision(self) -> AbstractContextManager[Any]:
        return jax.enable_x64(self.dtype == np.float64)

    def cast(self, tree: Any) -> Any:
        """Return `tree` with its host arrays converted to `dtype` and int32. One-byte types stay as they are."""
        types = {"f": self.dtype, "i": np.dtype(np.int32)}

        def cast_leaf(leaf: Any) -> Any:
            if len(self.devices) == 1 and isinstance(leaf, jax.Array):
                return leaf
            array = np.asarray(leaf)
            return array if array.itemsize == 1 else array.astype(types[array.dtype.kind], copy=False)

        return jax.tree.map(cast_leaf, tree)

    def place(self, tree: Any, split: bool = False) -> Any:
        """Copy arrays to every device, or with `split` divide their first axis among the devices."""
        with self.precision():
            if len(self.devices) == 1:
                return jax.tree.map(self._put_on_device, self.cast(tree))
            sharding = NamedSharding(get_mesh(self.devices), PartitionSpec(AXIS) if split else PartitionSpec())
            return jax.tree.map(
                lambda leaf: jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__), self.cast(tree)
            )

    def _put_on_device(self, array: np.ndarray) -> Any:
        # A call takes a small host array faster than device_put can move it.
        return array if self.is_cpu and array.nbytes < 2**14 else jax.device_put(array)

    def apply(self, function: Callable[..., Any], *placed: Any) -> Any:
        """Return the compiled `function` of arrays that are already on the devices. The results stay there."""
        return self._call(function, (), placed)

    def _call(self, function: Callable[..., Any], static: tuple[Hashable, ...], arguments: tuple[Any, ...]) -> Any:
        key, arguments = self._build_key(function, static, arguments)
        with self.precision():
            return get_executable(key)(*arguments)

    def _build_key(
        self, function: Callable[..., Any], static: tuple[Hashable, ...], arguments: tuple[Any, ...]
    ) -> tuple[ExecutableKey, tuple[Any, ...]]:
        leaves, structure = jax.tree.flatten(arguments)
        is_sharded = len(self.devices) > 1
        placed = jax.Array if is_sharded else np.ndarray | jax.Array
        leaves = [leaf if isinstance(leaf, placed) else self.place(leaf) for leaf in leaves]
        shapes = tuple((leaf.shape, leaf.dtype, leaf.sharding if is_sharded else None) for leaf in leaves)
        key = ExecutableKey(function, static, self.devices, self.dtype == np.float64, structure, shapes)
        return key, jax.tree.unflatten(structure, leaves)

    def precompile(self, kernel: Callable[..., Any], plan: Hashable, shared: Any, sharded: Any) -> None:
        """Start compiling, on another thread, the executable that `launch` would need for these arguments."""
        if self.workers > 1:
            get_thread_pool("compiling", count_cores()).submit(
                get_executable, self._build_key(kernel, (plan,), (shared, self.cast(sharded)))[0]
            )

    def launch(self, kernel: Callable[..., Any], plan: Hashable, shared: Any, sharded: Any) -> Any:
        """Return `kernel(plan, shared, sharded)` on the devices. The first axis of `sharded` is divided among them."""
        if self.stopping.is_set():
            raise CancelledError
        sharded = self.cast(sharded) if len(self.devices) == 1 else self.place(sharded, split=True)
        return self._call(kernel, (plan,), (shared, sharded))

    def run(self, kernel: Callable[..., Any], plan: Hashable, shared: Any, sharded: Any) -> Any:
        """Return the results of `launch` on the host."""
        return self.fetch(self.launch(kernel, plan, shared, sharded))

    def fetch(self, results: Any) -> Any:
        return jax.tree.map(np.asarray, results) if self.is_cpu else jax.device_get(results)

    def map[Job, Result](self, function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
        """Yield `function(job)` in order, with `workers` calls in flight. An interrupt cancels the unstarted jobs."""
        jobs = list(jobs)
        return (
            map(function, jobs)
            if min(len(jobs), self.workers) < 2
            else get_thread_pool("calls", self.workers).map(function, jobs)
        )

    def map_on_host[Job, Result](self, function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
        """`map` for a `function` that calls no device, and so may use all host cores beside an accelerator."""
        jobs, thread_count = list(jobs), count_cores()
        if self.is_cpu or min(len(jobs), thread_count) < 2:
            return self.map(function, jobs)
        return get_thread_pool("host", thread_count).map(function, jobs)

    def overlapped[Job, Result](
        self, function: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Generator[Result, None, None]:
        """`map` for whole fits, two at a time, so that the host work of one overlaps the device calls of the other."""
        if self.workers < 2:
            yield from map(function, jobs)
            return
        running: deque[Future[Result]] = deque()
        try:
            for job in jobs:
                running.append(get_thread_pool("fits", 2).submit(function, job))
                if len(running) == 2:
                    yield running[0].result()
                    running.popleft()
            if running:
                yield running[0].result()
        finally:
            self.stopping.set()
            wait(running)
            self.stopping.clear()


def get_free_memory() -> float:
    stats = jax.local_devices()[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return get_available_memory() / jax.local_device_count()


def _minimise_over_hosts(size: float) -> float:
    """Return the minimum of `size` over the processes, which must all choose the same shapes."""
    if jax.process_count() == 1:
        return size
    from jax.experimental.multihost_utils import process_allgather

    return float(process_allgather(np.float32(size)).min())


def is_primary_process() -> bool:
    _get_initial_pid()
    return jax.process_index() == 0


def _require_unforked() -> None:
    """A forked process has none of JAX's threads, and would wait for them forever."""
    if _get_initial_pid() != os.getpid():
        raise RuntimeError(
            "this process was forked from one that had already used JAX, and would hang. Start workers with spawn, "
            'as in multiprocessing.get_context("spawn").Pool() or '
            'ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))'
        )


@cache
def _get_initial_pid() -> int:
    """Return the id of the process in which JAX starts its threads. Call this before it does."""
    return os.getpid()
