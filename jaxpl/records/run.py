"""The record of how a result was made. `result.run` and run.json are its dictionary form."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

from jaxpl.records.messages import Message, Topic
from jaxpl.records.selection import Selection, parse_selection, serialise_selection

FORMAT_VERSION = 3

type RunDict = dict[str, Any]  # JSON


@dataclass(frozen=True)
class EdgeClass:
    """The pairs within a layer, or between two."""

    layers: tuple[str, str]
    penalty_weight: float | None  # None if the class is forbidden


@dataclass(frozen=True)
class RecordedOptions:
    """The keyword arguments of the call as JSON, in which a table is replaced by a description of its shape."""

    values: Mapping[str, Any]

    @property
    def tol(self) -> float:
        return self.values["tol"]

    @property
    def factor_count(self) -> int:
        return self.values["factors"]

    @property
    def resample_count(self) -> int:
        return self.values["resamples"]

    @property
    def permutation_count(self) -> int:
        return self.values["permutations"]

    @property
    def edge_budget(self) -> int | Mapping[str, int] | None:
        return self.values["edges"]

    @property
    def anndata_layer(self) -> str | Mapping[str, str] | None:
        return self.values["layer"]

    @property
    def drops_incomplete_samples(self) -> bool:
        return self.values["missing"] == "drop"

    @property
    def has_groups(self) -> bool:
        return self.values["groups"] is not None

    @property
    def has_strata(self) -> bool:
        return self.values["strata"] is not None

    @property
    def has_mask_var(self) -> bool:
        return self.values["mask_var"] is not None

    @property
    def has_top_variance(self) -> bool:
        return self.values["top_variance"] is not None

    @property
    def has_pair_weights(self) -> bool:
        """Whether `penalty_weights` has a table of named pairs."""
        return isinstance(self.values["penalty_weights"], str)


# The key in `run` of each field that is stored as it is.
SCALAR_KEYS = {
    "kind": "kind",
    "sample_count": "samples",
    "feature_count": "features",
    "is_streamed": "streamed",
    "coupling": "coupling",
    "seed": "seed",
    "device": "device",
    "forbidden_pair_count": "forbidden_pairs",
    "regulator_count": "regulators",
    "reweighted_sample_count": "reweighted_samples",
    "converged": "converged",
    "unconverged_fit_count": "unconverged_fits",
    "is_refitted": "refitted",
    "data_name": "data_name",
}


@dataclass(frozen=True, kw_only=True)
class RunMetadata:
    kind: str  # network, stability, bootstrap, edge_tests or comparison
    sample_count: int
    feature_count: int
    is_streamed: bool
    coupling: str
    options: RecordedOptions
    seed: int
    versions: Mapping[str, str]  # by package
    constants: Mapping[str, float]  # the fields of `StatisticalConstants`; empty if an earlier format lacks them
    device: str
    devices: tuple[str, ...]
    forbidden_pair_count: int  # of named pairs
    inestimable_pairs: tuple[tuple[str, str], ...]
    regulator_count: int | None
    reweighted_sample_count: int
    edge_classes: tuple[EdgeClass, ...]
    selection: Selection
    messages: tuple[Message, ...]
    converged: bool
    unconverged_fit_count: int = 0  # on resamples
    is_refitted: bool = False
    data_name: str | None = None  # of the input files of a command

    @property
    def has_forbidden_pairs(self) -> bool:
        return self.forbidden_pair_count > 0 or any(entry.penalty_weight is None for entry in self.edge_classes)

    def get_selection[Record: Selection](self, record_type: type[Record]) -> Record:
        """Return `selection`, which the caller knows from `kind` to be a `record_type`."""
        assert isinstance(self.selection, record_type)
        return self.selection

    def get_message_texts(self, *topics: Topic) -> list[str]:
        """Return the texts of the messages of `topics`, in the order of `topics`."""
        return [message.text for topic in topics for message in self.messages if message.topic is topic]

    def add_outcome(self, messages: Iterable[Message], unconverged_fit_count: int = 0) -> Self:
        """Return a copy with the new `messages` and the unconverged fits of further work."""
        return replace(
            self,
            messages=(*self.messages, *(message for message in messages if message not in self.messages)),
            converged=self.converged and not unconverged_fit_count,
            unconverged_fit_count=self.unconverged_fit_count + unconverged_fit_count,
        )

    def to_dict(self) -> RunDict:
        """Return the documented dictionary. It shares no mutable object with this record."""
        return {
            "format_version": FORMAT_VERSION,
            **{key: getattr(self, field) for field, key in SCALAR_KEYS.items()},
            "options": deepcopy(dict(self.options.values)),
            "versions": dict(self.versions),
            "constants": dict(self.constants),
            "devices": list(self.devices),
            "inestimable_pairs": [list(pair) for pair in self.inestimable_pairs],
            "edge_classes": [
                {"layers": list(entry.layers), "weight": entry.penalty_weight} for entry in self.edge_classes
            ],
            "selection": serialise_selection(self.selection),
            "notes": [message.text for message in self.messages],
            "note_topics": [message.topic.value for message in self.messages],
        }

    @classmethod
    def from_dict(cls, run: RunDict) -> Self:
        """Return the record of a dictionary in the current format."""
        return cls(
            **{field: run[key] for field, key in SCALAR_KEYS.items()},
            options=RecordedOptions(deepcopy(run["options"])),
            versions=dict(run["versions"]),
            constants=dict(run["constants"]),
            devices=tuple(run["devices"]),
            inestimable_pairs=tuple(map(tuple, run["inestimable_pairs"])),
            edge_classes=tuple(EdgeClass(tuple(entry["layers"]), entry["weight"]) for entry in run["edge_classes"]),
            selection=parse_selection(run["selection"]),
            messages=tuple(
                Message(Topic(topic), text) for topic, text in zip(run["note_topics"], run["notes"], strict=True)
            ),
        )
