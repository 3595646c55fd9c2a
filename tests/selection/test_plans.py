import numpy as np
import pytest

from jaxpl.data.preparation import prepare_dataset
from jaxpl.fitting.resampler import Resampler
from jaxpl.options import Options
from tests.studies import N, make_table


def build_resampler(seed=0, **labels):
    return Resampler.from_dataset(prepare_dataset(make_table(), Options(**labels)), seed, "resampling")


def test_rows_depend_only_on_seed_and_index():
    out_of_order = [build_resampler().draw_bootstrap(i) for i in (5, 0)]
    resampler = build_resampler()
    np.testing.assert_array_equal([resampler.draw_bootstrap(i) for i in (0, 5)], out_of_order[::-1])
    assert not np.array_equal(build_resampler(1).draw_bootstrap(0), resampler.draw_bootstrap(0))


def test_halves_are_complementary_and_folds_a_partition():
    resampler = build_resampler()
    assert (
        sorted([*resampler.draw_half(6), *resampler.draw_half(7)])
        == list(range(N))
        == sorted(np.concatenate(resampler.draw_folds(5)))
    )


def test_resamples_contain_whole_groups():
    groups = np.random.default_rng(0).integers(0, 40, N)
    resampler = build_resampler(groups=groups)
    for rows in (
        resampler.draw_half(0),
        resampler.draw_bootstrap(0),
        resampler.draw_subsample(0, 0.6),
        *resampler.draw_folds(5),
    ):
        multiplicity = np.bincount(rows, minlength=N)
        assert all(np.ptp(multiplicity[groups == group]) == 0 for group in set(groups))


def test_strata_keep_their_proportions():
    rare = np.arange(N) < 20
    resampler = build_resampler(strata=rare)
    resamples = (
        resampler.draw_half(3),
        resampler.draw_bootstrap(3),
        resampler.draw_subsample(3, 0.8),
        resampler.draw_folds(5)[2],
    )
    assert [rare[rows].sum() for rows in resamples] == [10, 20, 16, 4]


def test_one_group_cannot_be_resampled():
    with pytest.raises(ValueError, match="2 groups"):
        build_resampler(groups=np.zeros(N))
