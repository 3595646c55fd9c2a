"""One glmnet path per node of a mixed table, which is what mgm fits."""

from benchmarks.peers.external import run_worker


def fit_glmnet_loop(table, alphas=(), cores=1):
    """(seconds, sizes of the slopes at each alpha, or else by EBIC). As in mgm, an ordinal feature is continuous."""
    kinds = "".join(
        "c" if column.dtype == "category" and not column.cat.ordered else "g" for _, column in table.items()
    )
    numbers = table.apply(lambda column: column.cat.codes if column.dtype == "category" else column)
    return run_worker("glmnet_mixed.R", numbers, [cores, kinds, *alphas], max(len(alphas), 1))
