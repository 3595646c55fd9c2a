import pandas as pd
import pytest

import jaxpl
from benchmarks import baselines, matrix
from benchmarks.jobs import JOBS, SHAPES
from jaxpl.cli import main
from tests.studies import N, P


@pytest.mark.usefixtures("short_case_dropping")
@pytest.mark.parametrize("job", JOBS, ids=" ".join)
def test_matrix_job_converges(job, tmp_path):
    run_job, _, (shape, *_) = JOBS[job]
    data = SHAPES[shape][0](N, 300 if shape == "sparse" else P)
    if job[1] == "command":
        assert main(list(map(str, matrix.prepare_command(job, data, tmp_path)[1]))) == 0
    result = jaxpl.load(tmp_path / "out") if job[1] == "command" else run_job(data)
    assert result.converged
    assert len(result.edges) or job[0] == "comparison"  # its groups are alike


def test_summary_excludes_cells_without_real_peer(tmp_path):
    ratios = {"ratio, first": [0.5, 8.0, 900.0], "ratio, warm": [3.0, 27.0, 900.0], "its time": [0.1, 2.0, 50.0]}
    names = {"job": list("abc"), "interface": "function", "shape": "tiny"}
    table = pd.DataFrame(names | {"baseline": ["pyhuge", "glmnet", baselines.SKLEARN_LOOP]} | ratios)
    headline = next(matrix.summarise_ratios(table))
    assert [headline[key] for key in ("ratio, first", "ratio, warm", "lost, first")] == pytest.approx([2, 9, 1])
    matrix.plot_ratios(table, tmp_path / "matrix.png")
    assert (tmp_path / "matrix.png").read_bytes().startswith(b"\x89PNG")
