"""Results that the tests of the graph, the report and the results share. Each is immutable, and fitted once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Self

import numpy as np
import pandas as pd
import pytest
from numpy.typing import ArrayLike

import jaxpl
from jaxpl.data.features import OK, Features, Layer
from jaxpl.graph.columns import get_node_mask
from jaxpl.records.archive import Fields
from jaxpl.records.run import RunMetadata
from jaxpl.results.result import TabularResult

SPECIAL_NAMES = ["</script><script>window.broken=1</script>", "<img src=x>", "$a_b^$", '_β & "γ"', "=1+1", "<!--"]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TableResult(TabularResult):
    """A result with given tables."""

    edges: pd.DataFrame
    nodes: pd.DataFrame
    edge_sets: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    def get_edge_sets(self) -> Mapping[str, pd.DataFrame]:
        return self.edge_sets

    def summary(self) -> str:
        return f"{len(self.edges)} edges"

    def to_archive(self) -> Fields:
        return self.build_tables()

    @classmethod
    def from_archive(cls, features: Features, metadata: RunMetadata, content: Fields) -> Self:
        return cls(features=features, metadata=metadata, **content)


def make_table_result(edges: pd.DataFrame, nodes: pd.DataFrame) -> TableResult:
    """Return a result with these tables, and the metadata of `fit_chain`."""
    layer, layer_names = pd.factorize(nodes["layer"])
    features = Features(
        names=nodes["name"].to_numpy(object),
        layer=layer,
        family=np.full(len(nodes), "gaussian", object),
        levels=np.zeros(len(nodes), int),
        observed=np.ones(len(nodes), int),
        status=np.where(get_node_mask(nodes), OK, nodes["status"]),
        layers=[Layer(name) for name in layer_names],
        layered=len(layer_names) > 1,
        covariates=[],
    )
    return TableResult(features=features, metadata=fit_chain().metadata, edges=edges, nodes=nodes)


def make_numbered_result(
    node_count: int, source: ArrayLike, target: ArrayLike, weight: ArrayLike, layer: str | list[str] = "data"
) -> TableResult:
    """Return a result whose nodes are n0, n1 and so on."""
    names = np.array([f"n{index}" for index in range(node_count)], object)
    nodes = pd.DataFrame({"name": names, "layer": layer, "family": "gaussian", "status": "converged"})
    edges = pd.DataFrame({"source": names[np.asarray(source)], "target": names[np.asarray(target)], "weight": weight})
    return make_table_result(edges, nodes.assign(alpha=0.3, observed=400))


def simulate_chain() -> pd.DataFrame:
    """Return twelve features in a chain, the first six with names that need escaping, and a constant feature."""
    data = jaxpl.simulate(400, 12, graph="chain").data
    assert isinstance(data, pd.DataFrame)
    return data.rename(columns=dict(zip(data.columns, SPECIAL_NAMES, strict=False))).assign(flat=1.0)


@cache
def fit_chain() -> jaxpl.Network:
    return jaxpl.fit(simulate_chain(), alpha=0.3)


@pytest.fixture
def chain() -> pd.DataFrame:
    return simulate_chain()


@pytest.fixture
def network() -> jaxpl.Network:
    return fit_chain()


@pytest.fixture
@cache
def stability() -> jaxpl.Stability:
    return jaxpl.stability_selection(simulate_chain(), pairs=10)


@pytest.fixture
@cache
def bootstrap() -> jaxpl.Bootstrap:
    return jaxpl.bootstrap(simulate_chain(), alpha=0.3, resamples=10)


@pytest.fixture
@cache
def edge_tests() -> jaxpl.EdgeTests:
    return jaxpl.edge_tests(simulate_chain())


@pytest.fixture
@cache
def comparison() -> jaxpl.Comparison:
    return jaxpl.compare(simulate_chain(), ["<b>", "c"] * 200, fdr=0.99, permutations=19, alpha=0.3)


@pytest.fixture
def layered() -> TableResult:
    """The path rna:A - B - protein:A - C, beside an isolated node D and a constant feature E."""
    nodes = pd.DataFrame(
        {
            "name": ["A", "B", "A", "C", "D", "E"],
            "layer": ["rna", "rna", "protein", "protein", "protein", "protein"],
            "family": "gaussian",
            "degree": [1, 2, 2, 1, 0, 0],
            "status": ["converged"] * 4 + ["not converged", "constant"],
            "alpha": 0.3,
            "observed": 400,
        }
    )
    edges = pd.DataFrame(
        {
            "source": ["A", "B", "A"],
            "target": ["B", "A", "C"],
            "weight": [0.5, -0.25, 0.125],
            "log_odds": [float("nan"), float("nan"), 0.5],
            "source_layer": ["rna", "rna", "protein"],
            "target_layer": ["rna", "protein", "protein"],
        }
    )
    return make_table_result(edges, nodes)
