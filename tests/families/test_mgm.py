import numpy as np
import pandas as pd
import pytest

import jaxpl


def index_by_pair(edges):
    return edges.set_axis([frozenset(ends) for ends in zip(edges["source"], edges["target"], strict=True)])


@pytest.mark.parametrize(("name", "min_recall"), [("autism", 1.0), ("autism_large", 0.78)])
def test_default_fit_recovers_mgm_edges(shared, name, min_recall):
    data, types = pd.read_csv(shared / f"data/{name}.csv.gz"), pd.read_csv(shared / f"data/{name}_types.csv")
    family = {row.name: "categorical" if row.type == "c" else "gaussian" for row in types.itertuples()}
    jaxpl_edges = index_by_pair(jaxpl.fit(data[types["name"]], family=family).edges)
    mgm_edges = index_by_pair(pd.read_csv(shared / f"reference/mgm_{name}_edges.csv"))
    is_recovered = mgm_edges.index.isin(jaxpl_edges.index)
    assert is_recovered.mean() >= min_recall and is_recovered.sum() >= 0.7 * len(jaxpl_edges)
    assert is_recovered[mgm_edges["weight"] > mgm_edges["weight"].median()].mean() >= 0.9
    signs = mgm_edges["sign"][is_recovered & (mgm_edges["sign"] != 0)]
    assert len(signs) and (np.sign(jaxpl_edges["weight"].reindex(signs.index)) == signs).all()
