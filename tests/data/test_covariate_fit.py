"""Integer covariates become levels where a slope does not fit."""

import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl.data.preparation import prepare_dataset
from jaxpl.options import Options
from tests.cells import force_streaming
from tests.studies import N, P

SITE = pd.Series(np.arange(N) % 12 + 1, name="site")


def simulate_site_effects():
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(N, P)) + rng.normal(size=(13, P))[SITE])


def list_levels(data, **options):
    return [covariate.levels for covariate in prepare_dataset(data, Options(**options)).features.covariates]


def test_site_codes_make_no_edges():
    network = jaxpl.fit(simulate_site_effects(), covariates=SITE)
    assert len(network.edges) <= 1
    assert "taken as levels, since a slope does not fit" in network.summary()


@pytest.mark.parametrize("is_streamed", [False, True])
def test_only_the_misfit_covariate_becomes_levels(is_streamed, monkeypatch):
    if is_streamed:
        force_streaming(monkeypatch)
    age = 20 + 2 * SITE + np.random.default_rng(1).integers(3, size=N)
    age_levels, site_levels = list_levels(simulate_site_effects(), covariates=pd.DataFrame({"age": age, "site": SITE}))
    assert age_levels is None and len(site_levels) == 12


def test_stated_numeric_kind_keeps_the_slope():
    assert list_levels(simulate_site_effects(), covariates=SITE, covariate_kinds="numeric") == [None]


def test_linear_effects_and_subject_means_keep_the_slope():
    rng = np.random.default_rng(0)
    subject = np.arange(600) // 10
    age = rng.integers(20, 35, 60)[subject]
    data = rng.normal(size=(600, P)) + 0.3 * age[:, None]
    assert list_levels(data, covariates=age) == [None]
    assert list_levels(data + rng.normal(size=(60, P))[subject], covariates=age, groups=subject) == [None]
