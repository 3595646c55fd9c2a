import numpy as np

from jaxpl.parallel import BLOCK_CELLS, map_row_chunks, map_rows


def test_nested_parallel_maps_do_not_deadlock():
    values = np.ones((16, BLOCK_CELLS // 4))
    totals = map_row_chunks(lambda _: map_rows(lambda rows: rows.sum(axis=1), values).sum(), values.shape)
    assert totals == [values.size] * 4
