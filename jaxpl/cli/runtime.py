"""Process-wide settings for JAX. The command line owns its process; the library must not change these."""

import csv
import ctypes
import os
import shutil
import subprocess
from pathlib import Path

from jaxpl.errors import InputError
from jaxpl.memory import read_rlimit_free_bytes

HEARTBEAT_TIMEOUT_SECONDS = 20
CUDA_REQUIREMENTS = {"cuda": (7.5, 580), "cuda12": (5.2, 525)}  # minimum compute capability and driver of each extra
M_ARENA_MAX = -8  # glibc's mallopt parameter


def start_jax(coordinator: str | None = None, process_count: int | None = None, process_id: int | None = None) -> None:
    """Configure this process for JAX, and join a multi-host run if the arguments describe one."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    _limit_malloc_arenas()
    import jax

    if (coordinator, process_count, process_id) == (None, None, None):
        return
    if coordinator is None or process_count is None or process_id is None or not 0 <= process_id < process_count:
        raise InputError("several hosts need --coordinator HOST:PORT, --processes N and a --process-id from 0 to N - 1")
    jax.config.update("jax_enable_preemption_service", False)  # the service would intercept SIGTERM
    # With explicit arguments, JAX neither probes for a cluster nor listens on every interface.
    jax.distributed.initialize(
        coordinator,
        process_count,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
        heartbeat_timeout_seconds=HEARTBEAT_TIMEOUT_SECONDS,
    )


def _limit_malloc_arenas() -> None:
    """Under `ulimit`, allow two malloc arenas. Otherwise each JAX thread reserves 64 MB of the address space."""
    if read_rlimit_free_bytes() and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_ARENA_MAX, 2)


def get_cuda_advice() -> str | None:
    """Return a message that names the extra that this host's NVIDIA GPUs need, or None if it has none."""
    if not (shutil.which("nvidia-smi") or Path("/proc/driver/nvidia/gpus").exists()):
        return None
    requirements = "; ".join(
        f"the {extra} extra needs compute capability {capability} and driver {driver}"
        for extra, (capability, driver) in CUDA_REQUIREMENTS.items()
    )
    try:
        query = ["nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
        gpu_lines = subprocess.run(query, capture_output=True, text=True, check=True, timeout=10).stdout.splitlines()
        capability, driver = min((float(row[0]), int(row[1].split(".")[0])) for row in csv.reader(gpu_lines))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return f"nvidia-smi did not describe the GPU: {requirements}."
    description = f"The GPU has compute capability {capability} and driver {driver}"
    for extra, (min_capability, min_driver) in CUDA_REQUIREMENTS.items():
        if capability >= min_capability and driver >= min_driver:
            return f'{description}, so install the {extra} extra: pip install ".[{extra}]"'
    return f"{description}, which is too old: {requirements}."
