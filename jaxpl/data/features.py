"""Metadata of the input's features and layers. The fields of these records are part of the saved format."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from jaxpl.data.array_types import FeatureIntegers, FeatureMask, Indices, Names
from jaxpl.data.covariates import Covariate
from jaxpl.data.depth import DepthModel, Depths, build_count_kernels, take_logarithm
from jaxpl.data.feature_index import OK, FeatureIndex, qualify_repeated_names
from jaxpl.data.kernels import Kernel
from jaxpl.families.nodes import Nodes

__all__ = ["OK", "Features", "Layer"]


@dataclass(frozen=True)
class Layer:
    """A layer's name, and the fitted parameters of its coding and transform."""

    name: str
    transform: str = "none"
    shift: float = 0.0  # added before a logarithm
    levels: dict[str, list[str]] = field(default_factory=dict)  # by column, the labels of the codes 0, 1, ...
    counted: FeatureMask | None = None  # under a count transform, the features that contribute to a sample's total
    depth: DepthModel | None = None
    lacks_orders: bool = False  # format version 1 did not save the levels of an ordered category

    @property
    def depth_term_count(self) -> int:
        """The number of functions of a sample's depth that every node is adjusted for."""
        return len(self.depth["centre"]) if self.depth else 0

    def flag_transformed(self, is_discrete: FeatureMask) -> FeatureMask:
        """Flag the features that a logarithm or a count transform applies to."""
        return ~is_discrete if self.counted is None else self.counted

    def build_kernels(self, depths: Depths | None, model_indices: Indices | slice | None) -> list[Kernel]:
        """Return the kernels of the transform. `model_indices` selects among the features of the depth model."""
        if self.depth and depths and model_indices is not None:
            return build_count_kernels(self.transform, self.shift, self.depth, depths, model_indices)
        return [Kernel(take_logarithm, (float(self.shift),))] if self.transform == "log" else []


@dataclass(frozen=True)
class Features:
    """One entry per input feature, in input order, including those that are not nodes."""

    names: Names
    layer: FeatureIntegers  # indices into `layers`
    family: Names
    levels: FeatureIntegers  # the level count of a discrete feature; 0 for a continuous one
    observed: FeatureIntegers  # the number of samples that have a value
    status: Names  # OK, or the reason why the feature is not a node
    layers: list[Layer]
    layered: bool  # whether the user named the layers
    covariates: list[Covariate]
    regulators: FeatureMask | None = None  # the only features that predict others; None if all do

    @cached_property
    def usable(self) -> Indices:
        """The feature index of each node."""
        return np.flatnonzero(self.status == OK)

    @cached_property
    def node_indices(self) -> FeatureIntegers:
        """The node index of each feature; -1 for one that is not a node."""
        is_node = self.status == OK
        return np.where(is_node, is_node.cumsum() - 1, -1)

    @cached_property
    def nodes(self) -> Nodes:
        return Nodes(self.family[self.usable], self.levels[self.usable])

    @property
    def discrete(self) -> FeatureMask:
        return self.levels > 0

    @cached_property
    def ranked(self) -> FeatureMask:
        return np.array([layer.transform == "rank" for layer in self.layers])[self.layer] & ~self.discrete

    @cached_property
    def layer_names(self) -> Names:
        return np.array([layer.name for layer in self.layers], dtype=object)[self.layer]

    @cached_property
    def labels(self) -> Names:
        """The names, as "layer:name" where a name occurs in several layers."""
        return qualify_repeated_names(self.names, self.layer_names)

    @cached_property
    def index(self) -> FeatureIndex:
        return FeatureIndex(self.names, self.layer_names)

    def get_level_labels(self, feature: int) -> list[str]:
        """Return the labels of the codes of `feature`; none for a feature without levels."""
        return self.layers[self.layer[feature]].levels.get(self.names[feature], [])
