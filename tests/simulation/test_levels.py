import numpy as np
import pandas as pd
import pytest

import jaxpl

LAYERS = ["gaussian", "ising", "ordinal", "categorical"]


def test_unpenalised_weights_approach_the_truth():
    simulation = jaxpl.simulate(20_000, 8, family=LAYERS, degree=4, seed=3)
    network = jaxpl.fit(simulation.data, alpha=0, coupling="symmetric")
    assert network.nodes["family"].tolist() == np.repeat(LAYERS, 2).tolist()
    merged = network.edges.merge(simulation.edges, "left", ["source", "target"], suffixes=("", "_true"))
    true = merged.dropna(subset="weight_true")
    assert len(true) == len(simulation.edges) and (true["signed"] == true["signed_true"]).all()
    assert 0 < true["signed"].sum() < len(true) and true["weight_true"].abs().min() > 0.1
    errors = (merged["weight"] - merged["weight_true"].fillna(0)).abs()
    assert errors.max() < 0.04 and errors.mean() < 0.015


def test_levels_are_categoricals_with_missing_values_and_batch_effects():
    simulation = jaxpl.simulate(3000, 6, family={"layer1": "ordinal", "layer2": "categorical"}, layers=3, levels=5,
                           graph="empty", batch_effect=0.3, missing=0.1)  # fmt: skip
    ordinal, categorical, continuous = simulation.data.values()
    assert ordinal["x1"].cat.ordered and not categorical["x3"].cat.ordered and continuous["x5"].dtype == "float32"
    for column in (ordinal["x1"], categorical["x3"]):
        assert column.nunique() == 5 and column.isna().mean() == pytest.approx(0.1, abs=0.02)
        frequencies = pd.crosstab(simulation.covariates["batch"], column, normalize="index")
        assert np.ptp(frequencies, axis=0).max() > 0.15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "ordinal", "levels": 2}, "at least 3"),
        ({"family": "categorical", "levels": 31}, "at most 30"),
        ({"family": ["ordinal", "mixed"]}, "family of a layer"),
        ({"family": ["ordinal", "ising"], "layers": 3}, "one for each"),
        ({"family": {"genes": "ordinal"}}, "layer='genes' is not known"),
    ],
)
def test_invalid_family_raises_input_error(options, message):
    with pytest.raises(jaxpl.InputError, match=message):
        jaxpl.simulate(20, 6, **options)
