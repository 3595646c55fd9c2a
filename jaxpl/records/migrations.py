"""The upgrade of results that were saved in earlier formats. No other module knows those formats."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Bool
from scipy import sparse

from jaxpl.families.nodes import Nodes
from jaxpl.records.archive import Fields, read_archive
from jaxpl.records.messages import Topic
from jaxpl.records.run import FORMAT_VERSION, RunDict

# The values that formats 1 and 2 imply where they omit a key.
RUN_DEFAULTS = {
    "constants": {},
    "streamed": False,
    "forbidden_pairs": 0,
    "inestimable_pairs": [],
    "regulators": None,
    "reweighted_samples": 0,
    "unconverged_fits": 0,
    "refitted": False,
    "data_name": None,
}
OPTION_DEFAULTS = {"factors": 0, "layer": None, "mask_var": None}
NETWORK_DEFAULTS: Fields = {"factors": None, "weights": {}}
BOOTSTRAP_DEFAULTS = {"draws": None, "subsamples": None}
METHOD_NOTE_PREFIX = "Edges were proposed by the lasso"


def read_migrated(run: RunDict, archive_path: Path) -> tuple[RunDict, Fields]:
    """Return the run and the archive of a saved result of any format, in the current format."""
    version = run["format_version"]
    content = read_archive(archive_path, partial(_migrate_record, version))
    if version == FORMAT_VERSION:
        return run, content
    return _migrate_run(run), _migrate_content(run["kind"], content)


def _migrate_run(run: RunDict) -> RunDict:
    topics = [Topic.METHOD if note.startswith(METHOD_NOTE_PREFIX) else Topic.DATA for note in run["notes"]]
    selection = {"retested": False} | run["selection"] if run["kind"] == "stability" else run["selection"]
    options = OPTION_DEFAULTS | run["options"]
    return RUN_DEFAULTS | run | {"options": options, "selection": selection, "note_topics": topics}


def _migrate_content(kind: str, content: Fields) -> Fields:
    match kind:
        case "network":
            return NETWORK_DEFAULTS | content
        case "bootstrap":
            network = {
                "network": NETWORK_DEFAULTS | content["network"],
                "network_run": _migrate_run(content["network_run"]),
            }
            return BOOTSTRAP_DEFAULTS | content | network
        case "stability" if "indirect" not in content["frequencies"]:
            return content | {"frequencies": content["frequencies"].assign(indirect=False)}
        case "comparison":
            groups = {
                label: group | {"run": _migrate_run(group["run"])} for label, group in content["networks"].items()
            }
            return content | {"networks": groups}
    return content


def _migrate_record(version: int, key: str, fields: Fields) -> Fields:
    match version, key:
        case 1, "Features":
            return _migrate_features_of_format_1(fields)
        case 1, "Conditionals":
            return _migrate_conditionals_of_format_1(fields)
    return fields


def _build_nodes(is_binary: Bool[np.ndarray, " nodes"]) -> Nodes:
    """Return the nodes of format 1, which had only continuous and binary ones."""
    return Nodes(np.where(is_binary, "ising", "gaussian").astype(object), 2 * is_binary)


def _migrate_features_of_format_1(fields: Fields) -> Fields:
    is_binary = fields.pop("binary")
    states = np.column_stack([fields.pop("lower"), fields.pop("upper")])
    layers = []
    for layer_index, layer in enumerate(fields["layers"]):
        is_member = is_binary & (fields["layer"] == layer_index)
        levels = dict(zip(fields["names"][is_member], states[is_member].tolist(), strict=True))
        layers.append(replace(layer, levels=levels, lacks_orders=True))
    nodes = _build_nodes(is_binary)
    return fields | {"family": nodes.family, "levels": nodes.levels, "layers": layers}


def _migrate_conditionals_of_format_1(fields: Fields) -> Fields:
    is_binary = fields.pop("binary")
    unit = np.where(is_binary, 0.5, np.sqrt(fields["variance"]))
    weights = sparse.diags_array(np.where(is_binary, unit, 1 / unit)) @ fields["slopes"] @ sparse.diags_array(unit)
    return fields | {
        "nodes": _build_nodes(is_binary),
        "level_offsets": np.zeros((len(is_binary), 2)),
        "weights": sparse.csr_array(weights),
    }
