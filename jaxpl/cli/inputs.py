"""Converts a command's flags and files to the arguments of the Python functions."""

import argparse
import os
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import pandas as pd

from jaxpl.cli.data_files import read_data_files
from jaxpl.cli.feature_files import read_alpha, read_penalty_weights, read_regulators
from jaxpl.cli.flag_values import parse_families, parse_keyed_values, parse_value, split_items, split_layer_argument
from jaxpl.data.alignment import SINGLE_LAYER
from jaxpl.data.covariance import Covariance
from jaxpl.data.matrix import Matrix
from jaxpl.data.stacking import STACKING_ADVICE
from jaxpl.errors import InputError, format_names
from jaxpl.io.read_options import match_names
from jaxpl.options import Options, SelectionOptions

_KEYED_OPTION_TYPES = {"transform": str, "covariate_kinds": str, "top_variance": int, "edges": int}


def read_input(arguments: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """Return the data and the keyword options of an analysis, and print a description of the data."""
    options = _parse_options(arguments)
    families = parse_families(arguments.family)
    if arguments.command == "compare" and not arguments.by:
        advice = f". {STACKING_ADVICE}" if len(arguments.files) > 1 else ""
        raise InputError(f"--by is required: name the column or file that holds each sample's group{advice}")
    layers, per_sample_tables, notes = read_data_files(arguments, families)
    first_file = arguments.files[0]
    # One file is also a named layer if it is given as NAME=FILE, or is a MuData.
    is_layered = not os.path.exists(os.path.expanduser(first_file)) or list(layers) != [
        split_layer_argument(first_file)[0]
    ]
    feature_names = [str(name) for layer in layers.values() for name in layer.columns]
    options |= per_sample_tables
    options["family"] = _resolve_families(families, layers, feature_names, is_layered)
    options["regulators"] = read_regulators(split_items(arguments.regulators), feature_names, arguments.encoding)
    options = {name: value for name, value in options.items() if value is not None}
    data = layers if is_layered else next(iter(layers.values()))
    if (sample_count := getattr(arguments, "covariance", None)) is not None:
        matrix = data.to_frame() if isinstance(data, Matrix) else data
        if not isinstance(matrix, pd.DataFrame):
            raise InputError("--covariance takes one file, without a layer name")
        examples = format_names(matrix.columns, 3)
        print(f"Read the covariance of {matrix.shape[1]:,} features ({examples}) in {sample_count:,} samples.")
        return Covariance(matrix, sample_count), options
    print(f"Read {'; '.join(_describe_layer(name, layer) for name, layer in layers.items())}.", *notes, sep="\n")
    return data, options


def _parse_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return every option's flag value, converted where that does not depend on the data."""
    option_fields = (*fields(Options), *fields(SelectionOptions))
    options = {option.name: getattr(arguments, option.name, None) for option in option_fields}
    for name, convert in _KEYED_OPTION_TYPES.items():
        options[name] = parse_keyed_values(name, split_items(options[name]), convert)
    options["alphas"] = [parse_value("alphas", item, float) for item in split_items(options["alphas"])] or None
    options["alpha"] = options["alpha"] and read_alpha(options["alpha"], arguments.encoding)
    options["penalty_weights"] = read_penalty_weights(split_items(options["penalty_weights"]), arguments.encoding)
    return options


def _resolve_families(
    families: dict[str, str], layer_names: Iterable[str], feature_names: list[str], is_layered: bool
) -> str | dict[str, str] | None:
    """Return the `family` option, with patterns expanded and the default (the key "") set for each layer."""
    if not any(families):
        return families.get("")
    layer_keys = {name: name if is_layered else SINGLE_LAYER for name in layer_names}
    resolved = dict.fromkeys(layer_keys.values(), families[""]) if "" in families else {}
    for key in sorted(filter(None, families), key=feature_names.__contains__):  # a name overrides a pattern
        is_layer = key in layer_keys and key not in feature_names
        names = [layer_keys[key]] if is_layer else sorted(match_names([key], feature_names))
        resolved |= dict.fromkeys(names or [key], families[key])
    return resolved


def _describe_layer(name: str, layer: pd.DataFrame | Matrix) -> str:
    samples, features = (
        f"{len(labels):,} {noun} ({', '.join(map(str, labels[:3]))}{', ...' * (len(labels) > 3)})"
        for noun, labels in (("samples", layer.index), ("features", layer.columns))
    )
    return f"{name}: {samples} and {features}"
