"""The metadata of a run, from its context and its outcome."""

import platform
from collections.abc import Iterable, Mapping
from dataclasses import asdict

import jax
import jaxlib.version
import numpy as np

import jaxpl
from jaxpl.data.dataset import Dataset
from jaxpl.errors import format_names
from jaxpl.fitting.context import FitContext
from jaxpl.penalties.pair_weights import PairWeights
from jaxpl.records.messages import Message, Topic, create_messages
from jaxpl.records.run import EdgeClass, RecordedOptions, RunMetadata
from jaxpl.records.selection import Selection
from jaxpl.stats.constants import CONSTANTS

MAX_LISTED_STATES = 6


def build_metadata(
    context: FitContext,
    kind: str,
    arguments: Mapping[str, object],
    selection: Selection,
    messages: Iterable[Message] = (),
    *,
    penalty: PairWeights | None = None,
    converged: bool = True,
    unconverged_fit_count: int = 0,
) -> RunMetadata:
    """Return the metadata of a result of `kind`. `messages` follow those about the data.

    `arguments` are the entry point's own, as JSON. `penalty` replaces the context's if the rule changed it.
    `converged` is about the fits on all samples, and `unconverged_fit_count` about those on resamples.
    """
    dataset = context.dataset
    data_notes = [*dataset.notes, *_describe_upper_states(dataset), *context.collect_notes()]
    return RunMetadata(
        kind=kind,
        sample_count=dataset.n,
        feature_count=len(dataset.features.names),
        is_streamed=dataset.is_streamed,
        coupling=context.coupling,
        options=RecordedOptions({**context.options.to_record(), **arguments}),
        seed=int(context.options.seed),
        versions={
            "jaxpl": jaxpl.__version__,
            "jax": jax.__version__,
            "jaxlib": jaxlib.version.__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
        constants=asdict(CONSTANTS),
        device=context.device_context.devices[0].device_kind,
        devices=tuple(context.device_context.names),
        forbidden_pair_count=int(np.isinf(context.penalty.weight[context.penalty.unique_pair_mask]).sum()),
        inestimable_pairs=tuple(map(tuple, dataset.names[dataset.inestimable_pairs].tolist())),
        regulator_count=None if dataset.regulators is None else int(dataset.regulators.sum()),
        reweighted_sample_count=len(context.sample_weights),
        edge_classes=_list_edge_classes(dataset, context.penalty if penalty is None else penalty),
        selection=selection,
        messages=(*create_messages(Topic.DATA, data_notes), *messages),
        converged=converged and not unconverged_fit_count,
        unconverged_fit_count=unconverged_fit_count,
    )


def _list_edge_classes(dataset: Dataset, penalty: PairWeights) -> tuple[EdgeClass, ...]:
    names = [layer.name for layer in dataset.features.layers]
    return tuple(
        EdgeClass((names[first], names[second]), float(weight) if np.isfinite(weight) else None)
        for (first, second), weight in np.ndenumerate(penalty.classes)
        if first <= second
    )


def _describe_upper_states(dataset: Dataset) -> list[str]:
    """Return a note on which state of each binary feature is coded 1, since that decides the signs of its edges."""
    features = dataset.features
    is_binary = dataset.nodes.levels == 2
    names = dataset.names[is_binary]
    upper = np.array([features.get_level_labels(feature)[-1] for feature in features.usable[is_binary]], object)
    states = list(dict.fromkeys(upper))
    if len(states) == 1:
        return [f"The upper state of all {len(names):,} binary features is {states[0]!r}."]
    listed = [f"{state!r} for {format_names(names[upper == state], 3)}" for state in states[:MAX_LISTED_STATES]]
    return [f"Upper states (all are in `nodes`): {'; '.join(listed)}."] if states else []
