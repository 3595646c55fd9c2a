"""The sizes and thresholds that suit each kind of device."""

from typing import NamedTuple

from jaxpl.runtime.devices import DeviceContext


class Tuning(NamedTuple):
    """The sizes and thresholds of one device profile."""

    widths: tuple[int, ...]  # of working sets; they double beyond the last
    all_columns: tuple[int, int]  # up to this p, continuous and discrete nodes use no working set
    all_pairs: int  # and the same for shared parameters
    half_scan_features: int  # from this p, it is faster to scan a shared parameter from one end only
    gather_flops: int  # the cost of gathering one number, in operations of a matrix product
    gram_gather_samples: int  # from this many samples, shared parameters read Gram matrices out of the correlations
    panel_nodes: int  # the most that share a matrix product
    panel_bytes: float  # the memory that they may hold
    nodes_per_loop: int  # a vmapped loop runs until its slowest subproblem ends
    cache_bytes: float  # the memory that the subproblems of one loop may read in a step
    step_bytes: float  # the same for a panel; a larger one wastes more on its last subproblems
    loops_per_call: int  # run in sequence, to amortise the overhead of a call
    round_flops: float  # the most that one call may cost, so that Ctrl-C is prompt
    restart_cost_steps: (
        int | None
    )  # the cost of starting a subproblem's next round, in steps; None if subproblems never stop early


CPU = Tuning(
    widths=(16, 32, 48, 64, 96, 128),
    all_columns=(96, 256),
    all_pairs=400,
    half_scan_features=4000,
    gather_flops=80,
    gram_gather_samples=480,
    panel_nodes=64,
    panel_bytes=64e6,
    nodes_per_loop=16,
    cache_bytes=4e5,
    step_bytes=2.0**60,
    loops_per_call=8,
    round_flops=4e10,
    restart_cost_steps=None,
)
ACCELERATOR = Tuning(
    widths=(32, 64, 96, 128),
    all_columns=(256, 1024),
    all_pairs=2048,
    half_scan_features=50_000,
    gather_flops=64,
    gram_gather_samples=768,
    panel_nodes=2**14,
    panel_bytes=16e9,
    nodes_per_loop=2**14,
    cache_bytes=4e9,
    step_bytes=2.0**28,
    loops_per_call=1,
    round_flops=1e13,
    restart_cost_steps=30,
)


def get_tuning(device_context: DeviceContext) -> Tuning:
    return CPU if device_context.is_cpu else ACCELERATOR
