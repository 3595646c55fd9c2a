import math

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq, minimize_scalar

from jaxpl.errors import InputError
from jaxpl.resampling.bounds import ASSUMPTIONS, compute_false_edge_bound, find_max_selection_size


def search_r_concave_bound(q, p, threshold, pairs, tolerance):
    """Shah and Samworth's r-concave bound, by a scalar search over a in the masses (a + i)^power."""

    def compute_tail(mean, count, trials, power):
        def solve_offset(k):
            i = np.arange(k + 1)
            return math.exp(brentq(lambda log_a: (math.exp(log_a) + i) ** power @ (i - mean), -30, 20))

        def compute_lower_mass(a, k):
            masses = (a + np.arange(k + 1)) ** power
            return (k + 1 - mean) * masses[:count].sum() / (np.arange(k + 1, 0, -1) @ masses)

        search = {"method": "bounded", "options": {"xatol": tolerance}}
        ks = range(count - 1, trials)
        return 1 - min(
            minimize_scalar(compute_lower_mass, bounds=(solve_offset(k + 1), solve_offset(k)), args=(k,), **search).fun
            for k in ks
        )

    count = round(2 * pairs * threshold)
    rate = q / p
    return p * min(
        compute_tail(pairs * rate**2, count - pairs, pairs, -2), compute_tail(2 * pairs * rate, count, 2 * pairs, -4)
    )


def test_bounds_match_stabs(shared):
    for row in pd.read_csv(shared / "reference" / "stabs_bounds.csv").itertuples():
        setting = row.q, row.p, row.cutoff, row.B
        bound = compute_false_edge_bound(*setting, row.assumption)
        if row.assumption != "r-concave":
            assert bound == pytest.approx(row.PFER, rel=1e-8)
            continue
        # The table is what a search gives at R's default tolerance, which stops short of the maximum.
        assert search_r_concave_bound(*setting, tolerance=2**-13) == pytest.approx(row.PFER, rel=1e-6)
        assert search_r_concave_bound(*setting, tolerance=1e-14) == pytest.approx(bound, rel=1e-5)
        assert row.PFER <= bound <= 1.06 * row.PFER


def test_r_concave_matches_a_scalar_search():
    expected = search_r_concave_bound(30, 500, 0.8, 20, tolerance=1e-14)
    assert compute_false_edge_bound(30, 500, 0.8, 20, "r-concave") == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("candidates", [190, 5e11])
@pytest.mark.parametrize("threshold", [0.6, 0.75, 1.0])
def test_largest_selection_inverts_the_bound(candidates, threshold):
    sizes = [find_max_selection_size(2, candidates, threshold, 50, assumption) for assumption in ASSUMPTIONS]
    assert sizes[0] == pytest.approx(math.sqrt(2 * (2 * threshold - 1) * candidates))
    assert sizes == sorted(sizes)
    for size, assumption in zip(sizes, ASSUMPTIONS, strict=True):
        assert compute_false_edge_bound(size, candidates, threshold, 50, assumption) <= 2
        assert compute_false_edge_bound(size * 1.000001, candidates, threshold, 50, assumption) > 2


def test_bounds_at_limits_of_validity():
    assert compute_false_edge_bound(10, 100, 0.5, 50, "none") == math.inf
    assert compute_false_edge_bound(50, 100, 0.6, 50, "unimodal") == math.inf
    assert compute_false_edge_bound(60, 100, 0.9, 50, "unimodal") == math.inf
    assert compute_false_edge_bound(90, 100, 0.6, 50, "r-concave") == math.inf
    assert compute_false_edge_bound(0, 100, 0.6, 50, "r-concave") == 0
    assert find_max_selection_size(1, 100, 0.5, 50, "none") == 0
    assert find_max_selection_size(50, 3, 0.9, 50, "none") == 3
    assert find_max_selection_size(50, 3, 0.9, 50, "unimodal") == pytest.approx(math.sqrt(3))


@pytest.mark.parametrize(
    "arguments",
    [(1, 9, 0.7, 50, "convex"), (1, 9, 70, 50, "none"), (1, 9, 0.7, 0, "none"), (-1, 9, 0.7, 5, "none")],
)
@pytest.mark.parametrize("function", [compute_false_edge_bound, find_max_selection_size])
def test_invalid_arguments_raise_input_error(function, arguments):
    with pytest.raises(InputError):
        function(*arguments)
