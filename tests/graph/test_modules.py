from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu

import jaxpl
from jaxpl import InputError
from tests.sample_results import make_numbered_result
from tests.studies import N, P, mask_at_random, read_real_table


@pytest.fixture(scope="module")
def factor_data() -> tuple[pd.DataFrame, np.ndarray]:
    """Three factors, each behind four features, of which one is reversed."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(N, 3))
    values = np.repeat(factors, 4, axis=1) * np.tile([1, 1, -1, 1], 3) + 0.6 * rng.normal(size=(N, P))
    return pd.DataFrame(values * np.arange(1, P + 1), [f"s{i}" for i in range(N)]).add_prefix("x"), factors


def test_scores_are_first_components(factor_data: tuple[pd.DataFrame, np.ndarray], tmp_path: Path) -> None:
    data, _ = factor_data
    network = jaxpl.fit(data.assign(flat=1), alpha=0.3)
    modules = network.modules()
    assert modules.nodes["module"].tolist() == [1] * 4 + [2] * 4 + [3] * 4 + [0]
    assert modules.scores.index.equals(data.index)
    for number, members in modules.nodes[:P].groupby("module"):
        block = data[members["name"]]
        score = modules.scores[number]
        component = np.linalg.svd((block - block.mean()) / block.std(), full_matrices=False)[0][:, 0]
        np.testing.assert_allclose(np.abs(score), np.abs(component) * np.sqrt(N - 1), atol=1e-5)
        np.testing.assert_allclose(members["membership"], block.corrwith(score), atol=1e-6)
        assert np.sign(members["membership"]).tolist() == [1, 1, -1, 1]
    network.save(tmp_path)
    loaded = jaxpl.load(tmp_path).modules()
    assert loaded.nodes["module"].equals(modules.nodes["module"])
    assert pd.read_csv(tmp_path / "nodes.csv")["module"].equals(modules.nodes["module"])
    with pytest.raises(InputError, match="need the samples"):
        _ = loaded.scores


def test_scores_allow_for_missing_values_and_covariates(factor_data: tuple[pd.DataFrame, np.ndarray]) -> None:
    data, factors = factor_data
    age = pd.DataFrame({"age": np.random.default_rng(1).normal(size=N)}, data.index)
    modules = jaxpl.fit(mask_at_random(data + 20 * age.to_numpy(), 0.05), alpha=0.3, covariates=age).modules()
    assert np.diag(np.corrcoef(modules.scores.T, factors.T), 3).min() > 0.9
    assert modules.scores.corrwith(age["age"]).abs().max() < 0.02


@pytest.mark.parametrize("size", [200, 4000])
def test_planted_communities_are_recovered_repeatably(size: int) -> None:
    rng = np.random.default_rng(0)
    truth = np.arange(size) % 5
    source = rng.integers(size, size=7 * size)
    is_inside = np.arange(len(source)) < 6 * size
    target = (source + 5 * rng.integers(1, size // 5, len(source)) + ~is_inside) % size
    weight = rng.uniform(0.05, 0.3, len(source)) * np.where(is_inside, 1, 0.4) * rng.choice([1, -1], len(source))
    actual, again = (
        make_numbered_result(size, source, target, weight).modules(seed=3).nodes["module"] for _ in range(2)
    )
    assert actual.equals(again)
    assert actual.max() == 5
    assert pd.crosstab(actual, truth).max(axis=1).sum() > 0.98 * size


def test_reciprocal_edges_add_their_weights() -> None:
    """In a ring, the pairs (0, 1) and (2, 3) are the stronger ones only if both directions count."""
    network = make_numbered_result(4, [0, 1, 2, 3, 1, 3], [1, 0, 3, 2, 2, 0], [0.3, 0.3, 0.3, 0.3, 0.4, 0.4])
    assert network.modules().nodes["module"].tolist() == [1, 1, 2, 2]


def test_empty_network_has_no_module(factor_data: tuple[pd.DataFrame, np.ndarray]) -> None:
    modules = jaxpl.fit(factor_data[0], alpha=0.99).modules()
    assert modules.scores.shape == (N, 0)
    assert not modules.nodes["module"].any()
    with pytest.raises(InputError, match="resolution"):
        jaxpl.fit(factor_data[0], alpha=0.99).modules(resolution=0)


def test_module_separates_lineages_in_leukaemia_for_every_seed(shared: Path) -> None:
    """Louvain's local optimum changes a module's members, but one module always ranks T-cell samples apart from B."""
    network = jaxpl.fit(read_real_table(shared, "all_leukaemia"), top_variance=3000)
    samples = pd.read_csv(shared / "data" / "all_leukaemia_samples.csv", index_col="id", dtype={"id": str})
    for seed in range(3):
        scores = network.modules(seed=seed).scores
        is_t_cell = samples.loc[scores.index, "lineage"] == "T"
        auc = mannwhitneyu(scores[is_t_cell], scores[~is_t_cell]).statistic / (is_t_cell.sum() * (~is_t_cell).sum())
        assert np.maximum(auc, 1 - auc).max() > 0.99
