"""Ordinal and categorical nodes against autodiff, a convex solver, the float64 oracle and closed forms."""

from itertools import combinations, permutations

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxpl
from benchmarks.mixed_graphs import simulate_mixed_graph
from jaxpl.families import Categorical, Discrete, Ising, Ordinal
from jaxpl.families.discrete import Levels
from jaxpl.fitting.context import FitContext
from jaxpl.options import Options
from jaxpl.runtime import tuning
from jaxpl.solver.path import solve_problem
from tests.families import oracle
from tests.studies import get_edge_weights, make_pair, mask_at_random

N = 300


@pytest.fixture(scope="module")
def dataset():
    """Seven nodes, of which one is binary. Nearly all tests use this shape, since each new one compiles."""
    data, truth = simulate_mixed_graph(np.random.default_rng(3), N, 7, (3 / 7, 2 / 7, 2 / 7), 3, 0.4, levels=(3, 5))
    last = data.select_dtypes(float).columns[-1]
    return data.assign(**{last: data[last] > 0}), truth


@pytest.fixture(scope="module")
def data(dataset):
    return dataset[0]


def get_first_column(data, kind):
    return next(name for name in data if name.startswith(kind))


@pytest.mark.parametrize(("family", "outputs", "thresholds"), [(Ordinal(), 1, 3), (Categorical(), 4, 0)], ids=repr)
def test_derivatives_match_autodiff(family, outputs, thresholds):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(outputs, 5))
    contrasts = rng.normal(size=(thresholds, 5))
    offsets = rng.normal(size=5)
    offsets[2] = -np.inf
    eta = rng.normal(size=(outputs, 20))
    y = rng.choice([0, 1, 3, 4], 20)
    rows = rng.dirichlet(np.ones(20))

    def compute_reference_loss(eta, threshold_values):
        logits = (offsets + threshold_values @ contrasts)[:, None] + scores.T @ eta
        return -rows @ jax.nn.log_softmax(logits, axis=0)[y, np.arange(20)]

    with jax.enable_x64(True):
        threshold_values = jnp.asarray(rng.normal(size=thresholds))
        gradients = jax.jit(jax.grad(compute_reference_loss, (0, 1)))(eta, threshold_values)
        hessian = jax.jit(jax.hessian(compute_reference_loss))(eta, threshold_values)
        for array in (np.asarray, jnp.asarray):
            arguments = (
                *map(array, (eta, y, rows)),
                Levels(*map(array, (scores, offsets, contrasts))).add_thresholds(array(threshold_values)),
            )
            np.testing.assert_allclose(family.compute_loss(*arguments), compute_reference_loss(eta, threshold_values))
            np.testing.assert_allclose(family.compute_residual(*arguments), -gradients[0], atol=1e-14)
            np.testing.assert_allclose(family.compute_curvature(*arguments), np.einsum("anan->an", hessian), atol=1e-14)
            np.testing.assert_allclose(family.compute_threshold_gradient(*arguments), gradients[1], atol=1e-14)


@pytest.mark.parametrize(
    "method", ["compute_mean", "compute_variance", "compute_probabilities", "compute_log_partition"]
)
def test_ising_formulas_match_discrete_formulas(method):
    eta = np.linspace(-6, 6, 7)[None, None]
    levels = Levels(np.array([[[0.0, 1]]]), np.zeros((1, 2)), None)
    np.testing.assert_allclose(
        getattr(Ising(), method)(eta, levels), getattr(Discrete(), method)(eta, levels), atol=1e-12
    )


@pytest.mark.parametrize("coupling", ["or", "symmetric"])
def test_fit_matches_convex_solver(data, coupling):
    cp = pytest.importorskip("cvxpy")
    alpha = 0.08
    features = oracle.encode_features(data)
    blocks = {}
    objective = 0
    for name, other in permutations(features, 2):
        shape = features[name].z.shape[1], features[other].z.shape[1]
        is_mirror = coupling == "symmetric" and (other, name) in blocks
        blocks[name, other] = blocks[other, name].T if is_mirror else cp.Variable(shape)
        objective += alpha * np.sqrt(np.prod(shape)) * cp.norm(blocks[name, other], "fro")
    for name, node in features.items():
        eta = sum(features[other].z @ blocks[name, other].T for other in features if other != name)
        if node.levels is not None:
            logits = eta @ (node.table @ node.to_z).T + np.ones((N, 1)) @ cp.Variable((1, len(node.levels)))
            objective += (cp.sum(cp.log_sum_exp(logits, axis=1)) - cp.sum(cp.multiply(node.indicators, logits))) / N
        else:
            diagonal = cp.Variable() if coupling == "symmetric" else cp.Constant(1)
            objective += (cp.quad_over_lin(diagonal * node.z - eta, diagonal) / N - cp.log(diagonal)) / 2
    cp.Problem(cp.Minimize(objective)).solve(canon_backend="SCIPY")
    network = jaxpl.fit(data, alpha=alpha, coupling=coupling)
    fitted_blocks = oracle.compute_standardised_blocks(network, data)[0]
    assert 4 < len(network.edges) < 20
    for key, block in blocks.items():
        np.testing.assert_allclose(fitted_blocks[key], block.value, atol=2e-3)


@pytest.mark.parametrize("coupling", ["and", "symmetric"])
@pytest.mark.parametrize(
    "selection_options", [{"alpha": 0.03}, {"alpha": 0}, {}, {"select": "ebic"}, {"edges": 6}], ids=str
)
def test_fit_passes_kkt_oracle(data, coupling, selection_options):
    network = jaxpl.fit(data, coupling=coupling, **selection_options)
    assert network.converged and len(network.edges) >= 3 and network.sample_weights.empty
    assert oracle.compute_violations(network, data).max() <= 2e-4


def test_oracle_detects_wrong_alpha(data):
    network = jaxpl.fit(data, alpha=0.03)
    network.nodes["alpha"] *= 1.1
    assert oracle.compute_violations(network, data).min() > 1e-3


@pytest.mark.parametrize("coupling", ["or", "symmetric"])
def test_working_sets_and_separate_kernels_pass_kkt_oracle(coupling, monkeypatch):
    data = simulate_mixed_graph(np.random.default_rng(0), 100, 40, (0.9, 0.05, 0.05), levels=(3, 4)).data
    monkeypatch.setattr(tuning, "CPU", tuning.CPU._replace(all_columns=(0, 0), all_pairs=0))
    monkeypatch.setattr("jaxpl.solver.signatures.MAX_GENERAL_STEP_COST", 0)
    network = jaxpl.fit(data, alpha=0.2, coupling=coupling)
    assert network.converged and not network.edges["signed"].all()
    assert oracle.compute_violations(network, data).max() <= 2e-4


def test_pair_enters_when_rms_correlation_exceeds_alpha(data):
    z = [feature.z for feature in oracle.encode_features(data).values()]
    largest = max(np.sqrt(np.mean((first_z.T @ other / N) ** 2)) for first_z, other in combinations(z, 2))
    path = jaxpl.fit_path(data, [1.002 * largest, 0.995 * largest])
    assert [len(network.edges) for network in path] == [0, 1]
    assert jaxpl.fit_path(data).alphas[0] == pytest.approx(largest, rel=1e-4)


def test_edge_weights_match_model_definition(data):
    network = jaxpl.fit(data, alpha=0.03, coupling="symmetric")
    features = oracle.encode_features(data)
    blocks = oracle.compute_standardised_blocks(network, data)[0]
    unit = {}
    for name, node in features.items():
        if node.levels is None:
            unit[name] = network.nodes.set_index("name")["residual_variance"][name] ** 0.5 / node.x.std()
        elif node.x.shape[1] > 1 or len(node.levels) == 2:
            unit[name] = 1.0 if node.x.shape[1] > 1 else 0.5 / node.x.std()
        else:
            eta = sum(features[other].x @ network.block(name, other).to_numpy().T for other in data if other != name)
            probabilities = oracle.softmax(network.level_offsets(name).to_numpy() + eta @ node.table.T, axis=1)
            unit[name] = (
                np.mean(probabilities @ node.table**2 - (probabilities @ node.table) ** 2) ** 0.5 / node.x.std()
            )
    for edge in network.edges.itertuples():
        block = blocks[edge.source, edge.target]
        signs = features[edge.source].to_z.flat[0] * features[edge.target].to_z.flat[0]
        size = block.item() * np.sign(signs) if block.size == 1 else np.linalg.norm(block)
        assert edge.signed == (block.size == 1)
        assert edge.weight == pytest.approx(size * unit[edge.source] * unit[edge.target], rel=1e-3)


@pytest.mark.parametrize("missing_fraction", [0, 0.05])
def test_fit_is_invariant_to_level_labels_and_row_order(data, missing_fraction):
    data, name = mask_at_random(data, missing_fraction), get_first_column(data, "c")
    renamed = data.assign(**{name: data[name].map(dict(enumerate("zbyax")).get).astype(object)})
    networks = [jaxpl.fit(table) for table in (data, renamed, renamed.iloc[::-1])]
    for network in networks[1:]:
        assert get_edge_weights(network.edges) == pytest.approx(get_edge_weights(networks[0].edges), abs=1e-3)
    assert networks[1].score(renamed) == pytest.approx(networks[0].score(data), rel=1e-4)


@pytest.mark.parametrize("family", ["ordinal", "categorical"])
def test_two_levels_give_the_ising_fit(family):
    data = jaxpl.simulate(200, 12, graph="chain", family="ising").data
    pd.testing.assert_frame_equal(jaxpl.fit(data, family=family).edges, jaxpl.fit(data).edges)


def test_categorical_family_detects_non_monotone_effect(data):
    name = get_first_column(data, "c")
    rng = np.random.default_rng(0)
    genotype = np.resize([0, 1, 2], N)
    data = data.assign(**{name: genotype, get_first_column(data, "g"): (genotype == 1) + rng.normal(size=N)})
    edge = make_pair(name, get_first_column(data, "g"))
    network = jaxpl.fit(data, family={name: "categorical"})
    assert (
        edge in get_edge_weights(network.edges)
        and network.block(get_first_column(data, "g"), name).iloc[0].idxmax() == "1"
    )
    as_numbers = jaxpl.fit(data)
    assert edge not in get_edge_weights(as_numbers.edges) and f"--family {name}=ordinal" in as_numbers.summary()


def test_refit_equals_unpenalised_fit(data):
    refitted = jaxpl.fit(data, alpha=1e-3).refit()
    assert refitted.converged and len(refitted.edges) == 21
    assert oracle.compute_violations(refitted, data).max() <= 2e-4


@pytest.mark.parametrize(
    "selection_options", [{}, {"select": "cv"}, {"coupling": "symmetric"}, {"covariates": np.arange(N) % 2}]
)
def test_singleton_level_excludes_no_node(dataset, selection_options):
    data = dataset[0].copy()
    name = get_first_column(dataset[0], "c")
    data[name] = np.where(np.arange(N) == 7, "once", np.array(list("abccc"))[data[name].astype(int)])
    network = jaxpl.fit(data, **selection_options)
    assert network.converged and (network.nodes["status"] == "converged").all()
    assert np.isfinite(network.edges["weight"]).all() and network.edges["weight"].abs().max() < 1
    assert np.isfinite(network.level_offsets(name)).all()
    assert len(dataset[1] & set(get_edge_weights(network.edges))) >= 4
    assert ("rule out" in network.summary()) == ("covariates" in selection_options)


def test_covariate_removes_confounded_edges(data):
    rng = np.random.default_rng(0)
    site = np.arange(N) % 3
    noise = data.apply(lambda column: column.sample(frac=1, random_state=rng).set_axis(data.index))
    for name in data.select_dtypes("category"):
        noise[name] = noise[name].mask(rng.random(N) < 0.6, pd.Series(site))
    assert len(jaxpl.fit(noise).edges) >= 3
    assert len(jaxpl.fit(noise, covariates=site).edges) == 0


def test_covariate_determined_level_preserves_other_levels_slopes(data):
    name = get_first_column(data, "c")
    partner = get_first_column(data, "g")
    rng = np.random.default_rng(0)
    is_control = np.arange(N) < 100
    dose = rng.normal(size=N)
    treatment = np.where(is_control, "none", np.where(rng.logistic(size=N) < 1.5 * dose, "B", "C"))
    data = data.assign(**{name: treatment, partner: dose})
    network = jaxpl.fit(data, covariates=is_control, alpha=1e-4)
    treated = jaxpl.fit(data[~is_control], alpha=1e-4)  # there, it is binary
    slopes = network.block(name, partner)[partner]
    assert network.converged
    assert slopes["C"] - slopes["B"] == pytest.approx(treated.block(name, partner).iloc[0, 0], rel=0.02)
    assert network.predict(data, covariates=is_control)[f"{name}=none"][~is_control].max() < 0.01


def test_symmetric_fit_converges_with_unusable_node_in_resample(monkeypatch):
    data = jaxpl.simulate(200, 12, graph="chain", family="ising").data
    data.iloc[:, 0] = (np.arange(200) < 2) * 1.0
    monkeypatch.setattr(tuning, "CPU", tuning.CPU._replace(all_pairs=0))
    context = FitContext.from_data(data, Options(coupling="symmetric"))
    problem, _ = context.build_problem([np.arange(1, 200)])
    assert not problem.batch.usable[0] and solve_problem(problem, 1e-3).kkt.max() <= 1e-4


def test_predictions_scores_and_saving(data, tmp_path):
    network = jaxpl.fit(data, alpha=0.03)
    name = get_first_column(data, "c")
    predicted = network.predict(data)
    probabilities = predicted.filter(like=f"{name}=").to_numpy()
    np.testing.assert_allclose(probabilities.mean(axis=0), data[name].value_counts(True).sort_index(), atol=2e-4)
    assert predicted[get_first_column(data, "o")].mean() == pytest.approx(
        data[get_first_column(data, "o")].astype(int).mean(), abs=1e-3
    )
    expected = np.log(probabilities[np.arange(N), data[name].astype(int)]).sum()
    assert network.score(data, per_node=True)[name] == pytest.approx(expected)
    indicators = pd.get_dummies(data[name]).to_numpy(float)
    explained = 1 - np.sum((indicators - probabilities) ** 2) / np.sum((indicators - indicators.mean(axis=0)) ** 2)
    assert network.diagnostics().nodes.set_index("name")["predictability"][name] == pytest.approx(explained)
    network.save(tmp_path / "net")
    loaded = jaxpl.load(tmp_path / "net")
    pd.testing.assert_frame_equal(loaded.predict(data.iloc[:3]), predicted.iloc[:3])
    pd.testing.assert_frame_equal(loaded.nodes, network.nodes)
    with pytest.raises(jaxpl.InputError, match=f"{name}.*'other'"):
        loaded.predict(data.assign(**{name: "other"}))


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ([f"s{i % 31}" for i in range(N)], {}, "'new' has 31 distinct labels.*probably an id"),
        (np.resize(["low", "mid", "high"], N), {"family": {"new": "ordinal"}}, "'new'.*no order"),
        (np.arange(N) % 40, {"family": {"new": "ordinal"}}, "'new' has 40 distinct values"),
        (np.resize([1, 2, 3, 4, 99], N), {"family": {"new": "ordinal"}}, "'new' has the value 99"),
        (np.arange(N) % 3, {"coupling": "concord"}, "for continuous features"),
    ],
)
def test_invalid_level_column_raises_input_error(data, column, options, message):
    with pytest.raises(jaxpl.InputError, match=message):
        jaxpl.fit(data.assign(new=column), **options)
