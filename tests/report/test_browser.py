from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

import jaxpl
from jaxpl.report.page import render_page
from jaxpl.results.result import Result
from tests.report.browser import Browser
from tests.sample_results import TableResult, make_numbered_result

DRAWN_LABELS = "[...picture.at.keys()].map(getUniqueLabel)"


@pytest.fixture
def open_report(browser: Browser, tmp_path: Path) -> Iterator[Callable[[Result], Path]]:
    """A function that opens a result's page. Teardown checks that its script raised no error."""

    def open_result(result: Result) -> Path:
        (report := tmp_path / "report.html").write_text(render_page(result.build_report_content(), "study"), "utf-8")
        browser.open_file(report)
        return report

    yield open_result
    assert browser.read_errors() == []


@pytest.fixture
def annotated(layered: TableResult) -> TableResult:
    return layered.annotate(
        pd.DataFrame({"symbol": ["IL-6", None], "role": ["Cytokine", "β-receptor"]}, ["B", "C"]), "symbol"
    )


def locate_node(browser: Browser, node: int) -> tuple[int, int]:
    """Return a node's coordinates in the viewport."""
    box = browser.evaluate("canvas.getBoundingClientRect().toJSON()")
    x, y = browser.evaluate(f"[computeFrames()[0].x({node}), computeFrames()[0].y({node})]")
    return round(box["x"] + x), round(box["y"] + y)


@pytest.mark.parametrize("kind", ["network", "stability", "bootstrap", "edge_tests", "comparison"])
def test_tables_hold_every_number_of_the_csvs(
    browser: Browser, kind: str, request: pytest.FixtureRequest, tmp_path: Path
) -> None:
    request.getfixturevalue(kind).save(tmp_path)
    browser.open_file(tmp_path / "report.html")
    browser.evaluate(
        "nodeTable.sortBy(nodeTable.sorted), nodeTable.sortBy(nodeTable.sorted)"
    )  # back to the file's order
    for name in ("edges", "nodes"):
        saved = pd.read_csv(tmp_path / f"{name}.csv").replace("'=1+1", "=1+1")
        pages = [browser.read_table(name)]
        while sum(map(len, pages)) < len(saved):
            browser.send_keys(f"#{name} .pager button:last-child", Keys.ENTER)
            pages.append(browser.read_table(name))
        displayed = pd.concat(pages, ignore_index=True)
        for column in saved.columns.drop("layer", errors="ignore"):
            if saved[column].dtype.kind in "if":
                numbers = pd.to_numeric(displayed[column])
                np.testing.assert_allclose(numbers, saved[column], rtol=0, atol=0.0005 + 1e-7)
                np.testing.assert_array_equal(np.sign(numbers), np.sign(saved[column]))
            else:
                assert (
                    displayed[column].tolist()
                    == saved[column].map(lambda x: {True: "yes", False: "no"}.get(x, x)).tolist()
                )
    assert browser.evaluate("[window.broken, document.images.length]") == [None, 0]
    browser.set_viewport(360, 740)
    assert browser.evaluate("document.documentElement.scrollWidth") == 360
    assert browser.read_errors() == []


def test_sorting_and_filters_reach_tables_and_picture(
    browser: Browser, open_report: Callable[[Result], Path], annotated: TableResult
) -> None:
    def read_displayed_edges() -> tuple[list[str], int]:
        return browser.read_table("edges")["weight"].tolist(), browser.evaluate("picture.panes[0].edges.length")

    open_report(annotated)
    assert browser.read_table("nodes")["label"][0] == "IL-6"  # the most central
    for expected in (["0.500", "0.125", "-0.250"], ["-0.250", "0.125", "0.500"], ["0.500", "-0.250", "0.125"]):
        browser.send_keys("#edges th:nth-child(3) button", Keys.ENTER)
        assert read_displayed_edges()[0] == expected
    browser.send_keys("#filter-pair", "rna – p")
    assert read_displayed_edges() == (["-0.250"], 1)
    assert "Filter: rna – protein; 1 of 3 edges" in browser.read_text("#caption")
    browser.click("#clear")
    browser.send_keys("#filter-text", "cytokine")
    assert read_displayed_edges() == (["0.500", "-0.250"], 2)
    assert browser.read_table("nodes")["label"].tolist() == ["IL-6"]
    browser.send_keys("#filter-sign", "Positive")
    assert read_displayed_edges() == (["0.500"], 1)
    browser.send_keys("#colour", "role")
    assert browser.read_text("#legend") == "positivenegativerole:Cytokineβ-receptornone"


def test_search_selection_and_back(
    browser: Browser, open_report: Callable[[Result], Path], annotated: TableResult
) -> None:
    open_report(annotated)
    browser.send_keys("#search", "il 6" + Keys.ENTER)
    assert browser.evaluate(DRAWN_LABELS) == ["IL-6", *browser.evaluate(DRAWN_LABELS)[1:]]
    assert set(browser.evaluate(DRAWN_LABELS)) == {"IL-6", "rna:A", "protein:A"}
    box = browser.evaluate("canvas.getBoundingClientRect().toJSON()")
    assert locate_node(browser, 1) == pytest.approx((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2), abs=1)
    assert browser.evaluate("panel.getBoundingClientRect().left") >= box["right"]
    listed = browser.read_table("neighbours")[["neighbour", "layer", "weight"]]
    assert listed.to_numpy().tolist() == [["A", "rna", "0.500"], ["A", "protein", "-0.250"]]
    browser.click("#neighbours tr:last-child a")
    assert set(browser.evaluate(DRAWN_LABELS)) == {"IL-6", "protein:A", "C"}
    browser.back()
    assert browser.read_text("#selected") == "IL-6"
    browser.send_keys("#picture", Keys.ESCAPE)
    assert len(browser.evaluate(DRAWN_LABELS)) == 5
    browser.click("#reset")
    browser.send_keys("#search", "e")
    assert browser.read_text("#found a") == "E protein, set aside: constant"
    browser.click("#edges tbody tr:last-child td:nth-child(2) a")
    assert browser.read_text("#selected") == "C"
    assert browser.evaluate("canvas.getBoundingClientRect().top") > -1


def test_mouse_and_keyboard(browser: Browser, open_report: Callable[[Result], Path], network: jaxpl.Network) -> None:
    open_report(network)
    x, y = locate_node(browser, 0)
    actions = ActionChains(browser, duration=0)
    actions.w3c_actions.pointer_action.move_to_location(x, y)
    actions.perform()
    assert browser.read_text("#tip").startswith(f"{network.nodes['name'][0]}\nmodule")
    actions.click_and_hold().move_by_offset(30, 0).release().perform()
    assert locate_node(browser, 0) == (x + 30, y)
    browser.send_keys("#picture", Keys.LEFT)
    assert locate_node(browser, 0) == (x + 90, y)
    origin = ScrollOrigin.from_viewport(x, y)
    actions.scroll_from_origin(origin, 0, -200).perform()
    assert browser.evaluate("view.zoom") == 1
    actions.key_down(Keys.CONTROL).perform()
    actions.scroll_from_origin(origin, 0, -200).perform()
    actions.key_up(Keys.CONTROL).perform()
    assert browser.evaluate("view.zoom") > 1.2
    browser.send_keys("#limit", Keys.LEFT)
    assert browser.read_text("#shown") == f"strongest {len(network.edges) - 1} edges"
    browser.send_keys("#copy", " ")
    assert browser.evaluate("getSelection().toString()").startswith("We estimated a Gaussian graphical model")


def test_touch_gestures_and_sticky_name_columns(
    browser: Browser, open_report: Callable[[Result], Path], annotated: TableResult
) -> None:
    open_report(annotated)
    browser.set_viewport(360, 900)
    browser.trace_touches([locate_node(browser, 1)])
    assert browser.read_text("#selected") == "IL-6"
    assert browser.evaluate("panel.getBoundingClientRect().top >= canvas.getBoundingClientRect().bottom")
    x, y = locate_node(browser, 1)
    browser.trace_touches([(x - 20, y), (x - 40, y), (x - 80, y)], [(x + 20, y), (x + 40, y), (x + 80, y)])
    assert browser.evaluate("view.zoom") > 1.5
    second = "document.querySelector('#edges .name + .name').getBoundingClientRect().left"
    before = browser.evaluate(second)
    browser.evaluate("document.querySelector('#edges .scroll').scrollLeft = 1000")
    assert browser.evaluate(second) == pytest.approx(before, abs=1)
    source, target = browser.evaluate(
        "[...document.querySelectorAll('#edges th.name')].map((cell) => cell.getBoundingClientRect())"
    )
    assert 0 < source["left"] < source["right"] <= target["left"] + 1 < 180


def test_saved_pictures_have_legend_and_caption(
    browser: Browser, open_report: Callable[[Result], Path], annotated: TableResult
) -> None:
    open_report(annotated)
    browser.evaluate("void (HTMLAnchorElement.prototype.click = function () { window.saved = this })")
    browser.evaluate("void (URL.createObjectURL = (blob) => void blob.text().then((text) => (window.svg = text)))")
    browser.send_keys("#filter-sign", "Negative")
    browser.click("#save-svg")
    svg = ElementTree.fromstring(browser.evaluate("window.svg"))
    for words in ("IL-6", "positive", "protein", "Filter: Negative; 1 of 3 edges."):
        assert words in " ".join(svg.itertext())
    browser.click("#save-png")
    assert browser.evaluate("saved.download") == "rna, protein.png"
    height = "new DataView(decodeArray({type: 'u1', bytes: saved.href.split(',')[1]}).buffer).getUint32(20)"
    assert browser.evaluate(height) == 2 * float(svg.attrib["height"]) > 2 * browser.evaluate("canvas.clientHeight")


def test_edge_sets_share_one_layout(
    browser: Browser, open_report: Callable[[Result], Path], annotated: TableResult
) -> None:
    open_report(replace(annotated, edge_sets={"first": annotated.edges[:1], "second": annotated.edges[1:]}))
    assert browser.evaluate("picture.panes.map((pane) => [pane.set.title, pane.edges.length])") == [
        ["first", 1],
        ["second", 2],
        ["", 3],
    ]
    assert (
        len({round(x, 6) for x in browser.evaluate("computeFrames().map((frame) => frame.x(2) - frame.box.left)")}) == 1
    )


def test_400_000_edges_fit_in_5_mb_and_open_on_the_core(
    browser: Browser, open_report: Callable[[Result], Path]
) -> None:
    source, target = np.random.default_rng(0).integers(12_625, size=(2, 400_000))
    assert (
        open_report(make_numbered_result(12_625, source, target, np.linspace(0.9, 0.01, 400_000))).stat().st_size < 5e6
    )
    assert "most tightly linked modules" in browser.read_text("#caption")
    assert "first 150,000 of 400,000 rows" in browser.read_text("#left-out")
    browser.send_keys("#edges th:nth-child(3) button", Keys.ENTER * 2)
    assert browser.read_table("edges")["weight"][0] == "0.566"
    browser.send_keys("#search", "N 12000" + Keys.ENTER)
    ends = np.column_stack([source, target])[:150_000]
    assert set(browser.evaluate(DRAWN_LABELS)) == {f"n{node}" for node in ends[(ends == 12000).any(axis=1)].ravel()}
