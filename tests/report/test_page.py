import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl.report.numbers import format_column
from jaxpl.report.page import render_page
from jaxpl.results.result import Result
from tests.sample_results import TableResult, make_numbered_result
from tests.studies import make_table, split_layers


def render_html(result: Result) -> str:
    return render_page(result.build_report_content(), "directory")


def test_each_kind_of_result_is_described(
    chain: pd.DataFrame, network: jaxpl.Network, stability: jaxpl.Stability, bootstrap: jaxpl.Bootstrap
) -> None:
    for result, text in [
        (network, "of 12 features from 400 samples"),
        (network, "Every fit converged."),
        (network.refit(), "refitted without the penalty"),
        (stability, "10 complementary pairs"),
        (bootstrap, "10 bootstrap resamples"),
        (bootstrap, "does not show that the edge is real"),
        (
            stability.annotate(pd.DataFrame({"alpha": ["text"]}, ["x7"])),
            f"alpha = {stability.run['selection']['alpha']:.3g}",
        ),
        (jaxpl.fit(chain, alpha=0.99), "No edge was selected"),
        (jaxpl.fit(chain, select="cv", alphas=[0.3, 0.1]), "<polyline"),
        (jaxpl.fit(jaxpl.Covariance(chain.iloc[:, :12].cov(), n=400), alpha=0.3), "alpha = 0.3"),
        (jaxpl.fit(split_layers(make_table("mixed")), alpha=0.1), "<title>a, b · Network"),
    ]:
        html = render_html(result)
        assert text in html
        assert "<img" not in html
        assert not re.findall(r'data-column="(\w+)"><dt>[^<]*</dt><dd></dd>', html), "columns without a meaning"


def test_page_is_named_after_its_data(network: jaxpl.Network) -> None:
    assert "<title>directory · " in render_html(network)
    named = network.with_data_name("<survey>")
    assert "<title>&lt;survey&gt; · " in render_html(named)


def test_nodes_that_did_not_converge_are_named(layered: TableResult) -> None:
    layered = replace(layered, metadata=replace(layered.metadata, converged=False))
    assert "Not converged: &#39;D&#39;." in render_html(layered)
    assert "Every fit converged" not in render_html(layered)


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([0.12349, 0.12351, -0.00004217, 0.000996, -0.0, np.nan], ["0.123", "0.124", "-4.2e-05", "0.001", "0.000", ""]),
        ([0.0275, 0.00123], ["0.0275", "0.0012"]),
        ([0.5, 3.14e-250, np.inf], ["0.500", "3.1e-250", "inf"]),
        ([12.0, np.nan, -3.0], ["12", "", "-3"]),
        ([True, False], ["yes", "no"]),
    ],
)
def test_numbers_are_rounded_once_and_keep_their_signs(values: list[float], texts: list[str]) -> None:
    distinct, codes = format_column(pd.Series(values))
    assert [distinct[code] for code in codes] == texts


def test_long_annotations_are_truncated_before_nodes(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("jaxpl.report.payload.MAX_BYTES", 20_000)
    result = make_numbered_result(200, np.arange(199), np.arange(1, 200), 0.5)
    texts = result.nodes[["name"]].assign(story=result.nodes["name"] * 40, kind="short")
    html = render_html(result.annotate(texts))
    assert "holds only nodes.csv without the columns &#39;story&#39;." in html
    assert '"short"' in html
    monkeypatch.setattr("jaxpl.report.payload.MAX_BYTES", 6000)
    assert re.search(r"first \d+ of 199 rows of edges.csv and \d+ of the 200 rows of nodes.csv", render_html(result))


def test_methods_state_the_steps_and_every_penalty_weight() -> None:
    layers = jaxpl.simulate(200, 12, layers=2).data
    known = pd.DataFrame({"source": ["x1"], "target": ["x2"], "penalty_weight": [0.5]})
    text = render_html(jaxpl.fit(layers, coupling="symmetric", penalty_weights=[{tuple(layers): 0.5}, known]))
    for words in ("A lenient lasso", "t statistic", "multiplied by 0.5", "Some named pairs"):
        assert words in text
