"""Checks of a fitted network against its data, and of its conditionals against each other."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from jaxpl.data.features import Features
from jaxpl.errors import format_names
from jaxpl.graph.columns import SIGNED
from jaxpl.model.edges import argsort_by_magnitude
from jaxpl.records.tables import build_pair_table
from jaxpl.solver.conditionals import Conditionals

MAX_SKEW = 1.0
MAX_EXCESS_KURTOSIS = 3.0
MAX_CALIBRATION_ERROR = 0.1
MAX_DENSE_EIGENPROBLEM = 300  # nodes


@dataclass(frozen=True)
class Diagnostics:
    """What `Network.diagnostics` returns; print it for the findings. All figures are in-sample, and none is a test.

    Attributes
    ----------
    nodes : DataFrame
        `predictability` (the fraction of variance explained; for a discrete node, of squared error); the residuals'
        `skew`, `excess_kurtosis` and `outliers` (beyond 4 standard deviations); and for a discrete node
        `calibration_error`, the mean difference between predicted and observed frequencies.
    outlying_samples : DataFrame
        The samples whose mean squared residual is far above the others'.
    disagreements : DataFrame or None
        For nodewise fits, every pair that either end selected, the largest `gap` first.
    smallest_eigenvalue : float or None
        Of the precision matrix scaled to a unit diagonal; None with discrete nodes or regulators.
    sensitivity : DataFrame or None
        On request, whether each edge is kept under another alpha and under the rank transform.
    """

    nodes: pd.DataFrame
    outlying_samples: pd.DataFrame
    disagreements: pd.DataFrame | None
    smallest_eigenvalue: float | None
    sensitivity: pd.DataFrame | None = None

    @property
    def positive_definite(self) -> bool | None:
        """Whether the precision matrix is positive definite; None if there is none."""
        return None if self.smallest_eigenvalue is None else self.smallest_eigenvalue > 0

    def findings(self) -> list[str]:
        """Describe the diagnostics.

        Returns
        -------
        list of str
            One or two sentences per finding.
        """
        sentences = self._describe_residuals()
        if (pairs := self.disagreements) is not None and len(pairs):
            sentences.append(
                f"Of {len(pairs):,} pairs that some node selected, {pairs['one_end_only'].sum():,} were selected from "
                f"one end only, {pairs['opposite_signs'].sum():,} got opposite signs, and {pairs['clipped'].sum():,} "
                f"were clipped to [-1, 1]. The largest gap between two ends is {pairs['gap'].max():.2f}."
            )
        if self.smallest_eigenvalue is not None:
            verb = "is" if self.positive_definite else "is not"
            consequence = "" if self.positive_definite else " No Gaussian has these conditionals; nothing was repaired."
            sentences.append(
                f"The implied precision matrix {verb} positive definite (smallest eigenvalue "
                f"{self.smallest_eigenvalue:.3g} at a unit diagonal).{consequence}"
            )
        if self.sensitivity is not None and len(self.sensitivity):
            fractions = self.sensitivity.drop(columns=SIGNED, errors="ignore").select_dtypes(bool).mean()
            listed = ", ".join(f"{value:.0%} with {str(name).replace('_', ' ')}" for name, value in fractions.items())
            sentences.append(f"Edges that survive: {listed}.")
        return sentences

    def _describe_residuals(self) -> list[str]:
        nodes = self.nodes
        median = nodes["predictability"].median()
        sentences = [f"The other nodes explain a median {median:.0%} of a node's variance, in sample."]
        rank_advice = "The rank transform makes a fit robust to this."
        checks = [
            (nodes["skew"].abs() > MAX_SKEW, "have skewed residuals", rank_advice),
            (nodes["excess_kurtosis"] > MAX_EXCESS_KURTOSIS, "have heavy-tailed residuals", rank_advice),
            (
                nodes["calibration_error"] > MAX_CALIBRATION_ERROR,
                f"predict probabilities that are off by more than {MAX_CALIBRATION_ERROR:g}",
                "Shrinkage does this; a refit removes it.",
            ),
        ]
        for is_flagged, problem, advice in checks:
            if is_flagged.any():
                names = format_names(nodes["name"][is_flagged])
                sentences.append(f"{is_flagged.sum():,} of {len(nodes):,} nodes {problem}: {names}. {advice}")
        if sample_count := len(self.outlying_samples):
            names = format_names(self.outlying_samples["sample"])
            sentences.append(f"Samples that fit far worse than the rest ({sample_count:,}): {names}.")
        return sentences

    def __repr__(self) -> str:
        return "\n".join(self.findings())


def build_disagreement_table(features: Features, conditionals: Conditionals) -> pd.DataFrame:
    """Return the two ends' weights of every pair that either end selected."""
    pairs = conditionals.edges("or")
    columns = {
        "weight_from_source": pairs.from_source,
        "weight_from_target": pairs.from_target,
        "gap": np.abs(pairs.from_source - pairs.from_target),
        "one_end_only": (pairs.from_source == 0) | (pairs.from_target == 0),
        "opposite_signs": pairs.from_source * pairs.from_target < 0,
        "clipped": (np.abs(pairs.weight) == 1) & (np.abs(pairs.from_source + pairs.from_target) > 2),
    }
    return build_pair_table(features, pairs.source, pairs.target, columns, argsort_by_magnitude(columns["gap"]))


def compute_smallest_eigenvalue(adjacency: sparse.csr_array) -> float:
    """Return the smallest eigenvalue of `I - adjacency`."""
    if not adjacency.nnz:
        return 1.0
    if adjacency.shape[0] <= MAX_DENSE_EIGENPROBLEM:
        return float(1 - np.linalg.eigvalsh(adjacency.toarray())[-1])
    from scipy.sparse.linalg import eigsh

    start = np.random.default_rng(0).standard_normal(adjacency.shape[0])
    return float(1 - eigsh(adjacency, k=1, which="LA", v0=start, tol=1e-5, return_eigenvectors=False)[0])
