import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from jaxpl.errors import InputError
from jaxpl.simulation import simulate


def fit_regression(design, y, binary):
    """Unpenalised slopes, and the scale u of an edge weight: least squares, or Newton's method."""
    if not binary:
        slopes = np.linalg.lstsq(design, y)[0]
        residual_sd = np.std(y - design @ slopes)
        return slopes / residual_sd**2, residual_sd
    slopes = np.zeros(design.shape[1])
    for _ in range(8):
        probability = expit(design @ slopes)
        slopes += np.linalg.solve(design.T * (probability * (1 - probability)) @ design, design.T @ (y - probability))
    return slopes, 0.5


@pytest.mark.parametrize("family", ["gaussian", "ising", "mixed"])
@pytest.mark.parametrize("batch_effect", [0, 0.3])
def test_each_conditional_has_the_true_weights(family, batch_effect):
    n = 20_000
    p = 6
    simulation = simulate(n, p, family=family, degree=3, batch_effect=batch_effect)
    x = simulation.data.to_numpy(float)
    fixed = pd.get_dummies(simulation.covariates).to_numpy(float) if batch_effect else np.ones((n, 1))
    binary = np.isin(x, [0, 1]).all(axis=0)
    assert binary.sum() == {"gaussian": 0, "ising": 6, "mixed": 3}[family]
    theta = np.zeros((p, p))
    u = np.zeros(p)
    truth = np.zeros((p, p))
    for j in range(p):
        others = np.arange(p) != j
        slopes, u[j] = fit_regression(np.hstack([x[:, others], fixed]), x[:, j], binary[j])
        theta[j, others] = slopes[: p - 1]
    ends = tuple(simulation.data.columns.get_indexer(simulation.edges[end]) for end in ("source", "target"))
    truth[ends] = simulation.edges.weight
    np.testing.assert_allclose(theta * np.outer(u, u), truth + truth.T, atol=0.04)


@pytest.mark.parametrize(("family", "graph"), [("gaussian", "random"), ("ising", "empty"), ("mixed", "chain")])
def test_batch_explains_requested_variance_fraction(family, graph):
    simulation = simulate(1000, 60, family=family, graph=graph, batch_effect=0.7)
    means = simulation.data.groupby(simulation.covariates.batch).transform("mean")
    assert (means.var() / simulation.data.var()).mean() == pytest.approx(0.7, abs=0.05)


def test_layers_and_missing_values():
    options = {"graph": "chain", "family": "mixed", "layers": 3}
    simulation = simulate(200, 31, missing=0.2, **options)
    complete = simulate(200, 31, **options)
    joined = pd.concat(simulation.data.values(), axis=1)
    assert joined.shape == (200, 31) and joined.columns.is_unique and joined.index.name == "id"
    assert joined.isna().to_numpy().mean() == pytest.approx(0.2, abs=0.02)
    assert joined.equals(pd.concat(complete.data.values(), axis=1).mask(joined.isna()))
    assert [(layer.nunique() == 2).all() for layer in simulation.data.values()] == [False, False, True]
    for edge in simulation.edges.itertuples():
        assert edge.source in simulation.data[edge.source_layer] and edge.target in simulation.data[edge.target_layer]
    assert (simulation.edges.source_layer != simulation.edges.target_layer).sum() > 10
    assert set(np.sign(simulation.edges.weight)) == {-1, 1}
    assert simulation.covariates is None


@pytest.mark.parametrize("family", ["gaussian", "ising", "mixed"])
def test_result_depends_on_seed_and_not_on_thread_count(family, monkeypatch):
    first = simulate(100, 20, family=family, seed=1).data
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    assert first.equals(simulate(100, 20, family=family, seed=1).data)
    assert not first.equals(simulate(100, 20, family=family, seed=2).data)
    assert simulate(3, 2, family=family, batch_effect=0.99).data.notna().all(axis=None)


def test_large_feature_count_needs_no_dense_matrix():
    simulation = simulate(4, 200_000)
    assert len(simulation.edges) == 200_000 and np.abs(simulation.data.to_numpy()).max() < 15


def test_score_compares_unordered_pairs():
    simulation = simulate(5, 5, graph="chain")
    empty_simulation = simulate(5, 5, graph="empty")
    edges = pd.DataFrame({"source": ["x2", "x1", "x3", "x1", "other"], "target": ["x1", "x2", "x4", "x5", "x1"]})
    assert simulation.score(edges) == (0.5, 0.5, 0.5)
    assert simulation.score(edges[:1]) == (1, 0.25, 0.4)
    assert simulation.score(empty_simulation.edges) == (1, 0, 0)
    assert empty_simulation.score(empty_simulation.edges) == (1, 1, 1)
    with pytest.raises(InputError, match="source"):
        simulation.score(simulation.data)


def test_saved_files_read_back(tmp_path):
    simulation = simulate(20, 8, family="mixed", layers=2, batch_effect=0.3, missing=0.2)
    paths = simulation.save(tmp_path / "new")
    assert [path.name for path in paths] == ["layer1.csv", "layer2.csv", "covariates.csv", "truth.csv"]
    for path, table in zip(paths, [*simulation.data.values(), simulation.covariates], strict=False):
        pd.testing.assert_frame_equal(pd.read_csv(path, index_col=0), table, check_dtype=False)
    pd.testing.assert_frame_equal(pd.read_csv(paths[-1]), simulation.edges)
    assert [path.name for path in simulate(5, 3).save(tmp_path / "new")] == ["data.csv", "truth.csv"]
    assert not paths[0].exists()
    with pytest.raises(ValueError, match="did not write"):
        simulation.save(tmp_path)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("n", 2),
        ("p", 2.5),
        ("graph", "grid"),
        ("family", "poisson"),
        ("degree", float("nan")),
        ("strength", 1),
        ("layers", 11),
        ("batch_effect", 1),
        ("missing", "10%"),
        ("seed", -1),
    ],
)
def test_invalid_argument_raises_input_error(option, value):
    with pytest.raises(InputError, match=str(value)):
        simulate(**{"n": 10, "p": 10, option: value})
