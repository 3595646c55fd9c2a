from dataclasses import dataclass, fields, replace

import numpy as np
import pytest

import jaxpl
from jaxpl.fitting.context import FitContext
from jaxpl.options import Options
from jaxpl.penalties.pair_weights import PairWeights
from jaxpl.resampling.checkpoint import Checkpoint, compute_fingerprint
from tests.studies import make_covariates, make_pair_weights, make_table, split_layers


def make_context(data=None, **options):
    return FitContext.from_data(split_layers(make_table()) if data is None else data, Options.from_keywords(options))


def test_fingerprint_depends_on_data_and_options():
    data = make_table()
    contexts = [
        make_context(),
        make_context(split_layers(data, 5)),
        make_context(split_layers(make_table(seed=1))),
        make_context(split_layers(data.rename(columns={"x1": "y"}))),
        *(make_context(penalty_weights=[{("a", "b"): weight}]) for weight in (0.5, 2, np.inf)),
        *(make_context(penalty_weights=make_pair_weights(("x1", "x2", weight))) for weight in (0.5, np.inf)),
        *(make_context(covariates=make_covariates(data, seed)) for seed in (0, 1)),
        *(make_context(groups=np.arange(len(data)) // size) for size in (2, 4)),
        make_context(transform="rank"),
        make_context(seed=1),
    ]
    assert len({compute_fingerprint(context, {}) for context in contexts}) == len(contexts)
    assert compute_fingerprint(make_context(memory="1GB", progress=False), {}) == compute_fingerprint(contexts[0], {})


def test_fingerprint_covers_all_entries_of_added_field():
    @dataclass(frozen=True)
    class Extended(PairWeights):
        added: object = None

    context = make_context()
    penalty = [getattr(context.penalty, field.name) for field in fields(PairWeights)]
    values = [None, *(np.arange(5000) == index for index in (2500, 2501)), {"a": 1}, {"a": 2}, [[1], 2], [[1, 2]]]
    assert len(
        {compute_fingerprint(replace(context, penalty=Extended(*penalty, value)), {}) for value in values}
    ) == len(values)


def test_corrupt_batch_is_recomputed(tmp_path):
    checkpoint = Checkpoint(tmp_path, make_context(), {}, "stability")
    batch = np.arange(3000.0)
    rng = np.random.default_rng(0)
    checkpoint.load_or_compute("batch", lambda: batch)
    (path,) = checkpoint.directory.iterdir()
    content = path.read_bytes()
    for index in [0, *rng.integers(0, 500, 20), *rng.integers(0, len(content), 20)]:
        for corrupted in (content[:index], content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]):
            path.write_bytes(corrupted)
            np.testing.assert_array_equal(checkpoint.load_or_compute("batch", lambda: batch), batch)
            np.testing.assert_array_equal(checkpoint.load_or_compute("batch", pytest.fail), batch)


def test_directory_with_other_result_kind_is_rejected_before_fitting(tmp_path):
    jaxpl.simulate(20, 4).save(tmp_path)
    with pytest.raises(jaxpl.InputError, match="holds a simulation result"):
        Checkpoint(tmp_path, make_context(), {}, "stability")
