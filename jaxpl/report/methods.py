"""The methods paragraph, for a paper."""

from jaxpl.records.selection import DiscoverySelection, PenaltySelection, Selection, StabilitySelection
from jaxpl.records.sentences import ASSUMED_DIRECTION, describe_conditioning, describe_convergence
from jaxpl.report import model_text
from jaxpl.report.content import GroupComparison, ReportContent

MIN_REPORTED_WIDENING = 1.005
TRANSFORM_NAMES = {
    "rank": "normal scores of their ranks",
    "log": "logarithms",
    "log_cpm": "log counts per million",
    "clr": "centred log ratios",
    "pearson": "Pearson residuals given each sample's total",
}


def describe_methods(content: ReportContent) -> list[str]:
    """Return the sentences of the paragraph."""
    metadata = content.metadata
    nodes = content.fitted_nodes
    regulator_count = metadata.regulator_count
    model = f"the dependence on {regulator_count:,} regulators" if regulator_count else model_text.get_model_name(nodes)
    sentences = [
        f"We estimated {model} of {len(nodes):,} features from {metadata.sample_count:,} samples "
        f"by penalised pseudolikelihood (Besag, 1975), with jaxpl {metadata.versions['jaxpl']}.",
        *model_text.describe_node_models(nodes),
        *_describe_preparation(content),
    ]
    match content.details, metadata.selection:
        case GroupComparison() as comparison, DiscoverySelection() as selection:
            sentences += _describe_comparison(content, comparison, selection)
        case _, DiscoverySelection() as selection:
            sentences += _describe_edge_tests(content, selection)
        case _:
            sentences += _describe_selection(content)
    if metadata.options.has_groups:
        is_adjusted = _allows_for_groups(metadata.selection)
        subject = "Tests and thresholds allowed for related samples, and any" if is_adjusted else "Any"
        sentences.append(f"{subject} resampling kept groups of related samples together.")
    if metadata.options.has_strata:
        sentences.append("Any resampling was stratified.")
    if regulator_count:
        sentences.append(ASSUMED_DIRECTION)
    caveat = f"Edges are associations {describe_conditioning(metadata)}; they do not imply causation."
    return [*sentences, describe_convergence(metadata), caveat]


def _allows_for_groups(selection: Selection) -> bool:
    if isinstance(selection, PenaltySelection):
        return bool(selection.tested or selection.related)
    return isinstance(selection, DiscoverySelection)


def _describe_selection(content: ReportContent) -> list[str]:
    metadata = content.metadata
    edge_count = len(content.graph_edges)
    sentences = model_text.describe_fitting(metadata, content.fitted_nodes)
    if isinstance(metadata.selection, StabilitySelection) and metadata.selection.retested:
        sentences.append("Pairs that a refit on all samples showed to be indirect were removed.")
    sentences.append(f"The network has {edge_count:,} {'edge' if edge_count == 1 else 'edges'}.")
    sentences.append(model_text.describe_weights(metadata, content.fitted_nodes))
    if metadata.kind == "bootstrap":
        reselection = "" if metadata.selection.rule == "alpha" else ", choosing the penalty again in each"
        sentences.append(
            f"The variability of the weights is described by their 2.5% and 97.5% quantiles over "
            f"{metadata.options.resample_count:,} bootstrap resamples{reselection}; these intervals are not tests."
        )
    return sentences


def _describe_edge_tests(content: ReportContent, selection: DiscoverySelection) -> list[str]:
    return [
        _describe_pair_statistics(selection),
        f"Of {selection.tested_pairs:,} pairs, {len(content.graph_edges):,} were found at a false discovery rate of "
        f"{selection.fdr:g} (Benjamini and Hochberg, 1995).",
        model_text.describe_weights(content.metadata, content.fitted_nodes),
    ]


def _describe_comparison(
    content: ReportContent, comparison: GroupComparison, selection: DiscoverySelection
) -> list[str]:
    groups = ", ".join(f"{label} ({count:,})" for label, count in comparison.sample_counts.items())
    sentences = [
        f"The groups {groups} were compared{', paired by subject' if selection.paired else ''}.",
        _describe_pair_statistics(selection),
        f"Each pair's unshrunk weights were compared by a chi-square test. Of {selection.tested_pairs:,} pairs, "
        f"{len(content.graph_edges):,} differed at a false discovery rate of {selection.fdr:g} (Benjamini and "
        "Hochberg, 1995).",
        model_text.describe_weight_scale(content.fitted_nodes),
    ]
    if comparison.tests.empty:
        return sentences
    outcomes = [
        f"{test.replace('_', ' ')} {statistic:.3g} (p = {p_value:.3g})"
        for test, statistic, p_value in comparison.tests.to_numpy()
    ]
    adjustments = dict.fromkeys(
        "exchanging labels with the odds that the features' prevalences give (Berrett et al., 2020)"
        if family.is_discrete
        else "standardising continuous features within groups"
        for family in model_text.list_families(content.fitted_nodes)
    )
    return [
        *sentences,
        "A network was also fitted to each group, as to the first:",
        *model_text.describe_fitting(comparison.first_metadata, comparison.first_nodes.dropna(subset="kkt")),
        f"The networks were compared on {content.metadata.options.permutation_count:,} permutations (van Borkulo et "
        f"al., 2023), {' and '.join(adjustments)}: {', '.join(outcomes)}.",
    ]


def _describe_pair_statistics(selection: DiscoverySelection) -> str:
    estimator = "with next to no penalty" if selection.tall else "by the scaled lasso (after Liu, 2013)"
    text = (
        f"Each node was regressed on the others {estimator}, and each pair was judged by its two residuals with the "
        "partner's term put back. Standard errors allow for heavy tails and rare states"
    )
    is_widened = selection.widening > MIN_REPORTED_WIDENING
    text += f", and were widened by {selection.widening:.2f} to calibrate the null." if is_widened else "."
    if selection.hidden_factors:
        text += " Pairs that load on a principal component of the residuals got errors wide enough to cover its bias."
    return text


def _describe_preparation(content: ReportContent) -> list[str]:
    metadata = content.metadata
    nodes = content.fitted_nodes
    layers = content.features.layers
    sentences = []
    if len(layers) > 1:
        counts = nodes["layer"].value_counts()
        listed = ", ".join(f"{layer.name} ({counts.get(layer.name, 0):,})" for layer in layers)
        sentences.append(f"The features came from {len(layers)} layers: {listed}.")
    if metadata.options.has_top_variance:
        sentences.append("Only the most variable features were kept.")
    for layer in layers:
        if layer.transform in TRANSFORM_NAMES:
            subject = f"Values of {layer.name}" if len(layers) > 1 else "Values"
            is_shifted = layer.shift and (layer.transform != "log_cpm" or layer.depth)
            shift = f", after adding {layer.shift:g}" if is_shifted else ""
            sentences.append(f"{subject} were transformed to {TRANSFORM_NAMES[layer.transform]}{shift}.")
        if layer.depth_term_count:
            sentences.append("Each feature's drift with the samples' depth was removed, and its noise evened out.")
    if metadata.reweighted_sample_count:
        sentences.append(
            f"Samples whose values were unusually spread out ({metadata.reweighted_sample_count:,}) were weighted by "
            "the inverse of their relative variance."
        )
    if factor_count := metadata.options.factor_count:
        sentences.append(f"Every node was adjusted for the leading principal components ({factor_count}).")
    if covariates := [str(covariate.name) for covariate in content.features.covariates]:
        sentences.append(f"Every node was adjusted for {', '.join(covariates)}, without a penalty.")
    if metadata.options.drops_incomplete_samples:
        sentences.append("Only complete samples were used.")
    elif missing_count := int((metadata.sample_count - nodes["observed"]).clip(lower=0).sum()):
        percentage = 100 * missing_count / (metadata.sample_count * len(nodes))
        sentences.append(f"Missing values ({missing_count:,} cells, {percentage:.2g}%) were handled by stochastic EM.")
    return sentences
