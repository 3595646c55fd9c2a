"""Simulate a dataset: a graph, samples from it, then batch effects, missing values and layers."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd
from scipy import sparse

from jaxpl.errors import InputError
from jaxpl.families import FAMILIES, Gaussian, Ising
from jaxpl.families.discrete import MAX_LEVELS
from jaxpl.families.nodes import Nodes
from jaxpl.graph.columns import SIGNED
from jaxpl.options import require_choice, require_integer
from jaxpl.simulation.draws import JointDistribution, draw_batch_shifts, draw_gaussian_samples, find_log_odds_scale
from jaxpl.simulation.graphs import GRAPHS, draw_weights
from jaxpl.simulation.truth import Simulation

MIXED = "mixed"
BATCHES = np.array(["A", "B", "C"])
MAX_STRENGTH = 0.97  # leaves room for the error in the estimated spectral radius


def simulate(
    n: int,
    p: int,
    *,
    graph: str = "random",
    family: str | Sequence[str] | Mapping[str, str] = "gaussian",
    levels: int = 4,
    degree: float = 2.0,
    strength: float = 0.9,
    layers: int = 1,
    batch_effect: float = 0.0,
    missing: float = 0.0,
    seed: int = 0,
) -> Simulation:
    """Draw n samples of p features from a known sparse network.

    Parameters
    ----------
    n, p : int
        The numbers of samples and of features.
    graph : {"chain", "random", "hub", "scale-free", "cluster", "empty"}
    family : str, list or mapping
        "gaussian", "ising" (0/1), "ordinal", "categorical" or "mixed", where the last layer is binary (without layers,
        the last half of the features). By layer, a list that sets `layers`, or a mapping such as `{"layer2":
        "ordinal"}`.
    levels : int
        The number of levels of ordinal and categorical features.
    degree : float
        The mean number of neighbours in random, scale-free and cluster graphs.
    strength : float
        Scales all weights, up to 0.97. No weight exceeds half of it.
    layers : int
        The number of tables that the features are split into.
    batch_effect : float
        The fraction of each feature's variance that three batches explain.
    missing : float
        The fraction of cells that are missing, completely at random.
    seed : int
        The same seed gives the same result.

    Returns
    -------
    Simulation
        The data, the batch covariate and the true edges.

    Examples
    --------
    >>> simulate(100, 40, graph="chain")
    Simulation(100 samples, 40 features, 39 edges)
    """
    require_choice("graph", graph, GRAPHS)
    require_integer("the number of samples", n, 3)
    require_integer("the number of features", p, 2)
    require_integer("layers", layers, 1)
    require_integer("seed", seed, 0)
    require_integer("levels", levels, 3)
    if levels > MAX_LEVELS:
        raise InputError(f"levels must be at most {MAX_LEVELS}, not {levels}")
    layer_families = _resolve_layer_families(family, layers)
    if (layers := len(layer_families)) > p:
        raise InputError(f"{p} features cannot fill {layers} layers: ask for fewer layers")
    if not (isinstance(degree, Real) and 0 < degree < math.inf):
        raise InputError(f"degree must be a positive number, not {degree!r}: for no edges, use graph 'empty'")
    if not (isinstance(strength, Real) and 0 < strength <= MAX_STRENGTH):
        raise InputError(f"strength must be above 0 and at most {MAX_STRENGTH}, not {strength!r}")
    for name, fraction in (("batch_effect", batch_effect), ("missing", missing)):
        if not (isinstance(fraction, Real) and 0 <= fraction < 1):
            raise InputError(f"{name} is a fraction, at least 0 and below 1, not {fraction!r}")

    # Separate streams, so that adding missing values or batches leaves the other draws unchanged.
    graph_rng, sample_rng, batch_rng, missing_rng = np.random.default_rng(seed).spawn(4)
    layer = np.arange(p) * layers // p
    node_families = np.array(layer_families, object)[layer]
    if family == MIXED:
        node_families[layer == layers - 1 if layers > 1 else np.arange(p) >= p / 2] = Ising.name
    nodes = Nodes(
        node_families, np.select([node_families == Gaussian.name, node_families == Ising.name], [0, 2], levels)
    )

    endpoints = GRAPHS[graph](p, min(degree, p - 1), graph_rng)
    if layers > 1 or family == MIXED:
        endpoints = graph_rng.permutation(p)[endpoints]  # or chains, stars and clusters would stay inside a layer
    weights = draw_weights(endpoints, p, strength, graph_rng)

    batch = batch_rng.permutation(n) % BATCHES.size
    batch_fractions = np.bincount(batch) / n
    shifts = draw_batch_shifts(p, batch_fractions, batch_rng)
    if not nodes.discrete.any():
        values = draw_gaussian_samples(weights, n, strength, sample_rng)
    else:
        fields = nodes.discrete[:, None] * shifts
        fields = np.vstack([fields, draw_batch_shifts(nodes.columns - p, batch_fractions, batch_rng)])
        fields *= find_log_odds_scale(shifts[nodes.discrete], batch_fractions, batch_effect)
        joint = JointDistribution.from_weights(weights, nodes, fields, graph_rng)
        values = joint.draw_samples(batch, strength, sample_rng)
        weights = joint.compute_edge_weights(values, batch) if nodes.levels.max() > 2 else weights
    if batch_effect:
        shift_scale = ~nodes.discrete * values.std(axis=1) * math.sqrt(batch_effect / (1 - batch_effect))
        values += (shift_scale[:, None] * shifts).astype(np.float32)[:, batch]
    if missing:
        values[missing_rng.random(values.shape, np.float32) < missing] = np.nan

    ids = _generate_names("s", n).rename("id")
    names = _generate_names("x", p)
    layer_names = _generate_names("layer", layers)
    layer_starts = np.searchsorted(layer, np.arange(layers + 1))
    tables = {
        name: _build_layer_table(values[start:stop], ids, names[start:stop], nodes.take(np.arange(start, stop)))
        for name, start, stop in zip(layer_names, layer_starts[:-1], layer_starts[1:], strict=True)
    }
    return Simulation(
        data=tables if layers > 1 else tables[layer_names[0]],
        covariates=pd.DataFrame({"batch": BATCHES[batch]}, index=ids) if batch_effect else None,
        edges=_build_edge_table(weights, nodes, names, layer_names[layer] if layers > 1 else None),
    )


def _resolve_layer_families(family: object, layers: int) -> list[str]:
    if isinstance(family, Mapping):
        for name in family:
            require_choice("layer", name, list(_generate_names("layer", layers)))
        family = [family.get(name, Gaussian.name) for name in _generate_names("layer", layers)]
    if isinstance(family, str) or not isinstance(family, Sequence):
        require_choice("family", family, [*FAMILIES, MIXED])
        return [Gaussian.name if family == MIXED else str(family)] * layers
    if not family or layers not in (1, len(family)):
        raise InputError(f"family lists {len(family)} families for {layers} layers: give one for each")
    for name in family:
        require_choice("family of a layer", name, FAMILIES)
    return list(family)


def _build_layer_table(values: np.ndarray, ids: pd.Index, names: pd.Index, nodes: Nodes) -> pd.DataFrame:
    """Return one layer. Nodes with more than two levels become pandas categoricals, which determine their family."""
    if (levels := nodes.levels[0]) <= 2:
        return pd.DataFrame(values.T, index=ids, columns=names, copy=False)
    dtype = (
        pd.CategoricalDtype(_generate_names("c", levels))
        if nodes.has_blocks
        else pd.CategoricalDtype(range(levels), True)
    )
    columns = (pd.Categorical.from_codes(codes, dtype=dtype) for codes in np.nan_to_num(values, nan=-1).astype(int))
    return pd.DataFrame(dict(zip(names, columns, strict=True)), index=ids)


def _build_edge_table(
    weights: sparse.csr_array, nodes: Nodes, names: pd.Index, layers: pd.Index | None
) -> pd.DataFrame:
    upper = sparse.triu(weights, format="coo")
    order = np.argsort(-np.abs(upper.data), kind="stable")
    source = upper.row[order]
    target = upper.col[order]
    columns = {"source": names[source], "target": names[target], "weight": upper.data[order]}
    if nodes.has_blocks:
        columns[SIGNED] = nodes.is_signed(source, target)
    if layers is not None:
        columns |= {"source_layer": layers[source], "target_layer": layers[target]}
    return pd.DataFrame(columns)


def _generate_names(prefix: str, count: int) -> pd.Index:
    return pd.Index([f"{prefix}{index + 1}" for index in range(count)])
