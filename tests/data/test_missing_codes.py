"""Missing-value codes are rejected alike in memory and in a stream."""

import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl.data.preparation import prepare_dataset
from jaxpl.options import Options
from tests.cells import force_streaming


@pytest.fixture(autouse=True, params=["in memory", "streamed"])
def select_path(request, monkeypatch):
    if request.param == "streamed":
        force_streaming(monkeypatch)


def simulate_items(levels, sample_count=300):
    values = np.random.default_rng(0).choice(np.array(levels, float), (sample_count, 8))
    return pd.DataFrame(values).add_prefix("Q")


def test_sentinel_in_one_continuous_feature_is_rejected():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 20))).add_prefix("Q")
    data.iloc[-1, 5] = -999
    with pytest.raises(jaxpl.InputError, match="'Q5' has the value -999.*--missing-values=-999"):
        prepare_dataset(data, Options())
    assert prepare_dataset(data, Options(family={"Q5": "gaussian"})).n == 3000


def test_sample_that_is_extreme_in_all_features_is_not_a_sentinel():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 20)))
    data.iloc[7] = 999
    assert len(prepare_dataset(data, Options()).names) == 20


@pytest.mark.parametrize("family", ["auto", "ordinal"])
@pytest.mark.parametrize(
    ("levels", "codes"),
    [(range(1, 6), [8, 9]), (range(1, 8), [9]), (range(4), [7, 8, 9]), (range(1, 6), [-2, -1]), (range(-2, 3), [9])],
)
def test_codes_beyond_a_gap_are_rejected(levels, codes, family):
    data = simulate_items(levels)
    data.iloc[:12, 2] = np.resize(codes, 12)
    with pytest.raises(jaxpl.InputError, match=f"'Q2'.*--missing-values={','.join(map(str, codes))};"):
        prepare_dataset(data, Options(family=family))


def test_code_among_binary_items_is_rejected():
    data = simulate_items([0, 1, 7])
    with pytest.raises(jaxpl.InputError, match="'Q0' has the values 0, 1, 7 among binary items"):
        prepare_dataset(data, Options())


def test_rare_codes_are_pooled_over_items():
    data = simulate_items(range(1, 8), 100).mask(np.eye(100, 8, dtype=bool), 9)
    with pytest.raises(jaxpl.InputError, match="--missing-values=9"):
        prepare_dataset(data, Options())


@pytest.mark.parametrize(
    "levels", [range(1, 10), [1, 3, 5, 7, 9], [3, 4, 5, 6, 8], [0, 1, 2, 3, 4, 5, 7], [-7, *range(-1, 25)]], ids=str
)
def test_real_values_are_not_codes(levels):
    assert len(prepare_dataset(simulate_items(levels), Options()).names) == 8


def test_tails_of_counts_are_not_codes():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(0, 1, 400) * rng.gamma(2, 0.5, (300, 400)))
    counts[:, 0] = np.repeat([0, 1, 9], [250, 47, 3])
    assert prepare_dataset(counts, Options(transform="none")).features.status[0] == "ok"
