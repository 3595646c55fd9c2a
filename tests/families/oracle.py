"""model.md's objective and certificate for any mix of families, from the raw table. Nothing here imports jaxpl."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax


class Feature(NamedTuple):
    levels: list | None
    indicators: np.ndarray  # (n, levels)
    table: np.ndarray  # (levels, columns)
    x: np.ndarray  # (n, columns) in the data's units
    to_z: np.ndarray  # (columns, d)

    @property
    def z(self):
        return (self.x - self.x.mean(axis=0)) @ self.to_z


def encode_features(data):
    features = {}
    for name, column in data.items():
        levels = None
        indicators = None
        table = None
        x = None
        if column.dtype == float:
            x = column.to_numpy()[:, None]
        else:
            is_scalar = column.nunique() == 2 or (column.dtype == "category" and column.cat.ordered)
            levels = sorted(column.unique(), key=None if is_scalar else str)
            indicators = np.column_stack([column == level for level in levels]) * 1.0
            table = np.arange(len(levels))[:, None] * 1.0 if is_scalar else np.eye(len(levels))
            x = indicators @ table
        variances, vectors = np.linalg.eigh(np.atleast_2d(np.cov(x.T, ddof=0)))
        is_positive = variances > 1e-10
        features[name] = Feature(
            levels, indicators, table, x, vectors[:, is_positive] / np.sqrt(variances[is_positive])
        )
    return features


def compute_standardised_blocks(network, data):
    """Return B per ordered pair, each node's residual on that scale, and its unpenalised parameters' violation."""
    features = encode_features(data)
    nodes = network.nodes.set_index("name")
    blocks = {}
    residuals = {}
    unpenalised_violations = {}
    for name, node in features.items():
        slopes = {other: network.block(name, other).to_numpy() for other in features if other != name}
        eta = sum(features[other].x @ slope.T for other, slope in slopes.items())
        if node.levels is None:
            residual = node.x - eta - nodes["intercept"][name]
            from_slopes = node.to_z.T.copy()
            unpenalised_violations[name] = abs(residual.mean() * node.to_z.item())
            if network.run["coupling"] == "symmetric":
                from_slopes *= node.x.var() / nodes["residual_variance"][name]
        else:
            indicator_residuals = node.indicators - softmax(
                network.level_offsets(name).to_numpy() + eta @ node.table.T, axis=1
            )
            residual = indicator_residuals @ node.table
            from_slopes = np.linalg.pinv(node.to_z)
            unpenalised_violations[name] = np.abs(indicator_residuals.mean(axis=0)).max()
        residuals[name] = residual @ node.to_z
        for other, slope in slopes.items():
            blocks[name, other] = from_slopes @ slope @ np.linalg.pinv(features[other].to_z).T
    return blocks, residuals, unpenalised_violations


def compute_violations(network, data):
    features = encode_features(data)
    (blocks, residuals, violations) = compute_standardised_blocks(network, data)
    alpha = network.nodes.set_index("name")["alpha"]
    tested = network.run["selection"].get("tested")
    for (name, other), block in blocks.items():
        gradient = residuals[name].T @ features[other].z / len(data)
        if network.run["coupling"] == "symmetric":
            gradient = (gradient + features[name].z.T @ residuals[other] / len(data)) / 2
            violations[name] = max(violations[name], np.abs(block - blocks[other, name].T).max())
        threshold = alpha[name] * np.sqrt(block.size)
        norm = np.linalg.norm(block)
        if norm or not tested:  # the default rule forbids the pairs that it dropped
            violation = (
                np.linalg.norm(gradient - threshold * block / norm) if norm else np.linalg.norm(gradient) - threshold
            )
            violations[name] = max(violations[name], violation / np.sqrt(block.size))
    return pd.Series(violations)
