"""The bytes that cross between the host and the device, counted under the accelerator profile on any device.

python -m benchmarks.transfers
"""

import os
from contextlib import contextmanager
from unittest.mock import patch

import jax
import numpy as np

import jaxpl
from benchmarks.harness import GRID, has_real_data, read_real_table, require_agreement, run_suites
from jaxpl.runtime.devices import DeviceContext

DEVICE_BYTES = 60e9  # about what JAX takes of an H100


@contextmanager
def count_transfers():
    """Yield lists of the bytes of each array that is sent, as all are through `DeviceContext.cast`, and fetched."""
    sent, fetched, cast, device_get = [], [], DeviceContext.cast, jax.device_get

    def record_sent(machine, tree):
        typed = cast(machine, tree)
        sent.extend(leaf.nbytes for leaf in jax.tree.leaves(typed) if isinstance(leaf, np.ndarray))
        return typed

    def record_fetched(tree):
        fetched.extend(leaf.nbytes for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
        return device_get(tree)

    with (
        patch.dict(os.environ, JAXPL_DEVICE_PROFILE="accelerator"),
        # Compiling ahead casts examples that it never sends.
        patch.multiple(DeviceContext, cast=record_sent, precompile=lambda *_: None),
        patch("jaxpl.runtime.devices.get_free_memory", lambda: DEVICE_BYTES),
        patch("jax.device_get", record_fetched),
    ):
        yield sent, fetched


def measure_transfers():
    """Transfers on all_leukaemia"""
    if not has_real_data():
        return
    table = read_real_table("all_leukaemia")
    for name, run in {"10-step path": lambda data: jaxpl.fit_path(data, GRID), "edge tests": jaxpl.edge_tests}.items():
        with count_transfers() as (sent, fetched):
            require_agreement(run(table).converged, "a fit did not converge")
        yield {"job": name, "MB to the device": sum(sent) / 1e6, "MB to the host": sum(fetched) / 1e6}


if __name__ == "__main__":
    run_suites(measure_transfers)
