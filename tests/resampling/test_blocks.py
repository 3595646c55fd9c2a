"""Resampling with ordinal and categorical nodes."""

import numpy as np

import jaxpl
from benchmarks import level_cases


def test_level_absent_from_resamples_excludes_no_node():
    data = level_cases.simulate_levels(np.random.default_rng(0), p=7, size=0.45).data
    data[6] = data[6].where((data[6] != 4) | ((data[6] == 4).cumsum() == 1), 0)
    result = jaxpl.bootstrap(data, resamples=16, alpha=0.05)
    assert not result.nodes["left_out"].any() and np.isfinite(result.edges[["lower", "upper"]]).all(axis=None)
