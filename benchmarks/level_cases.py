"""Ordinal and categorical nodes beside the others, with the true weights. Drawn with NumPy alone, by Gibbs sampling."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.hard_cases import Case, draw_sparse_graph

KINDS = ("g", "g", "b", "o3", "o5", "c3", "c5")  # Gaussian, binary, and ordinal or categorical with that many levels


class Model(NamedTuple):
    kinds: list[str]
    offsets: list[np.ndarray | None]  # of each node's levels
    scores: list[np.ndarray]  # (levels, columns); for a Gaussian node, [[1]]
    blocks: dict[tuple[int, int], np.ndarray]  # in both directions

    def with_block(self, j, k, block):
        return self._replace(blocks=self.blocks | {(j, k): block, (k, j): block.T})

    def perturb_offsets(self, rng, size):
        """The same network, with other shares of the levels."""
        return self._replace(
            offsets=[
                offsets if offsets is None else offsets + rng.normal(0, size, len(offsets)) for offsets in self.offsets
            ]
        )


def draw_model(rng, p=21, size=0.22, rare=0.0, kinds=KINDS):
    """Each block has the norm `size`. The last level of a node is exp(`rare`) times rarer than its first."""
    kinds = [kinds[j % len(kinds)] for j in range(p)]
    counts = [{"g": 0, "b": 2}.get(kind) if len(kind) == 1 else int(kind[1:]) for kind in kinds]
    offsets = [rng.normal(0, 0.3, count) - rare * np.linspace(0, 1, count) ** 2 if count else None for count in counts]
    model = Model(kinds, offsets, list(map(_compute_scores, kinds, offsets)), {})
    for j, k in np.argwhere(np.triu(draw_sparse_graph(rng, p))):
        block = rng.normal(size=(model.scores[j].shape[1], model.scores[k].shape[1]))
        norm = min(size, 0.25) if kinds[j] == kinds[k] == "g" else size  # keeps the density proper
        model = model.with_block(j, k, norm * block / np.linalg.norm(block))
    return model


def _compute_scores(kind, offsets):
    """Centred at the levels' chances. A categorical's are white at equal chances, so that rare levels stay rare."""
    if offsets is None:
        return np.eye(1)
    count = len(offsets)
    probabilities = np.exp(offsets) / np.exp(offsets).sum()
    scores = np.arange(count)[:, None] / np.arange(count).std()
    if kind[0] == "c":
        scores = np.linalg.svd(np.eye(count) - 1 / count)[0][:, :-1] * np.sqrt(count)
    return scores - probabilities @ scores


def sample_gibbs(rng, model, n, shift=None, sweeps=30):
    """Each node's values (p, n), and its unit in a weight.

    `shift` (n,) is added to every linear predictor.
    """
    p = len(model.kinds)
    values = np.zeros((len(model.kinds), n))
    units = np.ones(len(model.kinds))
    columns = [np.zeros((n, node_scores.shape[1])) for node_scores in model.scores]
    links = [[(k, block) for (node, k), block in model.blocks.items() if node == j] for j in range(p)]
    for _ in range(sweeps):
        for j, (offsets, scores) in enumerate(zip(model.offsets, model.scores, strict=True)):
            eta = sum((columns[k] @ block.T for k, block in links[j]), 0 * columns[j])
            eta += 0 if shift is None else shift[:, None]
            if offsets is None:
                columns[j] = eta + rng.normal(size=(n, 1))
                values[j] = columns[j][:, 0]
                continue
            odds = np.exp(offsets + eta @ scores.T)
            probabilities = odds / odds.sum(axis=1, keepdims=True)
            values[j] = level = (probabilities.cumsum(axis=1)[:, :-1] < rng.random((n, 1))).sum(axis=1)
            columns[j] = scores[level]
            if model.kinds[j][0] == "o":
                units[j] = np.sqrt(np.mean(probabilities @ scores**2 - (probabilities @ scores) ** 2))
    return values, units


def make_table(model, values):
    return pd.DataFrame(
        {
            j: column if len(kind) == 1 else pd.Categorical(column.astype(int), ordered=kind[0] == "o")
            for j, (kind, column) in enumerate(zip(model.kinds, values, strict=True))
        }
    )


def compute_true_weights(model, values, units, covariate=None):
    """A categorical's columns are whitened in the sample, given the covariate, as the weight's definition has it."""
    terms = np.column_stack([np.ones(values.shape[1]), *([] if covariate is None else [covariate])])
    roots = [np.array([[unit]]) for unit in units]
    weights = np.zeros((len(units),) * 2)
    for j in (j for j, kind in enumerate(model.kinds) if kind[0] == "c"):
        columns = model.scores[j][values[j].astype(int)]
        roots[j] = np.linalg.qr(columns - terms @ np.linalg.lstsq(terms, columns)[0], "r") / np.sqrt(len(terms))
    for (j, k), block in model.blocks.items():
        scaled_block = roots[j] @ block @ roots[k].T
        weights[j, k] = np.linalg.norm(scaled_block) if "c" in model.kinds[j] + model.kinds[k] else scaled_block.item()
    return weights


def simulate_levels(rng, n=600, **shape):
    truth = draw_model(rng, **shape)
    values, units = sample_gibbs(rng, truth, n)
    return Case(make_table(truth, values), compute_true_weights(truth, values, units), {})


def simulate_confounded(rng, n=600):
    """A covariate moves every node."""
    truth = draw_model(rng)
    age = rng.normal(size=n)
    values, units = sample_gibbs(rng, truth, n, 0.3 * age)
    return Case(
        make_table(truth, values),
        compute_true_weights(truth, values, units, age),
        {"covariates": pd.DataFrame({"age": age})},
    )


def simulate_visits(rng, subjects=150, count=4):
    """At each visit, a subject is as at the last, or else is drawn anew."""
    truth = draw_model(rng)
    subject = np.arange(subjects).repeat(count)
    values, units = sample_gibbs(rng, truth, subjects * count)
    is_new = (np.arange(len(subject)) % count == 0) | (rng.random(len(subject)) < 0.5)
    values = values[:, np.maximum.accumulate(np.arange(len(subject)) * is_new)]
    return Case(make_table(truth, values), compute_true_weights(truth, values, units), {"groups": subject})


def simulate_two_groups(rng, sizes=(450, 150), changed=0, shift=0.7, **shape):
    """The second group has other shares, means and scales. In it, `changed` edges have the opposite parameters."""
    first = draw_model(rng, **shape)
    second = first.perturb_offsets(rng, shift)
    differs = np.zeros((len(first.kinds),) * 2)
    pairs = [(j, k) for j, k in first.blocks if j < k and first.kinds[j] + first.kinds[k] != "gg"]
    for j, k in rng.permutation(pairs)[:changed]:
        second = second.with_block(j, k, -first.blocks[j, k])
        differs[j, k] = 1
        differs[k, j] = 1
    values = [sample_gibbs(rng, group_model, n)[0] for group_model, n in zip((first, second), sizes, strict=True)]
    for j in np.flatnonzero(np.array(first.kinds) == "g"):
        values[1][j] = values[1][j] * rng.uniform(0.3, 3) + rng.normal(0, 2)
    return Case(make_table(first, np.hstack(values)), differs, {"by": np.repeat([0, 1], sizes)})
