import inspect
from dataclasses import fields

import numpy as np
import pytest

import jaxpl
from jaxpl.options import OptionKeywords, Options
from tests.studies import P, make_pair_weights, make_table, split_layers


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "alpha must be finite"),
        ({"alpha": np.nan}, "alpha must be finite"),
        ({"alpha": "big"}, "alpha must be numbers"),
        ({"alpha": [0.1, 0.2]}, "2 values for 12"),
        ({"alpha": np.linspace(0.1, 0.2, P), "coupling": "symmetric"}, "one alpha"),
        ({"alpha": 0.1, "edges": 5}, "only one"),
        ({"alpha": 0.1, "gamma": 1}, "gamma"),
        ({"edges": 2.5}, "whole number"),
        ({"edges": 1000}, "only 66 pairs"),
        ({"edges": {("a", "c"): 3}}, "'c'"),
        ({"edges": {}}, "edges"),
        ({"select": "aic"}, "'aic'"),
        ({"select": "cv", "alphas": []}, "non-empty"),
        ({"coupling": "concord"}, "for continuous features"),
        ({"coupling": {"a": "or"}}, "coupling"),
        ({"missing": {"a": "drop"}}, "missing"),
        ({"outliers": "drop"}, "'downweight', 'keep'"),
        ({"cupling": "or"}, "did you mean 'coupling'"),
        ({"family": {"x99": "ising"}}, "'x99'"),
        ({"transform": {"c": "log"}}, "'c'"),
        ({"transform": "log"}, "cannot take"),
        ({"tol": 0}, "tol"),
        ({"dtype": "float16"}, "dtype"),
        ({"memory": "lots"}, "not a size"),
        ({"seed": -1}, "seed"),
        ({"penalty_weights": {("a", "c"): 1}}, "'c'"),
        ({"penalty_weights": {("a", "b"): -1}}, "from 0 to infinity"),
        ({"penalty_weights": {("a", "b"): 1, ("b", "a"): 2}}, "two different"),
        ({"penalty_weights": make_pair_weights(("x1", "x99", 1))}, "'x99'"),
        ({"penalty_weights": np.ones((P, P))}, "mapping"),
        ({"covariates": np.ones(5)}, "5 rows"),
        ({"covariates": "age"}, "covariates"),
        ({"groups": [1, 2]}, "2 rows"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(jaxpl.InputError, match=message):
        jaxpl.fit(split_layers(make_table("mixed")), **options)


@pytest.mark.parametrize("entry", ["fit", "fit_path", "stability_selection", "bootstrap", "edge_tests", "compare"])
def test_editors_and_help_show_every_option(entry):
    names = [option.name for option in fields(Options)]
    assert list(OptionKeywords.__annotations__) == names
    assert list(inspect.signature(getattr(jaxpl, entry)).parameters)[-len(names) :] == names
    assert all(f"{name}: " in getattr(jaxpl, entry).__doc__ for name in names)
