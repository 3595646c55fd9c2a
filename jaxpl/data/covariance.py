"""A covariance or correlation matrix as input, for when the samples are not at hand."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxpl.errors import InputError, format_names
from jaxpl.options import require_integer

ROUNDING_TOLERANCE = 1e-6  # the error of float32 arithmetic on the correlation scale


@dataclass(frozen=True, eq=False)
class Covariance:
    """A covariance or correlation matrix, taken as given, and the number of samples behind it.

    Parameters:
        matrix: a square array or DataFrame. A DataFrame's columns name the features.
        n: the number of samples, at least 3.
    """

    matrix: Any
    n: int

    def __post_init__(self) -> None:
        require_integer("Covariance's n", self.n, minimum=3)

    def build_pseudo_samples(self, names: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Return columns (p, m) whose mean outer product is `matrix`. Raise InputError if it is no covariance."""
        if matrix.shape[0] != matrix.shape[1]:
            raise InputError(f"a Covariance must be square, but has {matrix.shape[1]} rows and {len(names)} columns")
        if isinstance(self.matrix, pd.DataFrame):
            rows = self.matrix.index.astype(str)
            if set(rows) == set(names) and list(rows) != list(names):
                raise InputError("the Covariance lists its rows and columns in different orders: sort them alike")
        if len(missing_cells := np.argwhere(np.isnan(matrix))):
            raise InputError(
                f"the Covariance has no value for {format_names(names[missing_cells[0]])}: fill both triangles"
            )
        variance = np.diagonal(matrix)
        if (variance < 0).any():
            raise InputError(_describe_indefinite(matrix))
        deviation = np.sqrt(variance)
        divisor = np.where(deviation > 0, deviation, 1.0)
        correlation = matrix / np.outer(divisor, divisor)
        if len(asymmetric_cells := np.argwhere(np.abs(correlation - correlation.T) > ROUNDING_TOLERANCE)):
            row, column = asymmetric_cells[0]
            raise InputError(
                f"the Covariance is not symmetric: {format_names(names[[row, column]])} have both "
                f"{matrix[row, column]:g} and {matrix[column, row]:g}"
            )
        root = square_root(correlation)
        if root is None:
            raise InputError(
                f"{_describe_indefinite(matrix)}. Pairwise deletion and rounding cause this; pass the samples instead"
            )
        return root * deviation[:, None]


def square_root(correlation: np.ndarray, strict: bool = True) -> np.ndarray | None:
    """Return columns (p, m) whose mean outer product is `correlation`; None if `strict` and there are none."""
    try:
        root = np.linalg.cholesky(correlation)
    except np.linalg.LinAlgError:
        eigenvalues, vectors = np.linalg.eigh(correlation)
        tolerance = ROUNDING_TOLERANCE * np.sqrt(len(correlation))
        if strict and eigenvalues[0] < -tolerance:
            return None
        is_kept = eigenvalues > max(-eigenvalues[0], 1e-12)
        root = vectors[:, is_kept] * np.sqrt(eigenvalues[is_kept])
    return root * np.sqrt(root.shape[1])


def _describe_indefinite(matrix: np.ndarray) -> str:
    eigenvalue = np.linalg.eigvalsh(matrix)[0]
    return f"the Covariance is not positive semi-definite: its smallest eigenvalue is {eigenvalue:.3g}"
