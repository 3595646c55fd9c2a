"""Every node regressed on the regulators alone."""

from functools import partial

import networkx
import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl.errors import InputError
from tests.cells import force_streaming, get_edge_pairs
from tests.studies import make_table

REGULATORS = [f"r{j}" for j in range(8)]
TRUE_EDGES = {(f"r{j % 8}", f"t{j}") for j in range(16)}


def simulate_regulated(n=500, seed=0):
    """Targets come first and differ in scale. Two of the unregulated ones are close to each other."""
    rng = np.random.default_rng(seed)
    regulators = rng.normal(size=(n, 8))
    targets = rng.normal(size=(n, 24))
    targets[:, :16] += 0.6 * np.tile(regulators, 2)
    targets[:, 23] += targets[:, 22]
    values = np.hstack([targets, regulators]) * rng.uniform(0.1, 10, 32)
    return pd.DataFrame(values, columns=[f"t{j}" for j in range(24)] + REGULATORS)


DATA = simulate_regulated()


@pytest.mark.parametrize("is_streamed", [False, True])
def test_weights_are_the_standardised_slopes_of_a_lasso(monkeypatch, is_streamed):
    lasso = pytest.importorskip("sklearn.linear_model").Lasso(0.05, tol=1e-10)
    if is_streamed:
        force_streaming(monkeypatch)
    network = jaxpl.fit(DATA, regulators=REGULATORS, alpha=0.05)
    scaled = (DATA - DATA.mean()) / DATA.std(ddof=0)
    expected = pd.DataFrame(0.0, DATA.columns, DATA.columns)
    for target in DATA:
        others = [name for name in REGULATORS if name != target]
        expected.loc[others, target] = lasso.fit(scaled[others], scaled[target]).coef_
    np.testing.assert_allclose(network.adjacency.toarray(), expected, atol=5e-4)
    assert network.edges["weight"].abs().is_monotonic_decreasing and set(network.edges["source"]) <= set(REGULATORS)


@pytest.mark.parametrize(
    "selection", [{}, {"select": "ebic"}, {"select": "cv"}, {"select": "stars"}, {"edges": 16}], ids=str
)
def test_every_rule_selects_only_edges_from_regulators(selection):
    network = jaxpl.fit(DATA, regulators=REGULATORS, **selection)
    assert get_edge_pairs(network) >= TRUE_EDGES and set(network.edges["source"]) <= set(REGULATORS)
    assert len(network.edges) <= 18 or selection.get("select")


def test_outputs_state_the_assumption_and_stay_directed(tmp_path):
    jaxpl.fit(DATA, regulators=[*REGULATORS, "MYC", "SOX2"]).save(tmp_path / "out")
    network = jaxpl.load(tmp_path / "out")
    assert "2 of the 10 regulators are not in the data: 'MYC'" in network.summary()
    for text in (network.summary(), (tmp_path / "out" / "report.html").read_text(encoding="utf-8")):
        assert "given the other regulators" in text and "direction from regulator to target was assumed" in text
    for graph in (network.to_networkx(), networkx.read_graphml(next((tmp_path / "out").glob("*.graphml")))):
        assert graph.is_directed() and set(graph.edges) == get_edge_pairs(network) >= TRUE_EDGES
    assert network.edge_classes["pairs"].item() == 8 * 31


def test_resampling_preserves_regulators():
    bootstrap = jaxpl.bootstrap(DATA, regulators=REGULATORS, resamples=10, alpha=0.15)
    assert (
        len(bootstrap.edges) == 8 * 31
        and set(bootstrap.edges.query("frequency == 1").set_index(["source", "target"]).index) >= TRUE_EDGES
    )
    assert get_edge_pairs(jaxpl.stability_selection(DATA, regulators=REGULATORS, pairs=10, pfer=3)) == TRUE_EDGES


def test_binary_target_is_regressed_on_regulators():
    network = jaxpl.fit(DATA.assign(t0=DATA["t0"] > 0), regulators=REGULATORS)
    assert get_edge_pairs(network) >= TRUE_EDGES and len(network.edges) <= 18


def test_table_of_priors_may_have_unknown_names_and_self_pairs():
    rows = [("r1", "t1"), ("r2", "r2"), ("MYC", "t3"), ("t22", "t23")]
    priors = pd.DataFrame(rows, columns=["source", "target"]).assign(penalty_weight=np.inf)
    network = jaxpl.fit(DATA, regulators=REGULATORS, penalty_weights=priors, alpha=0.25)
    assert get_edge_pairs(network) == TRUE_EDGES - {("r1", "t1")}
    for note in ("not in the data: 'MYC'", "with itself: 'r2'", "have no regulator"):
        assert note in network.summary()


def test_top_variance_keeps_the_regulators():
    network = jaxpl.fit(DATA, regulators=REGULATORS, top_variance=3, alpha=0.2)
    assert (network.nodes.set_index("name").loc[REGULATORS, "status"] == "converged").all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regulators": ["R0"]}, "names none of the features"),
        ({"regulators": []}, "no names"),
        ({"regulators": [True, False]}, "mask of 2"),
        ({"regulators": ["r0"], "coupling": "and"}, "leave coupling out"),
    ],
)
def test_invalid_input_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        jaxpl.fit(DATA, **options)


CHAIN_REGULATORS = ["x1", "x4"]
ANALYSES = {
    "alpha": partial(jaxpl.fit, alpha=0.15),
    "default": jaxpl.fit,
    "cv": partial(jaxpl.fit, select="cv"),
    "refit": lambda data, **options: jaxpl.fit(data, alpha=0.15, **options).refit(),
    "edge_tests": jaxpl.edge_tests,
    "bootstrap": partial(jaxpl.bootstrap, alpha=0.15, resamples=2),
}


@pytest.mark.parametrize("analysis", ANALYSES)
def test_imputation_preserves_regulators(analysis):
    data = make_table()
    data.iloc[0, 7] = data.iloc[3:30, 3] = np.nan
    result = ANALYSES[analysis](data, regulators=CHAIN_REGULATORS)
    assert set(result.edges["source"]) == set(CHAIN_REGULATORS)
    assert {("x1", "x2"), ("x4", "x3"), ("x4", "x5")} <= get_edge_pairs(result)
