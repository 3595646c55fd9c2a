"""Orthonormal bases: of the covariate terms, and of the columns of each categorical node."""

import numpy as np

from jaxpl.families.nodes import Nodes

RANK_TOLERANCE = 1e-9  # a row is linearly dependent if the earlier rows leave this fraction of its mean square


def build_basis_map(terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the map from `terms` to an orthonormal basis that starts with the constant. Collinear terms drop out."""
    if len(terms) < 2:
        return np.eye(len(terms))
    means = terms[1:] @ weights
    centred = (terms[1:] - means[:, None]) * np.sqrt(weights)
    norms = np.linalg.norm(centred, axis=1)
    norms = np.where(norms > 1e-12 * np.abs(means), norms, np.inf)
    left, singular, _ = np.linalg.svd(centred / norms[:, None], full_matrices=False)
    rotation = (left[:, singular > 1e-7] / singular[singular > 1e-7]).T / norms
    return np.block([[np.eye(1, len(terms))], [-(rotation @ means)[:, None], rotation]])


def whiten_blocks(z: np.ndarray, nodes: Nodes, weights: np.ndarray, covariate_loadings: np.ndarray) -> np.ndarray:
    """Whiten each block's rows of `z` in place, and return the maps (columns, outputs) from its columns to its scores.

    The first row remains the rarest level's, which has the heaviest tail. Redundant rows of `z` come last, as zeros.
    A contrast of levels that the covariates determine has no row of `z`, but keeps a score, so that the covariates
    can exclude levels.
    """
    whitening = np.eye(1, nodes.outputs).repeat(nodes.columns, axis=0)
    for node_group in nodes.node_groups:
        if (width := node_group.columns.shape[1]) > 1:
            residuals = z[node_group.columns]
            loadings = covariate_loadings[node_group.columns]
            gram = residuals * weights @ residuals.mT
            maps = _minimise_norm(build_orthonormalising_maps(gram), gram)
            z[node_group.columns] = _move_zero_rows_last(maps) @ residuals
            total_gram = gram + loadings @ loadings.mT
            spanning = np.concatenate([maps, np.broadcast_to(np.eye(width), maps.shape)], axis=1)
            completion = build_orthonormalising_maps(spanning @ total_gram @ spanning.mT)[:, width:] @ spanning
            all_maps = np.concatenate([maps, _minimise_norm(completion, total_gram)], axis=1)
            whitening[node_group.columns, :width] = _move_zero_rows_last(all_maps)[:, :width]
    return whitening


def _minimise_norm(maps: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Return the equivalent maps of least norm. Their slopes sum to 0, so no level is a reference."""
    return maps @ gram @ np.linalg.pinv(gram, RANK_TOLERANCE, hermitian=True)


def _move_zero_rows_last(maps: np.ndarray) -> np.ndarray:
    return np.take_along_axis(maps, np.argsort(~maps.any(axis=2), kind="stable")[..., None], axis=1)


def build_orthonormalising_maps(gram: np.ndarray) -> np.ndarray:
    """Return the lower triangular Gram-Schmidt maps of `gram` (sets, k, k). A dependent row is mapped to zero."""
    maps = np.zeros(gram.shape)
    for row in range(gram.shape[1]):
        residual = np.eye(gram.shape[1])[row] - ((maps @ gram[:, row, :, None]) * maps).sum(axis=1)
        squared_norm = np.einsum("sj,sjk,sk->s", residual, gram, residual)
        is_independent = squared_norm > RANK_TOLERANCE * np.maximum(gram[:, row, row], RANK_TOLERANCE)
        maps[:, row] = residual * (is_independent / np.sqrt(np.where(is_independent, squared_norm, 1.0)))[:, None]
    return maps
