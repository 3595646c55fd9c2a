"""Definitions of the columns of the report's tables. A kind of result can add to these, or replace some."""

EDGE_COLUMNS = {
    "source": "One end of the edge.",
    "target": "The other end.",
    "source_layer": "The layer of the source.",
    "target_layer": "The layer of the target.",
    "weight_refit": "The weight when the same edges are fitted without the penalty; empty where no refit exists.",
    "sign_flips": "Whether the refit reverses the weight's sign. If so, the data do not settle that sign.",
    "log_odds": "For two binary nodes: how much one's upper state adds to the log odds of the other's.",
    "weight_from_source": "The weight from the source's own regression alone.",
    "weight_from_target": "The weight from the target's own regression alone.",
    "frequency": "The share of resamples that selected the edge.",
    "sign": "The sign of the weight; 0 if it has none.",
    "signed": "No for an edge with a categorical end, whose weight is the size of a block of parameters.",
    "p_value": "The chance of evidence this strong if there were no effect, for this row alone.",
    "q_value": "The false discovery rate at which this row is just accepted, among all that were tested.",
}
NODE_COLUMNS = {
    "name": "The feature's name in the data.",
    "label": "Its name in the pictures, from the annotations.",
    "layer": "The table that it came from.",
    "family": "Its model: gaussian for a continuous feature, ising for a binary one, ordinal for ordered levels, and "
    "categorical for levels without an order.",
    "levels": "Its levels: from low to high if they are joined by <, and without an order if by |.",
    "module": "Its Louvain community by absolute weight: 1 is the largest, and 0 is none. Modules are not tested.",
    "degree": "Its number of edges.",
    "strength": "The sum of its absolute weights.",
    "expected_influence": "The sum of its weights with their signs. Edges without a sign are left out.",
    "bridge_strength": "The sum of its absolute weights to other communities.",
    "closeness": "1 over the sum of its shortest distances, where an edge is 1 / |weight| long. It is empty outside "
    "the largest connected part.",
    "betweenness": "How many shortest paths between other nodes pass through it, counting both directions.",
    "predictability": "The share of its variance that its neighbours explain, in the fitted samples.",
    "alpha": "The penalty on its edges.",
    "intercept": "The intercept of its regression, in the data's units.",
    "residual_variance": "The variance that its regression leaves, in the data's units.",
    "threshold": "For a binary node, its tendency to the upper state on the -1/+1 scale.",
    "upper_state": "For a binary node, the state coded +1.",
    "kkt": "Its largest violation of the optimality conditions. At or below the tolerance, it has converged.",
    "status": "How its fit ended, or why it was set aside.",
    "observed": "The number of samples that have it.",
    "left_out": "The number of resamples in which it could not be fitted.",
    "p_value": EDGE_COLUMNS["p_value"],
    "q_value": EDGE_COLUMNS["q_value"],
}
CLASS_COLUMNS = {
    "edges": "the edges between them",
    "pairs": "the pairs of nodes",
    "density": "the share of pairs that are edges",
    "penalty_weight": "the factor on their penalty",
    "selected": "the mean number of edges that a half-sample selected",
    "threshold": "the frequency that makes an edge stable",
    "bound": "the most false edges expected",
}
ANNOTATION = "From the annotations."
TRAILING_NODE_COLUMNS = ("family", "alpha", "intercept", "residual_variance", "kkt", "status", "observed")
LEADING_NODE_COLUMNS = (
    "label", "name", "layer", "module", "degree", "strength", "expected_influence", "closeness", "betweenness",
    "predictability",
)  # fmt: skip
