"""A family from outside the package, as docs/architecture.md describes it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import jaxpl
from jaxpl import families


@dataclass(frozen=True)
class Binomial(families.Discrete):
    """Successes in as many trials as the largest count: the log odds of one are eta."""

    name = "binomial"

    def base(self, shares):
        trials = shares.shape[1] - 1
        return np.broadcast_to(np.log(special.comb(trials, np.arange(trials + 1))), shares.shape)


@pytest.fixture
def counts(monkeypatch):
    monkeypatch.setitem(families.FAMILIES, Binomial.name, Binomial())  # so that it is removed again
    families.register(Binomial())
    rng = np.random.default_rng(0)
    dose, other = rng.normal(size=(2, 200))
    return pd.DataFrame({"dose": dose, "other": other, "hits": rng.binomial(4, special.expit(0.8 * dose - 0.3))})


def test_registered_family_matches_binomial_regression(counts):
    def compute_negative_log_likelihood(coefficients):
        return -stats.binom.logpmf(
            counts["hits"], 4, special.expit(coefficients[0] + counts[["dose", "other"]] @ coefficients[1:])
        ).sum()

    expected = optimize.minimize(compute_negative_log_likelihood, np.zeros(3)).x
    network = jaxpl.fit(counts, family={"hits": "binomial"}, alpha=1e-6)
    assert network.converged and list(network.nodes["family"]) == ["gaussian", "gaussian", "binomial"]
    np.testing.assert_allclose(
        [network.nodes["intercept"][2], *network.coefficients.toarray()[2, :2]], expected, atol=1e-3
    )
    assert network.score(counts, per_node=True)["hits"] == pytest.approx(
        -compute_negative_log_likelihood(expected), abs=1e-3
    )


def test_registered_family_supports_default_rule_imputation_and_saving(counts, tmp_path):
    counts.loc[::20, "hits"] = np.nan
    jaxpl.fit(counts, family={"hits": "binomial"}).save(tmp_path / "net")
    assert jaxpl.load(tmp_path / "net").edges[["source", "target"]].to_numpy().tolist() == [["dose", "hits"]]


def test_duplicate_family_name_is_rejected():
    with pytest.raises(ValueError, match="already"):
        families.register(type("Other", (families.Discrete,), {"name": "ising"})())
