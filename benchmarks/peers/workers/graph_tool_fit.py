"""Reconstruction by minimum description length. The calling convention is in external.py."""

import multiprocessing
import resource
import signal
import sys
import time
from pathlib import Path

import graph_tool.all as gt
import numpy as np

directory, n, p, limit = sys.argv[1:]
x = np.fromfile(Path(directory, "x")).reshape(int(p), int(n))


def write_result(seconds, pairs):
    np.append(seconds, np.array([(0, *pair, 1) for pair in pairs], float)).tofile(Path(directory, "result"))


def reconstruct_network():
    """Greedy sweeps, until one changes at most 2% of the edges. The time is infinite until then."""
    resource.setrlimit(resource.RLIMIT_CPU, (int(limit), int(limit)))
    gt.seed_rng(1)
    state = gt.PseudoNormalBlockState(x)
    pairs = set()
    has_converged = False
    while not has_converged:
        state.mcmc_sweep(beta=np.inf, niter=1)
        before = pairs
        pairs = {tuple(sorted(pair)) for pair in state.get_graph().get_edges().tolist()}
        seconds = time.process_time()
        changed = len(pairs ^ before)
        has_converged = changed <= 0.02 * len(pairs)
        write_result(seconds if has_converged else np.inf, pairs)
        print(f"graph-tool, {seconds:.0f} s: {len(pairs):,} edges, {changed:,} changed", file=sys.stderr)


# A sweep cannot be interrupted, so it runs in a child that the limit kills.
write_result(np.inf, [])
child = multiprocessing.get_context("fork").Process(target=reconstruct_network)
child.start()
child.join()
used = resource.getrusage(resource.RUSAGE_CHILDREN)
sys.exit(0 if child.exitcode == -signal.SIGKILL and used.ru_utime + used.ru_stime > int(limit) - 5 else child.exitcode)
