"""Realistic data with a known network. It is drawn with NumPy alone, independently of jaxpl's simulator."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Case(NamedTuple):
    data: pd.DataFrame
    weights: np.ndarray  # (p, p): the true edge weights
    options: dict

    def get_true_weights(self, edges):
        """Return the true weight of each row of an edge table."""
        return self.weights[edges["source"].to_numpy(int), edges["target"].to_numpy(int)]

    def count_edges(self, edges):
        """Return the numbers of true positives, false positives and true edges."""
        true = np.count_nonzero(self.get_true_weights(edges))
        return np.array([true, len(edges) - true, np.count_nonzero(self.weights) // 2])


def scale_spectrum(links, largest):
    """Return symmetric weights whose largest eigenvalue is `largest`."""
    links = np.triu(links, 1) + np.triu(links, 1).T
    return links * largest / np.linalg.eigvalsh(links)[-1]


def draw_sparse_graph(rng, p, size=0.3):
    """About 1.2 p edges of either sign, at most three to a node."""
    weights = np.zeros((p, p))
    for fraction in (1, 1, 0.4):
        first, second = rng.permutation(p)[: int(fraction * p) // 2 * 2].reshape(2, -1)
        weights[first, second] = weights[second, first] = size * rng.choice([-1, 1], len(first))
    return weights


def draw_gaussian(rng, weights, n):
    covariance = np.linalg.inv(np.eye(len(weights)) - weights)
    return rng.standard_normal((n, len(weights))) @ np.linalg.cholesky(covariance).T


def make_case(values, weights, **options):
    return Case(pd.DataFrame(values), weights, options)


def compute_partial_correlations(covariance):
    precision = np.linalg.inv(covariance)
    weights = -precision / np.sqrt(np.outer(*[np.diagonal(precision)] * 2))
    return np.where(np.abs(weights) > 1e-9, weights, 0.0) * (1 - np.eye(len(weights)))


def simulate_plain(rng, n=200, p=100):
    weights = draw_sparse_graph(rng, p)
    return make_case(draw_gaussian(rng, weights, n), weights)


def simulate_questionnaire(rng, n=600, p=24):
    """A quarter of the pairs linked, all positively, and close to a single factor."""
    weights = scale_spectrum((rng.random((p, p)) < 0.25) * rng.uniform(0.6, 1, (p, p)), 0.97)
    return make_case(draw_gaussian(rng, weights, n), weights)


def simulate_mediators(rng, n=500, effect=0.6):
    """Five times a cause, three mediators and an outcome. Given the outcome, the mediators are linked too."""
    effects = np.zeros((5, 5))
    effects[1:4, 0] = effects[4, 1:4] = effect
    mixing = np.kron(np.eye(5), np.linalg.inv(np.eye(5) - effects))
    return make_case(rng.standard_normal((n, 25)) @ mixing.T, compute_partial_correlations(mixing @ mixing.T))


def simulate_driven(rng, n=500, p=400, drivers=1, second=0.0):
    """Each other feature follows one of a few drivers, and a share of them a `second` one too."""
    effects = np.zeros((p, p))
    targets = np.arange(drivers, p)
    for driven_nodes in (targets, targets[rng.random(len(targets)) < second]):
        effects[driven_nodes, rng.integers(drivers, size=len(driven_nodes))] = rng.uniform(0.5, 0.9, len(driven_nodes))
    mixing = np.eye(p) + effects
    return make_case(rng.standard_normal((n, p)) @ mixing.T, compute_partial_correlations(mixing @ mixing.T))


def simulate_pathways(rng, n=5000, p=50, causes=3):
    """Each feature follows a few earlier ones. Given their effect, its causes are linked too."""
    effects = np.tril(rng.random((p, p)) < 2 * causes / p, -1) * rng.uniform(0.5, 1, (p, p))
    mixing = np.linalg.inv(np.eye(p) - effects * rng.choice([-1, 1], (p, p)))
    return make_case(rng.standard_normal((n, p)) @ mixing.T, compute_partial_correlations(mixing @ mixing.T))


def simulate_operons(rng, n=250, p=1000, hidden=0.005, count=5):
    """Chains of five that correlate at 0.97. Factors add the share `hidden` to the variance, and no true edge."""
    covariance = np.kron(np.eye(p // 5), 0.97 ** np.abs(np.subtract.outer(range(5), range(5))))
    factors = rng.standard_normal((n, count)) @ rng.normal(0, np.sqrt(hidden / count), (count, p))
    values = rng.standard_normal((n, p)) @ np.linalg.cholesky(covariance).T
    return make_case(values + factors, compute_partial_correlations(covariance))


def simulate_heavy_tails(rng, base=simulate_plain):
    """Multivariate t with 5 degrees of freedom."""
    data, weights, _ = base(rng)
    return make_case(data / np.sqrt(rng.chisquare(5, (len(data), 1)) / 5), weights)


def simulate_one_sample_times_8(rng):
    data, weights, _ = simulate_plain(rng)
    data.iloc[7] *= 8
    return make_case(data, weights)


def simulate_one_sample_999(rng):
    data, weights, _ = simulate_plain(rng)
    data.iloc[7] = 999.0
    return make_case(data, weights)


def simulate_repeated_measures(rng, subjects=40, visits=5, p=100):
    """Half of the variance lies between subjects."""
    weights = draw_sparse_graph(rng, p)
    subject = np.arange(subjects).repeat(visits)
    return make_case(
        draw_gaussian(rng, weights, subjects)[subject] + draw_gaussian(rng, weights, len(subject)),
        weights,
        groups=subject,
    )


def simulate_diaries(rng, subjects=20, days=20, p=100):
    """Each day correlates at 0.7 with the day before."""
    weights = draw_sparse_graph(rng, p)
    values = draw_gaussian(rng, weights, subjects * days).reshape(subjects, days, p)
    for day in range(1, days):
        values[:, day] = 0.7 * values[:, day - 1] + np.sqrt(0.51) * values[:, day]
    return make_case(values.reshape(-1, p), weights, groups=np.arange(subjects).repeat(days))


def simulate_strong_chain(rng, n=5000, p=25, missing_fraction=0.0):
    """Neighbours correlate at 0.9."""
    weights = compute_partial_correlations(0.9 ** np.abs(np.subtract.outer(range(p), range(p))))
    return make_case(np.where(rng.random((n, p)) < missing_fraction, np.nan, draw_gaussian(rng, weights, n)), weights)


def simulate_beside_log_normal(rng):
    """80 linked features and 40 unlinked, very skewed ones."""
    weights = draw_sparse_graph(rng, 80)
    values = np.hstack([draw_gaussian(rng, weights, 200), rng.lognormal(0, 1.5, (200, 40))])
    return make_case(values, np.pad(weights, (0, 40)))


def simulate_mixed(rng, n=1000, p=40, binary=20, log_odds=0.0, size=0.22, positive=False):
    """The first features are binary, and are rare at low `log_odds`. The others have a residual variance of 1."""
    weights = draw_sparse_graph(rng, p, size)
    is_binary = np.arange(p) < binary
    weights = np.abs(weights) if positive else weights
    unit = np.where(is_binary, 0.5, 1.0)
    theta = weights / np.outer(unit, unit)
    values = np.zeros((p, n))
    centre = is_binary[:, None] / (1 + np.exp(-log_odds))
    for _ in range(60):
        for node in range(p):
            partners = np.flatnonzero(theta[node])
            eta = theta[node, partners] @ (values[partners] - centre[partners])
            values[node] = rng.logistic(eta + log_odds) > 0 if is_binary[node] else rng.normal(eta)
    return make_case(values.T, weights)


def simulate_rare_items(rng):
    """60 items, each present in about 2% of 3,000 samples."""
    return simulate_mixed(rng, 3000, 60, 60, -4.0, 0.4, positive=True)


def simulate_binary_diaries(rng, subjects=60, days=10, p=30, stay=0.8):
    """Each day, a subject's items are as the day before, or else are drawn anew."""
    drawn = simulate_mixed(rng, subjects * days, p, p, -0.5, 0.35)
    subject = np.arange(subjects).repeat(days)
    is_new = (np.arange(len(subject)) % days == 0) | (rng.random(len(subject)) > stay)
    values = drawn.data.to_numpy()[np.maximum.accumulate(np.arange(len(subject)) * is_new)]
    return make_case(values, drawn.weights, groups=subject)


def simulate_driven_items(rng, n=500, p=200, drivers=2):
    """Each other item agrees with one of a few binary drivers in 65 to 80% of the samples."""
    driver = rng.integers(drivers, size=p)
    agreement = rng.uniform(0.65, 0.8, p)
    values = rng.random((n, drivers)) < 0.5
    weights = np.zeros((p, p))
    items = np.arange(drivers, p)
    weights[items, driver[items]] = np.arctanh(2 * agreement[items] - 1)
    copies = values[:, driver] == (rng.random((n, p)) < agreement)
    return make_case(np.hstack([values, copies[:, items]]).astype(float), weights + weights.T)


def simulate_missing_values(rng, base=simulate_plain, fraction=0.15):
    drawn = base(rng)
    return drawn._replace(data=drawn.data.mask(rng.random(drawn.data.shape) < fraction))


def simulate_clear_pairs(rng, weight=0.6):
    """100 disjoint pairs of neighbouring features."""
    weights = np.kron(np.eye(100), [[0, weight], [weight, 0]])
    return make_case(draw_gaussian(rng, weights, 200), weights)


def split_layers(data, count):
    return {
        f"layer{i}": data.iloc[:, columns] for i, columns in enumerate(np.array_split(np.arange(data.shape[1]), count))
    }


def simulate_chains(rng, groups=2, p=150, n=500):
    """The second group lacks every tenth edge. The case's weights are those that differ."""
    whole = np.diag(np.full(p - 1, 0.35), 1)
    cut = whole * (np.arange(p) % 10 != 5)[:, None]
    values = [
        draw_gaussian(rng, upper_weights + upper_weights.T, n)
        for upper_weights in (whole, cut, *[whole] * (groups - 2))
    ]
    return make_case(np.vstack(values), (whole - cut) + (whole - cut).T, by=np.arange(groups).repeat(n))


def simulate_equal_networks(rng, p=12):
    """450 samples, and 150 with other means and scales."""
    values = draw_gaussian(rng, draw_sparse_graph(rng, p), 600)
    values[450:] = values[450:] * rng.uniform(0.3, 3, p) + rng.normal(0, 2, p)
    return make_case(values, np.zeros((p, p)), by=np.arange(600) >= 450)


def simulate_equal_paired_networks(rng, p=12):
    """200 subjects, measured again with other means and scales."""
    weights = draw_sparse_graph(rng, p)
    subject = np.tile(np.arange(200), 2)
    values = draw_gaussian(rng, weights, 200)[subject] + draw_gaussian(rng, weights, 400)
    values[200:] = values[200:] * rng.uniform(0.3, 3, p) + rng.normal(0, 2, p)
    return make_case(values, np.zeros((p, p)), by=np.arange(400) >= 200, groups=subject)


def simulate_equal_couplings(rng, p=10):
    """Binary items, drawn exactly. They are common in 450 samples, and much rarer in 150."""
    states = (np.arange(2**p)[:, None] >> np.arange(p)) & 1
    energy = np.einsum("sj,jk,sk->s", states, 2 * np.abs(draw_sparse_graph(rng, p)), states)
    potentials = [np.exp(energy + threshold * states.sum(axis=1)) for threshold in (-1.4, -2.4)]
    drawn = [
        rng.choice(2**p, n, p=potential / potential.sum()) for n, potential in zip((450, 150), potentials, strict=True)
    ]
    return make_case(states[np.concatenate(drawn)], np.zeros((p, p)), by=np.arange(600) >= 450)
