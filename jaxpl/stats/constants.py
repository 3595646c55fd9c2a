"""The constants that change which edges are reported. Every run records them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StatisticalConstants:
    # The default rule's thresholds. The first admits a budget of null edges; see `compute_null_edge_budget`.
    threshold_count: int = 12  # steps of about 23% in the expected number of null edges
    max_budget_multiple: float = 10  # null edges at the last threshold, relative to the first
    max_null_pair_fraction: float = 0.02  # of the null pairs that pass; it limits the thresholds of few features
    max_null_edge_fraction: float = 0.09  # of the selected edges; it keeps the false discovery rate under 10%
    null_edge_cost: float = 2  # a lower threshold must add this many edges per null edge, so most additions are true
    light_pair_budget_fraction: float = 0.75  # for penalty weights below 1, so that other pairs can still enter

    # Thresholds of features with heavy tails, whose correlations exceed the t distribution's.
    max_gaussian_tail_error: float = 0.15  # a smaller relative error in the tail probability needs no correction
    permutation_count: int = 1024  # per kurtosis class; it resolves a tail probability of 0.1%
    max_permutation_products: float = 1e11  # about two seconds; beyond that, moments give the tail
    heavy_tail_rate_factor: float = 0.4  # an edge needs only the lower threshold of its two ends

    # The default rule's search.
    candidate_tol: float = 1e-5  # with correlated features, a lasso's support converges later than its fit
    min_hub_ratio: float = 4  # a hub predicts this many times the mean number of nodes; few others do by chance
    max_hub_rounds: int = 4  # bounds the time of replacing a hub's targets by the hub
    min_hub_gain: float = 0.05  # the fraction of links that hubs must gain to justify another round
    max_missed_pair_rounds: int = 4  # bounds the time of the searches over all pairs
    min_missed_pair_gain: float = 0.05  # the fraction of new links that justifies another search
    max_residual_partners: int = 4  # a residual that correlates with more unlinked ones suggests a latent factor

    # The penalty of the default rule's final fit, which must keep every selected link.
    continuous_exit_fraction: float = 0.9  # of the alpha at which a link would leave, which is nearly exact
    discrete_exit_fraction: float = 0.6  # lower, because that alpha comes from a linearised model
    shared_alpha_fraction: float = 0.3  # of a low nodewise alpha, because one alpha serves all nodes
    min_residual_deviation: float = 0.05  # a duplicated feature would otherwise drive alpha to 0

    # The regressions of edge tests and comparisons.
    min_samples_per_column: float = 4  # from this ratio on, shrinkage gains nothing
    max_unpenalised_columns: int = 2000  # bounds the cubic cost of an inverse
    tall_alpha_fraction: float = 0.02  # of the penalty; it keeps logistic fits bounded without a noticeable bias
    scaled_lasso_passes: int = 3  # in which alpha follows the residual standard deviation
    hub_alpha_fraction: float = 0.5  # the shrinkage of a hub's slopes would link its targets to each other
    min_hub_link_fraction: float = 0.01  # hubs with fewer of the links do not affect the tests
    max_determined_variance: float = 0.25  # a comparison refits nodes with less residual variance without a penalty
    min_duplicate_product: float = 0.8  # of a pair's two slopes, from which the pair shares its predictors
    min_tall_slope: float = 0.05  # an unpenalised fit has a slope on every feature, and smaller ones are noise

    # The variances of pair statistics.
    variance_allowance: float = 4.0  # times units^-1/2: the relative error of a measured variance in Gaussian data
    min_spare_samples: int = 3  # Fisher's z has no variance with fewer
    max_used_fraction: float = 0.5  # of a node's samples charged to its other slopes; it bounds that correction
    min_calibration_features: int = 50  # with fewer, true edges distort the central statistics
    max_local_eigenvalue: float = 2  # of the residual correlations that the edges of a chain or a tree give
    max_pairing_correlation: float = 0.9  # of two groups' estimates; it keeps their difference's variance positive

    # Permutations of group labels.
    label_swap_sweeps: int = 40  # of random pairwise exchanges, for the chain to mix
    label_ridge: float = 1 / 16  # per feature; it keeps the labels' log odds finite under separation
    permutation_tie_tolerance: float = 1e-3  # statistics this close differ only by the solver's tolerance


CONSTANTS = StatisticalConstants()
