"""The 8-bit screen may only skip what its bound has cleared."""

import jax
import numpy as np
import pytest

import jaxpl
from jaxpl.solver import scan
from jaxpl.solver.nodewise import node_sets, screen
from tests.oracles import compute_kkt_violations
from tests.studies import assert_certified, make_covariates, make_pair_weights, make_table, split_layers

KINDS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "heavy-tailed": lambda rng, shape: rng.standard_cauchy(shape),
    "badly scaled": lambda rng, shape: rng.standard_normal(shape) * 10 ** rng.uniform(-6, 6, (shape[0], 1)),
    "sparse": lambda rng, shape: rng.poisson(0.02, shape) * 1.0,
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_bound_holds_for_every_column(kind):
    rng = np.random.default_rng(0)
    z = KINDS[kind](rng, (1024, 64)).astype(np.float32)
    screen_operands = screen.build_int8_screen(z, scan.build_bucketed_targets(np.ones(1024), 1024)[0])
    whole, columns = screen_operands.buckets.scaled.astype(int), z[screen_operands.columns].astype(float)
    assert sorted(screen_operands.columns.ravel()) == list(range(1024))
    # A residual along a column's own rounding error is the worst that there is.
    worst = (columns - screen_operands.buckets.step[:, None, None] * whole)[::16, 0]
    for residual in np.vstack([worst, *(draw(rng, (10, 64)) for draw in KINDS.values())]).astype(np.float32):
        own = screen.round_to_int8(residual[None])
        ceilings = screen.compute_upper_bound(
            np.abs(whole @ own.scaled[0].astype(int)).T, own, screen_operands.buckets
        ).T
        assert (np.abs(columns @ residual.astype(float)) <= ceilings * (1 + 1e-6)).all()


def test_a_heavy_tail_does_not_loosen_the_bound_of_most_columns():
    z = np.random.default_rng(0).standard_normal((1024, 64)).astype(np.float32)
    z[::7, 0] = 1000
    errors = screen.build_int8_screen(z, scan.build_bucketed_targets(np.ones(1024), 1024)[0]).buckets.error
    assert np.mean(errors < 0.1) > 0.8


def test_top_k_is_sorted_and_distinct():
    values = np.random.default_rng(0).standard_normal((20, 50)).astype(np.float32)
    values[:, ::5], values[:, 1::9], values[0] = 0, -np.inf, -np.inf
    top, places = jax.vmap(lambda row: scan.select_top_k(row, 50))(values)
    np.testing.assert_array_equal(np.sort(places), np.tile(np.arange(50), (20, 1)))
    np.testing.assert_allclose(top, -np.sort(-values), rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", [64, 4096])
def test_float16_bound_holds_for_every_column(kind, length):
    """On a GPU this checks the rounding of its tensor cores."""
    rng = np.random.default_rng(0)
    z = KINDS[kind](rng, (256, length)).astype(np.float32)[:, None]
    residuals = np.concatenate([z[:32], np.abs(z[:32]), rng.standard_normal((32, 1, length), np.float32)])
    z[128:] = np.abs(z[128:])  # sums of one sign have the largest truncation error

    @jax.jit
    def compute_ceilings(z, residuals):
        columns, rounded = screen.round_to_float16(z), screen.round_to_float16(residuals)
        sizes = abs(rounded.scaled[:, 0] @ columns.scaled[:, 0].T)
        return jax.vmap(screen.compute_upper_bound, (0, 0, None))(sizes, rounded, columns)

    exact = np.abs(residuals[:, 0].astype(float) @ z[:, 0].T)
    norms = np.outer(*(np.linalg.norm(rows[:, 0].astype(float), axis=1) for rows in (residuals, z)))
    slack = compute_ceilings(z, residuals) - exact
    assert (slack >= 0).all() and (slack <= 5e-3 * norms).all()


@pytest.fixture
def always_screened(monkeypatch):
    def screen_operands(batch, targets, scans):
        z = np.asarray(batch.data.z)[0]
        return batch.device_context.place(jax.tree.map(lambda leaf: leaf[None], screen.build_int8_screen(z, targets)))

    monkeypatch.setattr(node_sets, "build_screen_if_faster", screen_operands)


@pytest.mark.parametrize("levels", [127, 3])
@pytest.mark.parametrize("kind", ["normal", "heavy-tailed", "copied"])
def test_a_screened_fit_has_the_certificate_of_a_full_scan(always_screened, monkeypatch, kind, levels):
    """With three levels nearly every node is in doubt."""
    rounded, data = screen.round_to_int8, make_table(n=60, p=800)

    def roughly(rows):
        with monkeypatch.context() as patch:
            patch.setattr(screen, "LARGEST_INT8", levels if isinstance(rows, np.ndarray) else 127)
            return rounded(rows)

    monkeypatch.setattr(screen, "round_to_int8", roughly)
    if kind == "heavy-tailed":
        data = data**3
    if kind == "copied":
        data.iloc[:, 1:100] = data.iloc[:, :1].to_numpy() + 0.05 * data.iloc[:, 1:100]
    for net in jaxpl.fit_path(data, [0.6, 0.45, 0.35]):
        assert_certified(net, data)
        np.testing.assert_allclose(net.nodes["kkt"], compute_kkt_violations(net, data), atol=3e-5)
    assert len(net.edges) > 800


def test_a_screened_fit_with_weights_and_covariates(always_screened):
    data = make_table("ising", 60, 800)
    weights = [{("a", "b"): 0.9, ("a", "a"): np.inf}, make_pair_weights(("x1", "x50", 0.1), ("x500", "x501", np.inf))]
    options = {"covariates": make_covariates(data)[["age"]], "penalty_weights": weights}
    net = jaxpl.fit(split_layers(data), alpha=0.45, **options)
    assert len(net.edges) > 100
    assert_certified(net, split_layers(data), **options)
