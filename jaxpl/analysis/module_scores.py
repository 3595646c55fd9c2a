"""Module scores: the first principal component of each module's members."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse

from jaxpl.data.dataset import Dataset
from jaxpl.data.features import OK
from jaxpl.design.build import read_observations
from jaxpl.design.build_streamed import build_streamed_design
from jaxpl.errors import InputError
from jaxpl.families.nodes import Nodes
from jaxpl.graph.columns import select_identity_columns
from jaxpl.graph.view import ModuleNumbers

MAX_LISTED_SIZES = 10
NO_SAMPLES = (
    "scores and membership need the samples, which a loaded result or one from a Covariance does not hold: "
    "fit the table again and call modules() on that result"
)

type NodeModules = Int[np.ndarray, " nodes"]
type Terms = Float[np.ndarray, "terms samples"]
type Scores = tuple[Float[np.ndarray, "samples modules"], Float[np.ndarray, " nodes"]]  # and each node's membership
type Component = tuple[
    Float[np.ndarray, " samples"], Float[np.ndarray, " members"]
]  # a score, and correlations with it


@dataclass(frozen=True, repr=False, eq=False)
class Modules:
    """What `modules` returns. Modules describe the estimated graph, and are not tested.

    Attributes
    ----------
    nodes : DataFrame
        A row per input feature, with its `module` (1 is the largest; 0 is none) and its `membership`, the
        correlation with its module's score. Without the samples, `membership` is NaN.
    """

    nodes: pd.DataFrame
    _scores: pd.DataFrame | None

    @classmethod
    def from_numbers(cls, nodes: pd.DataFrame, module: ModuleNumbers, dataset: Dataset | None) -> Self:
        """Return the modules of the rows of `nodes`, with scores if `dataset` has samples."""
        table = select_identity_columns(nodes).assign(module=module, membership=np.nan)
        if dataset is None or dataset.ids is None:
            return cls(table, None)
        usable = dataset.features.usable
        membership = np.full(len(nodes), np.nan)
        compute_scores = _compute_streamed_scores if dataset.is_streamed else _compute_scores
        scores, membership[usable] = compute_scores(dataset, module[usable])
        numbers = pd.RangeIndex(1, module.max() + 1, name="module")
        return cls(table.assign(membership=membership), pd.DataFrame(scores, dataset.ids, numbers, copy=False))

    @property
    def scores(self) -> pd.DataFrame:
        """Samples x modules: each module's first principal component, with unit variance."""
        if self._scores is None:
            raise InputError(f"module {NO_SAMPLES}")
        return self._scores

    def __repr__(self) -> str:
        unassigned_count, *sizes = np.bincount(self.nodes["module"])
        listed = ", ".join(f"{size:,}" for size in sizes[:MAX_LISTED_SIZES]) + (
            ", …" if sizes[MAX_LISTED_SIZES:] else ""
        )
        counts = f"Modules: {len(sizes):,}, with {listed} nodes." if sizes else "No module, for lack of an edge."
        caveat = f"\nTheir {NO_SAMPLES}." if self._scores is None else ""
        return f"{counts} Features in none: {unassigned_count:,}.{caveat}"


def _compute_scores(dataset: Dataset, module: NodeModules) -> Scores:
    values, terms = read_observations(dataset, None)
    scores = np.empty((dataset.n, module.max()))
    membership = np.full(len(module), np.nan)
    for number, members in pd.Series(module).groupby(module).indices.items():
        if number:
            component = _compute_module_component(dataset.nodes.take(members), values[members], terms)
            scores[:, number - 1], membership[members] = component
    return scores, membership


def _compute_module_component(members: Nodes, values: Float[np.ndarray, "members samples"], terms: Terms) -> Component:
    """Return one module's component. The levels of a categorical member together have the weight of one feature."""
    if not members.has_blocks:
        return _compute_first_component(values, terms)
    columns = members.expand(values)
    is_varying = np.nanstd(columns, axis=1) > 0
    row_weights = members.widths[members.owner][is_varying] ** -0.5
    score, correlation = _compute_first_component(columns[is_varying], terms, row_weights)
    membership = np.zeros(members.p)
    membership[members.owner[is_varying]] = correlation
    for member in np.flatnonzero(members.is_block):  # the correlation ratio, which has no sign
        table = pd.DataFrame({"level": values[member], "score": score}).dropna()
        membership[member] = table.groupby("level")["score"].transform("mean").std() / table["score"].std()
    return score, membership


def _compute_first_component(
    values: Float[np.ndarray, "members samples"], terms: Terms, row_weights: Float[np.ndarray, " members"] | None = None
) -> Component:
    """Return the first component of `values` after adjusting for `terms`. A missing value counts as the mean."""
    from scipy.linalg import eigh

    is_observed = ~np.isnan(values)
    centred = np.where(is_observed, values - np.nanmean(values, axis=1, keepdims=True), 0.0)
    terms = terms / np.abs(terms).max(axis=1, keepdims=True).clip(min=1e-300)
    patterns = pd.factorize(np.array([row.tobytes() for row in is_observed], object))[0]
    for rows in pd.Series(patterns).groupby(patterns).indices.values():
        samples = is_observed[rows[0]]
        cells = np.ix_(rows, samples)
        centred[cells] -= np.linalg.lstsq(terms[:, samples].T, centred[cells].T)[0].T @ terms[:, samples]
    standardised = centred / np.sqrt((centred**2).sum(axis=1) / is_observed.sum(axis=1))[:, None]
    weighted = standardised if row_weights is None else standardised * row_weights[:, None]
    has_fewer_rows = len(weighted) < weighted.shape[1]
    gram = weighted @ weighted.T if has_fewer_rows else weighted.T @ weighted
    eigenvector = eigh(gram, subset_by_index=[len(gram) - 1] * 2)[1][:, 0]
    score = np.where(is_observed.any(axis=0), eigenvector @ weighted if has_fewer_rows else eigenvector, np.nan)
    score = (score - np.nanmean(score)) / np.nanstd(score, ddof=1)
    observed_scores = np.where(is_observed, score, np.nan)
    correlation = np.nanmean(standardised * observed_scores, axis=1) / np.nanstd(observed_scores, axis=1)
    sign = _choose_sign(correlation)
    return sign * score, sign * correlation


def _choose_sign(loadings: Float[np.ndarray, " members"]) -> float:
    """Return the sign that makes the sum of the loadings positive, or on a tie the first loading."""
    return np.sign(loadings.sum().round(5) or loadings[0])


def _compute_streamed_scores(dataset: Dataset, module: NodeModules) -> Scores:
    """Return `_compute_scores` from the members' correlations, and one more pass over the samples."""
    from scipy.linalg import eigh

    scores = np.empty((dataset.n, module.max()), np.float32)
    membership = np.full(len(module), np.nan)
    is_member = module > 0
    if not is_member.any():
        return scores, membership
    design = build_streamed_design(
        dataset.exclude_nodes(np.where(is_member, OK, "in no module").astype(object)), None, False, None
    )
    coefficients = sparse.lil_array((module.max(), design.p))
    for number, members in pd.Series(module[is_member]).groupby(module[is_member]).indices.items():
        correlations = design.get_correlations(members[:, None], members)
        (variance,), vectors = eigh(correlations, subset_by_index=[len(members) - 1] * 2)
        eigenvector = vectors[:, 0] * _choose_sign(vectors[:, 0])
        membership[np.flatnonzero(is_member)[members]] = eigenvector * np.sqrt(variance)
        coefficients[number - 1, members] = eigenvector * np.sqrt((1 - 1 / dataset.n) / variance)
    projection = coefficients.tocsr()
    list(design.source.map_chunks(lambda z, samples: np.copyto(scores[samples], (projection @ z).T)))
    return scores, membership
