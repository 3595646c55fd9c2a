import ast
from collections.abc import Iterator
from pathlib import Path

import pytest

import jaxpl

PACKAGE = Path(__file__).parents[1] / "jaxpl"
ORDER = """
errors memory progress parallel families options penalties model io runtime data design solver stats selection fitting
graph records analysis report results simulation resampling inference api estimators __init__ cli __main__
""".split()  # noqa: SIM905


def iterate_dependencies(source: str) -> Iterator[str]:
    """Yield the top-level package of each import from jaxpl, in any scope. `__version__` is no dependency."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(module=module, names=aliases, level=level):
                assert not level, "imports are absolute"
                paths = [f"{module}.{alias.name}" for alias in aliases]
            case ast.Import(names=aliases):
                paths = [alias.name for alias in aliases]
            case ast.Attribute(value=ast.Name(id="jaxpl"), attr=name):
                paths = [f"jaxpl.{name}"]
            case _:
                continue
        for name in (path.split(".")[1] for path in paths if path.startswith("jaxpl.")):
            if name in jaxpl.__all__:
                yield "__init__"
            elif not name.startswith("__"):
                yield name


def test_imports_follow_package_order() -> None:
    import_count = 0
    for path in PACKAGE.rglob("*.py"):
        rank = ORDER.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        for dependency in iterate_dependencies(path.read_text(encoding="utf-8")):
            assert ORDER.index(dependency) <= rank, f"{path} imports jaxpl.{dependency}"
            import_count += 1
    assert import_count > 100


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def draw():\n    from jaxpl.report.plots import plot_path", ["report"]),
        ("from jaxpl import memory, __version__", ["memory"]),
        ("import jaxpl.results.network", ["results"]),
        ("import jaxpl\njaxpl.load(path)", ["__init__"]),
    ],
)
def test_every_form_of_import_is_a_dependency(source: str, expected: list[str]) -> None:
    assert list(iterate_dependencies(source)) == expected
