"""The result of `fit`."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse

from jaxpl.analysis import levels, matrices
from jaxpl.analysis.diagnostics import Diagnostics, build_disagreement_table, compute_smallest_eigenvalue
from jaxpl.analysis.fit_messages import check_convergence, check_refit, check_separation
from jaxpl.analysis.fits import Fit, InMemoryFit, SavedFit
from jaxpl.analysis.keyed_edges import KeyedEdges
from jaxpl.analysis.prediction import Predictor
from jaxpl.analysis.provenance import build_metadata
from jaxpl.analysis.residuals import ResidualChecks
from jaxpl.analysis.sensitivity import select_perturbed_edges
from jaxpl.data.dataset import Dataset
from jaxpl.data.features import Features
from jaxpl.errors import ConvergenceWarning, InputError
from jaxpl.fitting.context import FitContext
from jaxpl.fitting.rules import SelectionResult
from jaxpl.model.edges import DIRECTED, Edges, argsort_by_magnitude
from jaxpl.records import tables
from jaxpl.records.archive import Fields
from jaxpl.records.messages import Topic, create_messages
from jaxpl.records.run import RunMetadata
from jaxpl.records.selection import PenaltySelection, parse_selection
from jaxpl.report.content import ReportContent
from jaxpl.results.result import Result
from jaxpl.results.summaries import format_summary
from jaxpl.selection.budget import count_by_class
from jaxpl.stats.factors import Factors

NEEDS_SAMPLES = "needs the samples, which a saved network does not hold: fit it again"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Network(Result):
    """What `fit` returns. An edge is a conditional association, not a cause.

    Tables and matrices are built on first use. The rows and columns of every matrix follow the order of `nodes`.
    """

    fit: Fit
    factor_model: Factors | None
    outlier_weights: Mapping[str, float]  # the weights below 1, by sample id

    @classmethod
    def from_selection(cls, context: FitContext, chosen: SelectionResult, arguments: Mapping[str, object]) -> Self:
        """Return the network that a rule selected. Warn if it did not converge."""
        problem = chosen.problem
        design = problem.batch.designs[0]
        fit = InMemoryFit(context.dataset, context.options, design, problem.penalty, problem.coupling, chosen.solution)
        failures = check_convergence(fit)
        for failure in failures:
            warnings.warn(failure.text, ConvergenceWarning, stacklevel=3)
        entries = dict(chosen.selection)
        messages = [*create_messages(Topic.RESULT, entries.pop("notes", ())), *check_separation(fit), *failures]
        metadata = build_metadata(
            context,
            "network",
            arguments,
            parse_selection(entries),
            messages,
            penalty=problem.penalty,
            converged=not failures,
        )
        return cls(
            features=context.dataset.features,
            metadata=metadata,
            fit=fit,
            factor_model=context.factors,
            outlier_weights=context.sample_weights,
        )

    @cached_property
    def edges(self) -> pd.DataFrame:
        """One row per edge, strongest first. With regulators, `source` is the regulator."""
        return tables.build_edge_table(self.features, self._edges, self.metadata.coupling)

    @cached_property
    def nodes(self) -> pd.DataFrame:
        """One row per input feature, in input order."""
        return tables.build_fitted_node_table(self.features, self.fit.estimate, self._edges, self.metadata.options.tol)

    @cached_property
    def edge_classes(self) -> pd.DataFrame:
        """Edges, density and penalty weight for each pair of layers."""
        features = self.features
        counts = count_by_class(self.keyed_edges.keys, features.layer[features.usable], len(features.layers))
        return tables.build_class_table(features, counts, self.metadata.edge_classes)

    @cached_property
    def coefficients(self) -> sparse.csr_array:
        """Row j holds the slopes of node j's conditional in the data's units, before the and/or rule.

        A pair with a categorical end has a `block` of slopes. Its entry is the weight from the row's node.
        """
        return matrices.build_coefficients(self.features, self.fit.estimate.conditionals)

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """The weights: symmetric, or with regulators from each row to its targets."""
        return matrices.build_adjacency(self.features, self._edges)

    @cached_property
    def precision(self) -> sparse.csr_array:
        """Omega in the data's units. It is not repaired if it is not positive definite: see `diagnostics`."""
        return matrices.build_precision(self.features, self.fit.estimate.conditionals, self.adjacency)

    @cached_property
    def blocks(self) -> pd.DataFrame:
        """The `block` of every unsigned edge, from both ends: a row per slope, the strongest edge first."""
        return levels.build_block_table(
            self.features, self.fit.estimate.conditionals, self._edges, self.metadata.coupling
        )

    @property
    def sample_weights(self) -> pd.Series:
        """The weights of the outlier samples, which are below 1, the lowest first."""
        return pd.Series(self.outlier_weights, dtype=float, name="weight").rename_axis("sample")

    @cached_property
    def keyed_edges(self) -> KeyedEdges:
        return KeyedEdges(self._edges.keys(len(self.features.usable)), self._edges.weight)

    @property
    def predictor(self) -> Predictor:
        conditionals = self.fit.estimate.conditionals
        return Predictor(self.features, conditionals, self.fit.rank_reference, self.factor_model, self.metadata.options)

    def refit(self) -> Self:
        """Estimate the weights of the same edges without the penalty.

        Returns
        -------
        Network
            A new network. A node that has no unpenalised minimum keeps its penalty, and a note names it.
        """
        fit = self.fit.refitted
        converged = bool(fit.estimate.exists.all() and (fit.estimate.kkt <= self.metadata.options.tol).all())
        metadata = self.metadata.add_outcome(check_refit(self.features, fit.estimate, self.edges_with_refit()))
        return replace(self, fit=fit, metadata=replace(metadata, is_refitted=True, converged=converged))

    def diagnostics(self, sensitivity: bool = False) -> Diagnostics:
        """Check the residuals, the agreement of each edge's two ends, and positive definiteness.

        Parameters
        ----------
        sensitivity : bool
            Whether to check which edges are kept under another alpha and the rank transform. It costs three fits.

        Returns
        -------
        Diagnostics
        """
        if not sensitivity:
            return self._diagnostics
        if not isinstance(self.fit, InMemoryFit):
            raise InputError(f"sensitivity {NEEDS_SAMPLES}")
        edges = self._edges
        perturbed = select_perturbed_edges(self.fit, bool(self.metadata.get_selection(PenaltySelection).tested))
        columns = {"weight": edges.weight} | {
            name: np.isin(self.keyed_edges.keys, keys) for name, keys in perturbed.items()
        }
        order = argsort_by_magnitude(edges.weight)
        table = tables.build_pair_table(self.features, edges.source, edges.target, columns, order)
        return replace(self._diagnostics, sensitivity=table)

    def score(self, data: Any, covariates: Any = None, per_node: bool = False) -> float | pd.Series:
        """Compute the log pseudolikelihood of new samples. It compares networks, and is not a likelihood.

        Parameters
        ----------
        data : DataFrame, array, AnnData or mapping of layers
            Samples of the fitted features.
        covariates : DataFrame or list of str, optional
            Required if the fit had covariates that are not columns of `data`.
        per_node : bool
            Whether to return each node's term.

        Returns
        -------
        float or Series
            The sum over the samples.
        """
        scores = self.predictor.compute_node_scores(data, covariates)
        return scores if per_node else float(scores.sum())

    def predict(self, data: Any, covariates: Any = None) -> pd.DataFrame:
        """Predict each node from the others.

        Parameters
        ----------
        data, covariates
            As for `score`.

        Returns
        -------
        DataFrame
            Conditional means, after any transform. A binary node has the probability of its upper state, and a
            categorical one a column "name=level" for each probability.
        """
        return self.predictor.predict_means(data, covariates)

    def block(self, node: str, partner: str) -> pd.DataFrame:
        """Get the slopes of one node's conditional on another node.

        Parameters
        ----------
        node, partner : str
            The response and the predictor.

        Returns
        -------
        DataFrame
            Rows of `node` and columns of `partner`, one per level if it is categorical. They sum to 0 over levels.
        """
        return levels.get_block(self.features, self.fit.estimate.conditionals, node, partner)

    def level_offsets(self, node: str, /) -> pd.Series:
        """Get mu for each level of a discrete node.

        Parameters
        ----------
        node : str
            The node's name.

        Returns
        -------
        Series
            Each level's log odds against the first, where all predictors are 0.
        """
        return levels.compute_level_offsets(self.features, self.fit.estimate.conditionals, node)

    def summary(self) -> str:
        caveat = "Edges have no p-values: for those and a false discovery rate, use edge_tests (jaxpl test)."
        lines = [*self.describe_fit(), caveat if len(self._edges.weight) else ""]
        return format_summary(lines, self.metadata, self.edge_classes if len(self.features.layers) > 1 else None)

    def describe_fit(self) -> list[str]:
        """Return lines on the size, the arguments of `fit` that give this penalty, and the shrinkage."""
        metadata = self.metadata
        alpha = self.fit.estimate.alpha
        alpha_range = " to ".join(dict.fromkeys(f"{bound:.4g}" for bound in (alpha.min(), alpha.max())))
        match rule := metadata.selection.rule:
            case "alpha":
                penalty = "the given alpha" if metadata.is_refitted else f"alpha={alpha_range}"
            case "edges":
                penalty = f"edges={metadata.options.edge_budget}"
            case _:
                penalty = f"select={'auto' if rule == 'noise' else rule!r}"
        coupling = "regulators" if metadata.coupling == DIRECTED else f"coupling={metadata.coupling!r}"
        outcome = "" if rule == "alpha" or metadata.is_refitted else f", which gave alpha {alpha_range}"
        edge_count = len(self._edges.weight)
        lines = [
            f"Network of {len(alpha):,} nodes and {edge_count:,} edges, from {metadata.sample_count:,} samples.",
            f"Fitted with {penalty} and {coupling}{outcome}.{' Converged.' if self.converged else ''}",
        ]
        if metadata.is_refitted:
            lines.append("Weights are refitted without the penalty.")
        elif alpha.any():
            lines.append(
                "Weights are shrunk by the penalty: refit() (weight_refit in edges.csv) gives their full size."
            )
        return lines

    def edges_with_refit(self) -> pd.DataFrame:
        refit = self.fit.refitted.estimate
        edges = self._edges
        refit_edges = refit.conditionals.edges(self.metadata.coupling)
        weight = KeyedEdges(refit_edges.keys(len(refit.exists)), refit_edges.weight).get_weights(self.keyed_edges.keys)
        has_refit = (refit.exists[edges.source] | self.is_directed) & refit.exists[edges.target]
        table = self.edges.copy()
        table.insert(3, "weight_refit", np.where(has_refit, weight + 0.0, np.nan)[argsort_by_magnitude(edges.weight)])
        is_flipped = table["weight"] * table["weight_refit"] < 0
        return table.assign(sign_flips=is_flipped) if is_flipped.any() else table

    def get_dataset(self) -> Dataset | None:
        return self.fit.dataset

    def compute_predictability(self) -> Float[np.ndarray, " features"]:
        if (checks := self.fit.residual_checks) is None:
            return np.full(len(self.features.names), np.nan)
        return tables.scatter_to_features(self.features, checks.nodes["predictability"].to_numpy())

    def list_findings(self) -> list[str]:
        """Return the findings of `diagnostics`; none for a refit after loading."""
        return [] if self.fit.residual_checks is None else self._diagnostics.findings()

    def complete_analyses(self) -> Self:
        if (checks := self.fit.residual_checks) is None or not checks.messages:
            return self
        return replace(self, metadata=self.metadata.add_outcome(checks.messages))

    def build_tables(self) -> dict[str, pd.DataFrame]:
        return super().build_tables() | ({"blocks": self.blocks} if self.features.nodes.has_blocks else {})

    def build_report_content(self) -> ReportContent:
        return replace(super().build_report_content(), edge_classes=self.edge_classes, findings=self.list_findings())

    def to_archive(self) -> Fields:
        checks = self.fit.residual_checks
        return {
            "estimate": self.fit.estimate,
            "refitted": self.fit.refitted.estimate,
            "residuals": checks and {"nodes": checks.nodes, "outlying_samples": checks.outlying_samples},
            "reference": self.fit.rank_reference,
            "factors": self.factor_model,
            "weights": dict(self.outlier_weights),
        }

    @classmethod
    def from_archive(cls, features: Features, metadata: RunMetadata, content: Fields) -> Self:
        checks = content["residuals"] and ResidualChecks(**content["residuals"])
        fit = SavedFit(content["estimate"], content["refitted"], checks, content["reference"])
        return cls(
            features=features,
            metadata=metadata,
            fit=fit,
            factor_model=content["factors"],
            outlier_weights=content["weights"],
        )

    @cached_property
    def _edges(self) -> Edges:
        return self.fit.estimate.conditionals.edges(self.metadata.coupling)

    @cached_property
    def _diagnostics(self) -> Diagnostics:
        if (checks := self.fit.residual_checks) is None:
            raise InputError(f"checking the residuals of a refit {NEEDS_SAMPLES}")
        is_nodewise = self.metadata.coupling in ("and", "or")
        has_precision = not (self.features.nodes.discrete.any() or self.is_directed)
        return Diagnostics(
            nodes=checks.nodes,
            outlying_samples=checks.outlying_samples,
            disagreements=build_disagreement_table(self.features, self.fit.estimate.conditionals)
            if is_nodewise
            else None,
            smallest_eigenvalue=compute_smallest_eigenvalue(self.adjacency) if has_precision else None,
        )
