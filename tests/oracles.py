"""The certificate, recomputed in float64 from a network's reported numbers and the raw data.

Nothing here imports jaxpl, and nothing is p x p.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

MAX_GRADIENT_CELLS = 2e7  # of gradients held at once


def compute_kkt_violations(network, data, penalty_weights=None, covariates=None, nodes=None):
    """Each node's largest violation of the optimality conditions over all its parameters.

    `data` is a complete numeric table, or a mapping of them, after any transform; rows are matched to
    `covariates` by position. `nodes` lists the positions to check (default: every usable node).
    Under the default rule, the pairs that it dropped are forbidden, and samples count by `net.sample_weights`.
    For shared parameters, a difference between theta_jk and theta_kj counts as a violation too.
    """
    table = network.nodes
    coupling = network.run["coupling"]
    usable = table["kkt"].notna().to_numpy()
    binary = (table["family"] == "ising").to_numpy()
    nodes = np.flatnonzero(usable) if nodes is None else np.asarray(nodes)
    x = _encode_values(data, binary, usable)
    n = x.shape[1]
    sqrt_weights = np.sqrt(_get_sample_weights(network, data, n))  # every row of samples below is multiplied by it
    basis = _build_basis(covariates, sqrt_weights)
    z = (x - (x @ sqrt_weights**2 / n)[:, None]) * sqrt_weights
    if basis.shape[1] > 1:
        z -= z @ basis @ basis.T
    sd = np.where(usable, np.sqrt(np.einsum("pn,pn->p", z, z) / n), 1.0)
    z /= sd[:, None]
    slopes = sparse.csr_array(network.coefficients, dtype=float)
    shared = coupling in ("symmetric", "concord")

    # r_j / s_j for a binary node, and r_j in standard deviations for a continuous one: both are r_j / sd_j.
    rows = np.arange(len(x)) if shared else nodes
    residual = _compute_residuals(x, slopes, table["intercept"].to_numpy(), binary & usable, basis, rows, sqrt_weights)
    residual *= (usable / sd)[rows, None]
    unpenalised_violation = np.abs(residual @ sqrt_weights / n)
    to_theta = np.where(binary, sd, 1 / sd)  # times slope_jk * sd_k, it gives theta_jk s_j s_k
    if coupling == "symmetric":
        free = usable & ~binary
        diagonal = np.where(free, sd**2 / table["residual_variance"].to_numpy(), 1.0)
        explained = np.mean((z - residual) ** 2, axis=1)
        unpenalised_violation = np.maximum(unpenalised_violation, free * np.abs(1 - explained - 1 / diagonal) / 2)
        to_theta = to_theta * diagonal
    elif coupling == "concord":
        # Omega_jj is not reported. This value meets its own condition, and symmetry then checks it.
        diagonal = np.where(usable, np.einsum("pn,pn->p", residual, z) / n, 1.0) ** -0.5
        residual *= diagonal[:, None]
        to_theta = to_theta * diagonal
    theta = sparse.csr_array(sparse.diags_array(to_theta) @ slopes @ sparse.diags_array(sd))
    mirror = theta.T.tocsr() if shared else theta
    get_weight_rows = _build_weight_lookup(table, penalty_weights)
    alpha = table["alpha"].to_numpy()

    violations = []
    for part in np.array_split(np.arange(len(nodes)), int(len(nodes) * len(x) // MAX_GRADIENT_CELLS) + 1):
        block = nodes[part]
        residual_rows = block if shared else part
        gradient = residual[residual_rows] @ z.T / n
        if shared:
            gradient = (gradient + z[block] @ residual.T / n) / 2
        values = theta[block].toarray()
        weights = get_weight_rows(block)
        weights[np.arange(len(block)), block] = weights[:, ~usable] = np.inf
        if network.run["selection"].get("tested"):
            weights = np.where((values == 0) | np.isinf(weights), np.inf, weights > 0)
        allowed = np.isfinite(weights)
        limit = alpha[block, None] * np.where(allowed, weights, 0.0)
        pair_violations = np.where(values == 0, np.abs(gradient) - limit, np.abs(gradient - limit * np.sign(values)))
        pair_violations = np.where(allowed, pair_violations, np.where(values == 0, 0.0, np.inf))
        pair_violations = np.maximum(pair_violations, np.abs(values - mirror[block].toarray()) / (1 + np.abs(values)))
        violations.append(np.maximum(pair_violations.max(axis=1), unpenalised_violation[residual_rows]))
    return np.concatenate(violations)


def _encode_values(data, binary, usable):
    """Return the values with features in rows, and binary ones as 0/1."""
    layers = data.values() if isinstance(data, Mapping) else [data]
    x = np.vstack([np.asarray(layer).T for layer in layers], dtype=float, casting="unsafe")
    x[~usable] = 0.0
    x[binary] = x[binary] > x[binary].min(axis=1, keepdims=True)
    assert np.isfinite(x).all(), "the certificate of a table with missing values depends on the draws"
    return x


def _get_sample_weights(network, data, n):
    """Return the sample weights, scaled to a mean of 1."""
    if network.sample_weights.empty:
        return np.ones(n)
    ids = pd.DataFrame(next(iter(data.values())) if isinstance(data, Mapping) else data).index.astype(str)
    weights = network.sample_weights.reindex(ids, fill_value=1.0).to_numpy()
    return weights / weights.mean()


def _build_basis(covariates, sqrt_weights):
    """Orthonormal columns that span the constant and the covariates."""
    columns = [np.ones((len(sqrt_weights), 1))]
    for _, column in pd.DataFrame(covariates).items():
        numeric = pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
        if numeric and (column.nunique() > 10 or (column % 1 != 0).any()):
            columns.append(((column - column.mean()) / column.std()).to_numpy(float)[:, None])
        else:
            columns.append(pd.get_dummies(column).to_numpy(float))
    left, singular, _ = np.linalg.svd(np.hstack(columns) * sqrt_weights[:, None], full_matrices=False)
    return left[:, singular > 1e-9 * singular[0]]


def _compute_residuals(x, slopes, intercept, binary, basis, rows, sqrt_weights):
    """Return observed minus conditional mean. Covariate terms are not reported, so they are optimised here."""
    eta = slopes[rows] @ x + np.nan_to_num(intercept[rows, None])
    logistic = binary[rows]
    residual = (x[rows] - eta) * sqrt_weights
    if basis.shape[1] > 1:
        residual -= residual @ basis @ basis.T
        for row in np.flatnonzero(logistic):
            eta[row] = _optimise_covariate_terms(eta[row], x[rows[row]], basis / sqrt_weights[:, None], sqrt_weights**2)
    residual[logistic] = (x[rows[logistic]] - expit(eta[logistic])) * sqrt_weights
    return residual


def _optimise_covariate_terms(eta, y, basis, weights):
    """Damped Newton steps on the covariate terms of a logistic regression."""
    for _ in range(200):
        probability = expit(eta)
        hessian = basis.T * (weights * probability * (1 - probability)) @ basis
        step = basis @ np.linalg.solve(hessian, basis.T @ (weights * (y - probability)))
        if np.abs(step).max() < 1e-9:
            return eta
        eta = eta + step / max(1.0, np.abs(step).max())
    raise AssertionError("the covariate terms have no minimum")


def _build_weight_lookup(table, given):
    """Return a function from node indices to their rows of penalty weights."""
    layer, layers = pd.factorize(table["layer"])
    classes = np.ones((len(layers), len(layers)))
    pair_weights = {}
    for part in given if isinstance(given, list) else [] if given is None else [given]:
        if isinstance(part, Mapping):
            for key, weight in part.items():
                first, second = map(layers.get_loc, key)
                classes[first, second] = classes[second, first] = weight
            continue
        ends = []
        for end in ("source", "target"):
            if f"{end}_layer" in part:
                known = pd.MultiIndex.from_frame(table[["layer", "name"]])
                ends.append(known.get_indexer(pd.MultiIndex.from_frame(part[[f"{end}_layer", end]])))
            else:
                ends.append(pd.Index(table["name"]).get_indexer(part[end]))
        for first, second, weight in zip(*ends, part["penalty_weight"], strict=True):
            pair_weights.setdefault(first, {})[second] = pair_weights.setdefault(second, {})[first] = weight

    def get_weight_rows(block):
        weights = classes[layer[block]][:, layer]
        for row, node in zip(weights, block, strict=True):
            for other, weight in pair_weights.get(node, {}).items():
                row[other] = weight
        return weights

    return get_weight_rows
