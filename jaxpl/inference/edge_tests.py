"""`edge_tests`: for every pair an unshrunk weight with its interval, a p-value and a q-value."""

from dataclasses import replace

import numpy as np

from jaxpl.analysis.provenance import build_metadata
from jaxpl.errors import format_names
from jaxpl.fitting.context import FitContext
from jaxpl.inference.discovery import require_memory_for_listing
from jaxpl.inference.hypotheses import Hypotheses, Pairs
from jaxpl.inference.pair_tests import PairTester
from jaxpl.model.edges import encode_pair_keys
from jaxpl.records import tables
from jaxpl.records.messages import Topic, create_messages
from jaxpl.results.edge_tests import EdgeTests
from jaxpl.selection.budget import count_by_class


def run_edge_tests(context: FitContext, fdr: float, pairs: Pairs | None) -> EdgeTests:
    """Test `pairs`, or all allowed pairs, and return those with a q-value of at most `fdr`."""
    features = context.dataset.features
    hypotheses = Hypotheses.from_pairs(pairs, features, context.penalty)
    require_memory_for_listing(hypotheses, fdr)
    tester = PairTester.from_context(context, hypotheses)
    source, target, p_value, q_value = tester.find_discoveries(fdr)
    (weight, lower, upper), z_score = tester.estimate_intervals(source, target)

    notes = _collect_notes(tester, context.dataset.names, int(np.isnan(weight).sum()))
    messages = [*create_messages(Topic.RESULT, notes), tester.calibration.message]
    selection = tester.calibration.build_selection("tests", fdr, hypotheses.size)
    selection = replace(selection, hidden_factors=tester.confounding.factor_count)
    metadata = build_metadata(context, "edge_tests", {"fdr": fdr}, selection, messages, converged=tester.fit.converged)
    columns = {"weight": weight, "lower": lower, "upper": upper, "p_value": p_value, "q_value": q_value}
    counts = count_by_class(encode_pair_keys(source, target, context.design.p), hypotheses.layer, len(features.layers))
    classes = tables.build_class_table(features, counts, metadata.edge_classes, hypotheses.class_sizes)
    return EdgeTests(
        features=features,
        metadata=replace(metadata, coupling="or"),
        edges=tables.build_pair_table(features, source, target, columns, np.lexsort((-np.abs(z_score), p_value))),
        nodes=tables.build_node_table(features, {"degree": tables.count_degrees(features, source, target)}),
        edge_classes=classes.query("pairs > 0").reset_index(drop=True),
        dataset=context.dataset,
    )


def _collect_notes(tester: PairTester, names: np.ndarray, untestable_count: int) -> list[str]:
    notes = [*tester.hypotheses.notes, *tester.confounding.notes]
    if tester.fit.is_hub.any():
        notes.append(
            f"{format_names(names[tester.fit.is_hub])} predict many others. Given all of those, each of a hub's edges "
            "is weak: the tests find few, and overstate their weights. `fit` finds more of them."
        )
    if untestable_count:
        notes.append(f"{untestable_count:,} pairs share too few samples for a test, and have a p-value of 1.")
    return notes
