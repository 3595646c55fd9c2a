"""Sentences that the summaries and the report share."""

from math import isnan

from jaxpl.records.run import RunMetadata

DIRECTED_WEIGHTS = (
    "Edge weights are the targets' standardised slopes (for a discrete target, log odds per standard deviation)."
)
ASSUMED_DIRECTION = "The direction from regulator to target was assumed, and is not shown by the data."


def format_cs_coefficient(centrality: str, coefficient: float) -> str:
    return f"{centrality.replace('_', ' ')} {'undefined' if isnan(coefficient) else f'{coefficient:.2f}'}"


def describe_conditioning(metadata: RunMetadata) -> str:
    """Return the variables on which an edge is conditional, as a phrase that starts with "given"."""
    if metadata.has_forbidden_pairs:
        return "given only the nodes that each end may link to, since forbidden pairs are not adjusted for each other"
    if metadata.regulator_count:
        return "given the other regulators, but not other targets"
    return "given all other nodes"


def describe_restrictions(metadata: RunMetadata) -> str:
    """Return a caveat if edges are not adjusted for all other nodes, or else an empty string."""
    conditioning = describe_conditioning(metadata)
    if metadata.regulator_count:
        weights = f" {DIRECTED_WEIGHTS}" if metadata.kind in ("network", "bootstrap") else ""
        return (
            f"Each edge leads from one of {metadata.regulator_count:,} regulators, and is an association "
            f"{conditioning}. {ASSUMED_DIRECTION}{weights}"
        )
    if not metadata.has_forbidden_pairs:
        return ""
    return (
        f"Edges are associations {conditioning}. That can add many indirect edges. To look at one class of "
        "pairs, adjusted for every feature, use edge_tests(pairs=...) (jaxpl test --pairs)."
    )


def describe_convergence(metadata: RunMetadata) -> str:
    quantifier = "Every" if metadata.converged else "Not every"
    return f"{quantifier} fit met its optimality conditions to a tolerance of {metadata.options.tol:g}."


def describe_assumption(assumption: str) -> str:
    """Return the condition under which the bound of stability selection holds."""
    shape = "" if assumption == "none" else f" and have {assumption} selection frequencies"
    return f"selected no more often than by chance{shape}"
