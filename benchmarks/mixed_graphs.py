"""Graphs of continuous, ordinal and categorical nodes, sampled independently of jaxpl's simulator."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class MixedGraph(NamedTuple):
    data: pd.DataFrame
    truth: set[frozenset]


def simulate_mixed_graph(
    rng, n, p, shares=(0.5, 0.25, 0.25), degree=2.0, strength=0.3, rare=False, levels=(3, 6), sweeps=25
):
    """`shares` of continuous, ordinal and categorical nodes. A block's parameters have the norm `strength`."""
    kinds = rng.permutation(np.repeat(list("goc"), np.diff(np.round(p * np.cumsum([0, *shares]))).astype(int)))
    offsets = [
        None if kind == "g" else _draw_offsets(rng, rng.integers(levels[0], levels[1] + 1), rare) for kind in kinds
    ]
    scores = [
        None if kind == "g" else _compute_scores(kind, len(node_array))
        for kind, node_array in zip(kinds, offsets, strict=True)
    ]
    widths = [1 if node_array is None else node_array.shape[1] for node_array in scores]
    links = [{} for _ in kinds]
    for j, k in rng.integers(p, size=(int(degree * p / 2), 2)):
        if j != k and max(len(links[j]), len(links[k])) < 0.93 / strength:  # keeps the continuous part proper
            block = rng.normal(size=(widths[j], widths[k]))
            links[j][k] = strength * block / np.linalg.norm(block)
            links[k][j] = links[j][k].T
    values = [None] * p
    columns = [np.zeros((n, width)) for width in widths]
    for j in np.tile(np.arange(p), sweeps if degree else 1):
        eta = sum((columns[k] @ block.T for k, block in links[j].items()), np.zeros((n, widths[j])))
        if scores[j] is None:
            values[j] = eta[:, 0] + rng.normal(size=n)
        else:
            values[j] = (offsets[j] + eta @ scores[j].T + rng.gumbel(size=(n, len(offsets[j])))).argmax(axis=1)
        columns[j] = values[j][:, None] if scores[j] is None else scores[j][values[j]]
    names = [f"{kind}{j}" for j, kind in enumerate(kinds)]
    data = {
        name: node_array if kind == "g" else pd.Categorical(node_array, ordered=kind == "o")
        for name, kind, node_array in zip(names, kinds, values, strict=True)
    }
    return MixedGraph(pd.DataFrame(data), {frozenset((names[j], names[k])) for j in range(p) for k in links[j]})


def _draw_offsets(rng, levels, rare):
    return rng.normal(0, 0.4, levels) - rare * np.linspace(0, 4, levels)


def _compute_scores(kind, levels):
    """(levels, columns), with unit variance if the levels are equally likely."""
    if kind == "o":
        return ((np.arange(levels) - (levels - 1) / 2) / np.arange(levels).std())[:, None]
    return np.linalg.svd(np.eye(levels) - 1 / levels)[0][:, :-1] * np.sqrt(levels)
