import json
from dataclasses import asdict

import jaxpl
from jaxpl.stats.constants import CONSTANTS
from tests.studies import make_table


def test_constants_are_saved_with_the_run(tmp_path):
    jaxpl.fit(make_table()).save(tmp_path)
    assert json.loads((tmp_path / "run.json").read_text(encoding="utf-8"))["constants"] == asdict(CONSTANTS)
    assert jaxpl.load(tmp_path).run["constants"]["max_null_edge_fraction"] == 0.09
