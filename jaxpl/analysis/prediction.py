"""Scores and predictions of new samples under a fit's conditionals."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxpl.analysis.fits import RankReference
from jaxpl.data.features import Features
from jaxpl.data.new_samples import encode_samples
from jaxpl.errors import InputError
from jaxpl.records.run import RecordedOptions
from jaxpl.solver.conditionals import Conditionals
from jaxpl.stats.factors import Factors


class EncodedSamples(NamedTuple):
    values: Float[np.ndarray, "nodes samples"]
    terms: Float[np.ndarray, "terms samples"]
    ids: pd.Index


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fit's conditionals, with what is needed to encode new samples as its own were."""

    features: Features
    conditionals: Conditionals
    rank_reference: RankReference
    factors: Factors | None
    options: RecordedOptions

    def encode_samples(self, data: Any, covariates: Any = None) -> EncodedSamples:
        if not self.conditionals.offsets.shape[1]:
            raise InputError("a network fitted to a Covariance has no means, so it cannot score or predict samples")
        layer = self.options.anndata_layer
        values, terms, ids = encode_samples(data, covariates, self.features, self.rank_reference, layer)
        if self.factors is not None:
            terms = self.factors.append_scores(self.features.nodes, values, terms)
        return EncodedSamples(values, terms, ids)

    def compute_node_scores(self, data: Any, covariates: Any = None) -> pd.Series:
        """Return each node's conditional log density, summed over the samples."""
        features = self.features
        values, terms, _ = self.encode_samples(data, covariates)
        log_densities = self.conditionals.log_densities(values, terms)
        if len(unseen := np.argwhere(np.isneginf(log_densities) & features.nodes.discrete[:, None])):
            node, sample = unseen[0]
            feature = features.usable[node]
            level = features.get_level_labels(feature)[int(values[node, sample])]
            raise InputError(
                f"column {features.labels[feature]!r} has the level {level!r}, which no fitted sample had, so it "
                "has no score: merge it with a neighbouring level, or leave those cells empty"
            )
        return pd.Series(np.nansum(log_densities, axis=1), features.labels[features.usable])

    def predict_means(self, data: Any, covariates: Any = None) -> pd.DataFrame:
        """Return each node's conditional mean, or for a categorical node the probability of each level."""
        features = self.features
        values, terms, ids = self.encode_samples(data, covariates)
        columns_by_node = {}
        for group, predictions in self.conditionals.iterate_predictions(values, terms):
            for node, feature, prediction in zip(group.nodes, features.usable[group.nodes], predictions, strict=True):
                levels = features.get_level_labels(feature)
                columns_by_node[node] = group.family.build_prediction_columns(
                    features.labels[feature], levels, prediction
                )
        items = (item for node in sorted(columns_by_node) for item in columns_by_node[node].items())
        names, columns = zip(*items, strict=True)
        return pd.DataFrame(np.array(columns).T, data.index if isinstance(data, pd.DataFrame) else ids, pd.Index(names))
