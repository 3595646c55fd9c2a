"""Sentences on the model, its penalty and its weights. `nodes` has only the features that are nodes."""

from math import inf

import pandas as pd

from jaxpl.families import FAMILIES, Family
from jaxpl.model.edges import DIRECTED
from jaxpl.options import SHARED_COUPLINGS
from jaxpl.records.run import RunMetadata
from jaxpl.records.selection import PenaltySelection, StabilitySelection
from jaxpl.records.sentences import DIRECTED_WEIGHTS, describe_assumption

_NODEWISE = "Each node was regressed on the others with an L1 penalty{citations}, and an edge was kept if "
COUPLING_TEMPLATES = {
    "or": _NODEWISE + "either of its two regressions selected it.",
    "and": _NODEWISE + "both of its regressions selected it.",
    "symmetric": "The L1-penalised pseudolikelihood was maximised jointly, with one parameter per pair.",
    "concord": "The L1-penalised CONCORD objective (Khare et al., 2015) was minimised, with one parameter per pair.",
    DIRECTED: "Each node was regressed on the regulators alone, with an L1 penalty{citations}.",
}


def list_families(nodes: pd.DataFrame) -> list[Family]:
    names = set(nodes["family"].unique())
    return [family for name, family in FAMILIES.items() if name in names]


def get_model_name(nodes: pd.DataFrame) -> str:
    first, *others = list_families(nodes)
    return "a mixed graphical model" if others else first.wording.model


def describe_node_models(nodes: pd.DataFrame) -> list[str]:
    families = list_families(nodes)
    counts = nodes["family"].value_counts()
    *leading, last = (f"{counts[family.name]:,} {family.adjective}" for family in families)
    mixture = [f"The nodes were {', '.join(leading)} and {last}."] if leading else []
    return mixture + [family.wording.method for family in families if family.wording.method]


def describe_fitting(metadata: RunMetadata, nodes: pd.DataFrame) -> list[str]:
    """Return sentences on the coupling, the choice of the penalty, and any penalty weights."""
    citations = "; ".join(family.wording.cited for family in list_families(nodes) if family.wording.cited)
    coupling = COUPLING_TEMPLATES[metadata.coupling].format(citations=citations and f" ({citations})")
    sentences = [coupling, describe_penalty(metadata, nodes)]
    weighted_classes = [
        f"{inf if entry.penalty_weight is None else entry.penalty_weight:.3g} for {'–'.join(entry.layers)}"
        for entry in metadata.edge_classes
        if entry.penalty_weight != 1
    ]
    if weighted_classes:
        sentences.append(f"The penalty was multiplied by {', '.join(weighted_classes)} edges.")
    if metadata.options.has_pair_weights:
        sentences.append("Some named pairs had penalty weights of their own.")
    return sentences


def describe_penalty(metadata: RunMetadata, nodes: pd.DataFrame) -> str:
    """Return how the penalty was chosen, and its value."""
    if isinstance(stability := metadata.selection, StabilitySelection):
        return (
            f"Edges were chosen by stability selection on {stability.pairs} complementary pairs of half-samples "
            f"(Shah and Samworth, 2013; alpha = {stability.alpha:.3g}). At most {stability.bound:.3g} false edges are "
            f"expected, if they are {describe_assumption(stability.assumption)}."
        )
    low = f"{nodes['alpha'].min():.3g}"
    high = f"{nodes['alpha'].max():.3g}"
    alpha = f"alpha = {low}" if low == high else f"alpha from {low} to {high}"
    is_nodewise = metadata.coupling not in SHARED_COUPLINGS
    subject = "Each node's penalty" if is_nodewise else "The penalty"
    match metadata.get_selection(PenaltySelection):
        case PenaltySelection(tested=True, false_edges=false_edge_count):
            return (
                "A lenient lasso proposed each node's neighbours, and pairs with correlated residuals were added. They "
                "were refitted without a penalty, and the weakest was dropped until every t statistic passed a "
                "threshold. That threshold allows for skewed features and for dependent samples. If all features were "
                f"independent, about {false_edge_count:,.1f} pairs would pass it; that is no bound on the false edges, "
                f"which hidden factors can add to. The edges that were left got a penalty that keeps them ({alpha})."
            )
        case PenaltySelection(rule="noise"):
            return f"{subject} was set by the correlations that independent features reach by chance ({alpha})."
        case PenaltySelection(rule="ebic", gamma=gamma):
            is_conventional = is_nodewise and all(family.conventions.rule == "ebic" for family in list_families(nodes))
            source = ", as by van Borkulo et al., 2014" if is_conventional else ""
            criterion = f"the extended BIC (Chen and Chen, 2008) with gamma = {gamma:g}{source}"
            return f"{subject} was chosen by {criterion} ({alpha})."
        case PenaltySelection(rule="cv"):
            return f"The penalty was chosen by cross-validation of the held-out log pseudolikelihood ({alpha})."
        case PenaltySelection(rule="stars"):
            return (
                "The penalty was chosen by StARS (Liu et al., 2010), from the edges' instability across subsamples "
                f"({alpha})."
            )
        case PenaltySelection(rule="edges"):
            return f"The penalty was searched to give a requested number of edges ({alpha})."
    return f"The penalty was fixed in advance ({alpha})."


def describe_weight_scale(nodes: pd.DataFrame) -> str:
    """Return what the weight of an undirected edge measures."""
    first, *others = families = list_families(nodes)
    if not others:
        return f"Edge weights are {first.wording.weights}."
    units = "; ".join(f"{family.adjective}: {family.wording.unit}" for family in families)
    return (
        f"Edge weights are interaction parameters times a unit for each end ({units}). "
        f"Between {first.adjective} nodes they are {first.wording.weights}."
    )


def describe_weights(metadata: RunMetadata, nodes: pd.DataFrame) -> str:
    """Return what a weight measures, and whether it is shrunk."""
    if metadata.kind in ("edge_tests", "comparison"):
        shrinkage = "They are not shrunk."
    elif metadata.kind == "stability":
        shrinkage = "They are means over the half-samples that selected the edge, and are shrunk by the penalty."
    elif metadata.is_refitted:
        shrinkage = "They were refitted without the penalty on the selected edges."
    else:
        shrinkage = (
            "They are shrunk towards zero by the penalty." if nodes["alpha"].any() else "They are not penalised."
        )
    if metadata.coupling != DIRECTED or metadata.kind == "comparison":
        return f"{describe_weight_scale(nodes)} {shrinkage}"
    has_blocks = any(family.columns(3) is not None for family in list_families(nodes))
    blocks = " With a categorical end a weight is their norm, and has no sign." if has_blocks else ""
    return f"{DIRECTED_WEIGHTS} {shrinkage}{blocks}"
