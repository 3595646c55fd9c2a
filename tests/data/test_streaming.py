"""Streamed input against the same table in memory, and against NumPy."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxpl
from jaxpl import memory
from jaxpl.data import gram
from jaxpl.data.preparation import prepare_dataset
from jaxpl.errors import InputError
from jaxpl.fitting.context import FitContext
from jaxpl.options import Options
from jaxpl.resampling.checkpoint import compute_fingerprint
from jaxpl.runtime.devices import DeviceContext
from tests.cells import (
    assert_same_edges,
    force_streaming,
    get_edge_pairs,
    get_true_pairs,
    make_anndata,
    simulate_counts,
)

COUNTS = simulate_counts(p=200)
BATCH = np.array(list("abc"))[np.arange(len(COUNTS)) % 3]
GAUSSIAN = jaxpl.simulate(2400, 60, seed=3).data


def run_in_memory_and_streamed(monkeypatch, work):
    in_memory = work()
    force_streaming(monkeypatch)
    return in_memory, work()


def test_every_container_gives_the_true_edges(tmp_path, monkeypatch):
    anndata = pytest.importorskip("anndata")
    in_memory, adata = jaxpl.fit(COUNTS, transform="pearson"), make_anndata(COUNTS)
    assert get_true_pairs() <= get_edge_pairs(in_memory) and len(in_memory.edges) <= 12
    adata.write_h5ad(tmp_path / "rows.h5ad")
    anndata.AnnData(adata.X.tocsc(), adata.obs, adata.var).write_h5ad(tmp_path / "columns.h5ad")
    anndata.AnnData(COUNTS).write_h5ad(tmp_path / "dense.h5ad")
    force_streaming(monkeypatch)
    backed = [anndata.read_h5ad(path, backed="r") for path in tmp_path.glob("*.h5ad")]
    for data in (COUNTS, COUNTS.astype(int), adata, *backed):
        streamed = jaxpl.fit(data, transform="pearson")
        assert streamed.get_dataset().is_streamed and not in_memory.get_dataset().is_streamed
        assert_same_edges(streamed, in_memory, atol=0.01)
    for convert in (sparse.csr_matrix, sparse.csc_array, sparse.coo_array):
        weights = jaxpl.fit(convert(COUNTS.to_numpy()), transform="pearson").edges["weight"]
        np.testing.assert_allclose(weights, streamed.edges["weight"], atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"transform": "pearson", "top_variance": 30},
        {"transform": "pearson", "covariates": BATCH},
        {"transform": "pearson", "factors": 2},
        {"transform": "pearson", "coupling": "symmetric"},
        {"transform": "pearson", "regulators": ["g0", "g2", "g5", "g40"], "factors": 1},
    ],
    ids=lambda options: "-".join(options)[10:] or options["transform"],
)
def test_streamed_fit_matches_in_memory_fit(monkeypatch, options):
    in_memory, streamed = run_in_memory_and_streamed(monkeypatch, lambda: jaxpl.fit(COUNTS, alpha=0.09, **options))
    assert len(in_memory.edges) >= 3
    assert_same_edges(streamed, in_memory)
    assert_same_edges(streamed.refit(), in_memory.refit())


@pytest.mark.parametrize("selection", [{"select": "ebic"}, {"select": "cv"}, {"edges": 50}], ids=str)
def test_selection_rules_match_in_memory_fit(monkeypatch, selection):
    in_memory, streamed = run_in_memory_and_streamed(monkeypatch, lambda: jaxpl.fit(GAUSSIAN, **selection))
    assert abs(streamed.adjacency - in_memory.adjacency).max() < 0.005 and len(in_memory.edges) > 40


def test_diagnostics_and_modules_match_in_memory_fit(monkeypatch):
    in_memory, streamed = run_in_memory_and_streamed(
        monkeypatch, lambda: jaxpl.fit(GAUSSIAN, alpha=0.1, covariates=BATCH)
    )
    np.testing.assert_allclose(
        streamed.centrality()["predictability"], in_memory.centrality()["predictability"], atol=1e-3
    )
    pd.testing.assert_frame_equal(streamed.diagnostics().nodes, in_memory.diagnostics().nodes, atol=5e-3)
    pd.testing.assert_frame_equal(streamed.modules().scores, in_memory.modules().scores, atol=5e-3, check_dtype=False)


def test_resampling_matches_in_memory_fit(monkeypatch):
    in_memory, streamed = run_in_memory_and_streamed(
        monkeypatch, lambda: jaxpl.bootstrap(GAUSSIAN.iloc[:, :20], alpha=0.1, resamples=6)
    )
    assert_same_edges(streamed, in_memory, "upper")
    stable = jaxpl.stability_selection(COUNTS.iloc[:, :60], transform="pearson", pairs=5, pfer=5)
    assert get_true_pairs() <= get_edge_pairs(stable)


@pytest.mark.parametrize("transform", ["log", "log_cpm", "clr", "pearson"])
def test_streamed_transform_matches_in_memory_transform(monkeypatch, transform):
    options = Options(transform=transform)
    in_memory, streamed = run_in_memory_and_streamed(monkeypatch, lambda: prepare_dataset(COUNTS, options))
    assert streamed.is_streamed and streamed.notes == in_memory.notes
    np.testing.assert_allclose(streamed.values.read_all(), in_memory.values, atol=1e-4)
    np.testing.assert_allclose(streamed.terms, in_memory.terms, atol=1e-5)


def test_single_case_feature_and_ratings_are_reported_as_in_memory(monkeypatch):
    rows = np.arange(len(GAUSSIAN))
    data = GAUSSIAN.assign(rare=1.0 * (rows == 2000), rating=1.0 + rows % 5)
    in_memory, streamed = run_in_memory_and_streamed(monkeypatch, lambda: prepare_dataset(data, Options()))
    assert streamed.is_streamed and streamed.notes == in_memory.notes
    assert list(streamed.features.status[-2:]) == ["single case", "ok"]
    assert list(streamed.features.family) == list(in_memory.features.family)


def test_checkpoint_fingerprint_depends_on_file_content(tmp_path, monkeypatch):
    def fingerprint_table(table, name):
        make_anndata(table).write_h5ad(tmp_path / name)
        data = pytest.importorskip("anndata").read_h5ad(tmp_path / name, backed="r")
        return compute_fingerprint(FitContext.from_data(data, Options(transform="log")), {})

    force_streaming(monkeypatch)
    changed = COUNTS.copy()
    changed.iloc[7, 9] += 1
    assert (
        fingerprint_table(COUNTS, "a.h5ad")
        == fingerprint_table(COUNTS, "b.h5ad")
        != fingerprint_table(changed, "c.h5ad")
    )


def test_large_mean_causes_no_cancellation(monkeypatch):
    force_streaming(monkeypatch)
    design = FitContext.from_data(GAUSSIAN.astype(float) + 1e7, Options()).design
    np.testing.assert_allclose(design.source.correlation, GAUSSIAN.corr(), atol=2e-6)


@pytest.mark.parametrize("predictors", [None, np.array([1, 8, 20])])
@pytest.mark.parametrize("on_device", [False, True])
def test_sums_of_products_match_float64(monkeypatch, on_device, predictors):
    monkeypatch.setattr(gram, "TILE", 8)
    scale = np.geomspace(1e-6, 1e6, 21)  # beyond the range of float16
    values = (np.random.default_rng(0).normal(size=(21, 3000)) * scale[:, None]).astype(np.float32)
    columns = slice(None) if predictors is None else predictors
    expected = values.astype(float) @ values[columns].T
    out = np.zeros(expected.shape, np.float32)
    on_this_device = partial(gram.sum_products_on_device, DeviceContext.find(None, "float32"))
    (on_this_device if on_device else gram.sum_products_on_host)(np.hsplit(values, 100), predictors, out)
    np.testing.assert_array_less(np.abs(out - expected) / np.outer(scale, scale[columns]) / 3000, 1e-6)


def test_peak_memory_is_below_half_of_the_dense_table(monkeypatch):
    force_streaming(monkeypatch)
    matrix = sparse.csr_array(simulate_counts(10_000, 400).to_numpy())
    tracemalloc.start()
    FitContext.from_data(matrix, Options(transform="pearson"), robust=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 400 * 4 / 2


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda table: table, {"transform": "rank"}, "ranks need all samples"),
        (lambda table: table.mask(table > 4), {}, "there are missing values"),
        (lambda table: table.assign(sex=np.arange(len(table)) % 2), {}, "'sex'.* discrete"),
    ],
)
def test_unstreamable_input_is_loaded_or_rejected_with_the_reason(monkeypatch, change, options, cause):
    force_streaming(monkeypatch)
    assert not FitContext.from_data(change(GAUSSIAN), Options(**options)).dataset.is_streamed
    monkeypatch.setattr(memory, "MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "get_available_memory", lambda: 2e6)
    with pytest.raises(InputError, match=f"cannot be streamed, since .*{cause}"):
        jaxpl.fit(change(GAUSSIAN), **options)


def test_invalid_value_is_reported_with_its_column(monkeypatch):
    force_streaming(monkeypatch)
    for value, message in ((np.inf, "g9.*cell2000|cell2000.*g9"), (-1.0, "g9")):
        table = COUNTS.copy()
        table.iloc[2000, 9] = value
        with pytest.raises(InputError, match=message):
            jaxpl.fit(table, transform="pearson")


@pytest.mark.parametrize("transform", ["clr", None], ids=["clr", "log-normalised"])
def test_accelerator_prepares_the_same_dataset_as_the_host(request, monkeypatch, transform):
    counts = COUNTS.iloc[:600, :60]
    if transform is None:
        counts = np.log1p(1e3 * counts.div(counts.sum(axis=1), axis=0))
    data = sparse.csr_array(counts.assign(rare=np.arange(600) == 5).to_numpy(np.float32))
    force_streaming(monkeypatch)
    expected = prepare_dataset(data, Options(transform=transform), BATCH[:600])
    request.getfixturevalue("accelerator_profile")
    dataset = prepare_dataset(data, Options(transform=transform), BATCH[:600])
    assert dataset.values.plan_device_pass() is not None and dataset.notes == expected.notes
    np.testing.assert_allclose(dataset.values.read_all(), expected.values.read_all(), atol=1e-4)
    np.testing.assert_equal(dataset.absent_counts, expected.absent_counts)
