"""The entry points. All that fit take the options of `jaxpl.options.Options` as keywords."""

import pathlib
import warnings
from os import PathLike
from typing import Any, Unpack

from numpy.typing import ArrayLike

from jaxpl.data.stacking import reject_tables_as_groups
from jaxpl.errors import ConvergenceWarning, InputError
from jaxpl.fitting.context import FitContext
from jaxpl.fitting.rules import SelectionResult, select_with_hub_fallback, solve_alpha_grid
from jaxpl.inference.comparison import compare_groups, split_groups
from jaxpl.inference.discovery import validate_fdr
from jaxpl.inference.edge_tests import run_edge_tests
from jaxpl.inference.hypotheses import Pairs
from jaxpl.options import (
    ASSUMPTIONS,
    Alpha,
    EdgeBudget,
    OptionKeywords,
    Options,
    PerSampleValues,
    SelectionOptions,
    document_options,
    require_choice,
    require_integer,
    require_number,
)
from jaxpl.records.saving import read_result
from jaxpl.resampling.bootstrap import require_more_samples_than_features, run_bootstrap
from jaxpl.resampling.checkpoint import Checkpoint
from jaxpl.resampling.stability import run_stability_selection
from jaxpl.results.bootstrap import Bootstrap
from jaxpl.results.comparison import Comparison
from jaxpl.results.edge_tests import EdgeTests
from jaxpl.results.network import Network
from jaxpl.results.network_path import Path
from jaxpl.results.result import OutputDirectory, Result
from jaxpl.results.stability import Stability

type Directory = str | PathLike[str]

RESULT_CLASSES: dict[str, type[Result]] = {
    "network": Network,
    "stability": Stability,
    "bootstrap": Bootstrap,
    "edge_tests": EdgeTests,
    "comparison": Comparison,
}


@document_options
def fit(
    data: Any,
    *,
    alpha: "Alpha | None" = None,
    edges: EdgeBudget | None = None,
    select: str | None = None,
    gamma: float | None = None,
    alphas: ArrayLike | None = None,
    **options: Unpack[OptionKeywords],
) -> Network:
    """Learn which features depend directly on which. Give at most one of `alpha`, `edges` and `select`.

    Parameters
    ----------
    data : DataFrame, array, sparse matrix, AnnData, mapping of layers, or Covariance
        Samples are in rows.
    alpha : float, sequence or mapping, optional
        The penalty: one for all nodes, or one per node.
    edges : int or mapping, optional
        Search for the penalty that gives about this many edges, in all or by pair of layers.
    select : {"auto", "ebic", "cv", "stars"}, optional
        The rule that chooses the penalty; "auto" by default.
    gamma : float, optional
        EBIC's extra cost per edge; by default 0.25 if all nodes are binary, and else 0.5.
    alphas : sequence of float, optional
        The penalties that "ebic", "cv" or "stars" choose among.

    Returns
    -------
    Network

    Examples
    --------
    >>> import jaxpl
    >>> study = jaxpl.simulate(300, 20, graph="chain")
    >>> len(jaxpl.fit(study.data, edges=19).edges)
    19
    """
    selection = SelectionOptions(alpha, edges, select, gamma, alphas)
    context = FitContext.from_data(data, Options.from_keywords(options), robust=selection.rule == "auto")
    (context,), (selected,) = select_with_hub_fallback(selection, context)
    return Network.from_selection(context, selected, selection.to_record())


@document_options
def fit_path(data: Any, alphas: ArrayLike | None = None, **options: Unpack[OptionKeywords]) -> Path:
    """Fit a network for each of several penalties.

    Parameters
    ----------
    data
        As for `fit`.
    alphas : sequence of float, optional
        By default 10 values, from the smallest that gives the empty graph down to a tenth of it.

    Returns
    -------
    Path
        A sequence of networks, in the order of `alphas`.
    """
    context = FitContext.from_data(data, Options.from_keywords(options))
    problem, grid, solutions = solve_alpha_grid(context, alphas)
    networks = [
        Network.from_selection(context, SelectionResult(problem, solution, {"rule": "alpha"}), {"alpha": float(alpha)})
        for alpha, solution in zip(grid, solutions, strict=True)
    ]
    return Path(grid, tuple(networks))


@document_options
def stability_selection(
    data: Any,
    *,
    pfer: float = 2,
    pairs: int = 50,
    assumption: str = "unimodal",
    out: Directory | None = None,
    **options: Unpack[OptionKeywords],
) -> Stability:
    """Find the edges that most half-samples select, with a bound on the false ones.

    Parameters
    ----------
    data
        As for `fit`, except a `Covariance`.
    pfer : float
        The largest expected number of false edges.
    pairs : int
        The number of complementary pairs of half-samples.
    assumption : {"none", "unimodal", "r-concave"}
        What the bound assumes of the false edges' selection frequencies.
    out : str or path, optional
        A directory in which the result is saved, and from which an interrupted run resumes.

    Returns
    -------
    Stability
    """
    require_number("pfer", pfer, positive=True)
    require_integer("pairs", pairs, minimum=2)
    require_choice("assumption", assumption, ASSUMPTIONS)
    context = FitContext.from_data(data, Options.from_keywords(options), robust=True)
    context.dataset.require_samples("stability selection")
    arguments = {"pfer": float(pfer), "pairs": int(pairs), "assumption": assumption}
    checkpoint = Checkpoint(out, context, arguments, "stability")
    result = run_stability_selection(context.with_exact_shapes(), float(pfer), int(pairs), assumption, checkpoint)
    return _warn_if_unconverged(_save_if_requested(result, out, checkpoint))


@document_options
def bootstrap(
    data: Any,
    *,
    resamples: int = 1000,
    alpha: "Alpha | None" = None,
    edges: EdgeBudget | None = None,
    select: str | None = None,
    gamma: float | None = None,
    alphas: ArrayLike | None = None,
    out: Directory | None = None,
    **options: Unpack[OptionKeywords],
) -> Bootstrap:
    """Estimate the variability of edge weights and centralities.

    Parameters
    ----------
    data
        As for `fit`, except a `Covariance`. It needs at least as many samples as features.
    resamples : int
        The number of bootstrap resamples.
    alpha, edges, select, gamma, alphas
        As for `fit`. The penalty is chosen again in each resample.
    out : str or path, optional
        A directory in which the result is saved, and from which an interrupted run resumes.

    Returns
    -------
    Bootstrap
    """
    require_integer("resamples", resamples, minimum=2)
    selection = SelectionOptions(alpha, edges, select, gamma, alphas)
    context = FitContext.from_data(data, Options.from_keywords(options), robust=selection.rule == "auto")
    require_more_samples_than_features(context)
    (context,), (selected,) = select_with_hub_fallback(selection, context)
    network = Network.from_selection(context, selected, selection.to_record())
    arguments = {
        **selection.to_record(),
        "resamples": int(resamples),
        "grid": alphas,
        "fitted": network.nodes["alpha"].round(4),
    }
    checkpoint = Checkpoint(out, context, arguments, "bootstrap")
    result = run_bootstrap(context, selection, network, int(resamples), checkpoint)
    return _warn_if_unconverged(_save_if_requested(result, out, checkpoint))


@document_options
def edge_tests(
    data: Any, *, fdr: float = 0.05, pairs: Pairs | None = None, **options: Unpack[OptionKeywords]
) -> EdgeTests:
    """Test every pair for an edge, given all other features.

    Parameters
    ----------
    data
        As for `fit`.
    fdr : float
        The false discovery rate of the listed edges. With 1, each tested pair has a row.
    pairs : tuple, list of tuples or DataFrame, optional
        Test only between two layers, between several such pairs, or the rows of a table with `source` and `target`.
        Every feature is still adjusted for.

    Returns
    -------
    EdgeTests

    Examples
    --------
    >>> import jaxpl
    >>> len(jaxpl.edge_tests(jaxpl.simulate(300, 20, graph="chain").data, fdr=0.01).edges)
    19
    """
    validate_fdr(fdr)
    context = FitContext.from_data(data, Options.from_keywords(options), robust=True)
    return _warn_if_unconverged(run_edge_tests(context, float(fdr), pairs))


@document_options
def compare(
    data: Any,
    by: PerSampleValues,
    *,
    fdr: float = 0.05,
    permutations: int = 1000,
    alpha: "Alpha | None" = None,
    edges: EdgeBudget | None = None,
    select: str | None = None,
    gamma: float | None = None,
    alphas: ArrayLike | None = None,
    out: Directory | None = None,
    **options: Unpack[OptionKeywords],
) -> Comparison:
    """Test which edges differ between groups of samples.

    Parameters
    ----------
    data
        As for `fit`, except a `Covariance`.
    by : sequence, Series or str
        Each sample's group, or the name of a column that has it.
    fdr : float
        The false discovery rate of the listed differences.
    permutations : int
        The number of relabellings on which the whole networks are tested; 0 skips those tests.
    alpha, edges, select, gamma, alphas
        As for `fit`, for each group's network.
    out : str or path, optional
        A directory in which the result is saved, and from which an interrupted run resumes.

    Returns
    -------
    Comparison
    """
    validate_fdr(fdr)
    require_integer("permutations", permutations, minimum=0)
    selection = SelectionOptions(alpha, edges, select, gamma, alphas)
    reject_tables_as_groups(data, by)
    context, groups = split_groups(FitContext.from_data(data, Options.from_keywords(options), by=by))
    checkpoint = Checkpoint(out, context, {"choice": selection, "permutations": int(permutations)}, "comparison")
    result = compare_groups(context, groups, selection, float(fdr), int(permutations), checkpoint)
    return _warn_if_unconverged(_save_if_requested(result, out, checkpoint))


def load(folder: Directory) -> Any:
    """Open a saved result, of this or any earlier version. Nothing is unpickled.

    Parameters
    ----------
    folder : str or path
        The directory that `save` or `out` wrote.

    Returns
    -------
    Network, Stability, Bootstrap, EdgeTests or Comparison
        The kind that was saved. It holds no samples.
    """
    metadata, content = read_result(pathlib.Path(folder))
    if metadata.kind not in RESULT_CLASSES:
        raise InputError(f"{folder} holds a result of the unknown kind {metadata.kind!r}")
    return RESULT_CLASSES[metadata.kind].from_archive(content.pop("features"), metadata, content)


def _save_if_requested[Kind: Result](result: Kind, out: Directory | None, checkpoint: Checkpoint) -> Kind:
    """Return `result` as it was saved to `out`. The checkpoint is deleted only after that."""
    if out is None:
        return result
    if isinstance(out, OutputDirectory):
        result = out.annotate_result(result)
    result = result.complete_analyses()
    result.save(out)
    checkpoint.clear()
    return result


def _warn_if_unconverged[Kind: Result](result: Kind) -> Kind:
    """Warn about the fits that are no `Network`, which warns for itself, and return `result`."""
    if fit_count := result.metadata.unconverged_fit_count:
        warnings.warn(f"{fit_count:,} fits on resamples did not converge", ConvergenceWarning, stacklevel=3)
    elif not result.converged and not isinstance(result, Bootstrap):
        advice = "try dtype='float64' or a larger tol"
        warnings.warn(f"not every regression behind the tests converged: {advice}", ConvergenceWarning, stacklevel=3)
    return result
