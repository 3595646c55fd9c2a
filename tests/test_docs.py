import doctest
import re
import shlex
from dataclasses import fields
from pathlib import Path

import matplotlib
import pytest

import jaxpl
from jaxpl import api
from jaxpl.cli import main
from jaxpl.model import objectives
from jaxpl.options import Options

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.usefixtures("short_case_dropping")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    names = {}
    for language, code in re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
        for line in code.replace("\\\n", "").splitlines():
            if language == "sh" and line.startswith("jaxpl "):
                assert main(shlex.split(line, comments=True)[1:]) == 0, line
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", text):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_reference_lists_every_name_and_option():
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    for name in [*jaxpl.__all__, *(option.name for option in fields(Options))]:
        assert f"`{name}" in text
    assert all(getattr(jaxpl, name).__name__ == name for name in jaxpl.__all__)


@pytest.mark.parametrize("module", [api, objectives])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_are_stored_with_figures_and_without_errors(path):
    notebook = pytest.importorskip("nbformat").read(path, as_version=4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert all(output.output_type != "error" for output in outputs)


def test_first_notebook_runs(tmp_path):
    """The others take minutes together. `make notebooks` runs them all, and stops at an error."""
    nbclient = pytest.importorskip("nbclient")
    notebook = pytest.importorskip("nbformat").read(min(ROOT.glob("notebooks/*.ipynb")), as_version=4)
    executed = nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in executed.cells for output in cell.get("outputs", []))
