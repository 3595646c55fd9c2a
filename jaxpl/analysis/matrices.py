"""A fit's sparse matrices, with a row and a column per input feature."""

from scipy import sparse

from jaxpl.data.features import Features
from jaxpl.errors import InputError
from jaxpl.graph.columns import EdgeWeights
from jaxpl.model.edges import Edges
from jaxpl.records.tables import PairEnds, scatter_to_features
from jaxpl.solver.conditionals import Conditionals


class NoPrecisionError(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr(network, "precision")` returns False."""


def build_coefficients(features: Features, conditionals: Conditionals) -> sparse.csr_array:
    slopes = conditionals.nodes.reduce_to_nodes(conditionals.slopes).tocoo()
    if (is_block := ~conditionals.nodes.is_signed(slopes.row, slopes.col)).any():
        slopes.data[is_block] = conditionals.weights[slopes.row[is_block], slopes.col[is_block]]
    return _build_matrix(features, slopes.data, slopes.row, slopes.col)


def build_adjacency(features: Features, edges: Edges) -> sparse.csr_array:
    directed = _build_matrix(features, edges.weight, edges.source, edges.target)
    return directed if features.regulators is not None else sparse.csr_array(directed + directed.T)


def build_precision(features: Features, conditionals: Conditionals, adjacency: sparse.csr_array) -> sparse.csr_array:
    if features.nodes.discrete.any():
        raise NoPrecisionError("only a network of continuous nodes has a precision matrix: use `adjacency`")
    if features.regulators is not None:
        raise NoPrecisionError("regressions on regulators give no precision matrix: use `adjacency` or `coefficients`")
    scaling = sparse.diags_array(scatter_to_features(features, conditionals.variance**-0.5, 0.0))
    return sparse.csr_array(scaling @ (sparse.eye_array(scaling.shape[0]) - adjacency) @ scaling)


def _build_matrix(features: Features, values: EdgeWeights, rows: PairEnds, columns: PairEnds) -> sparse.csr_array:
    return sparse.csr_array(
        (values, (features.usable[rows], features.usable[columns])), shape=(len(features.names),) * 2
    )
