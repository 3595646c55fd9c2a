"""Missing codes by column."""

import numpy as np
import pandas as pd
import pytest

from jaxpl.errors import InputError
from jaxpl.io.reader import read_table

CONTENT = "id,age,Q1,Q2,income\n999,999.0,9,1,999\nb,9,refused,2,9\nc,40,3,9,5\n"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_codes_apply_only_to_their_columns(write_file, suffix):
    path = write_file(CONTENT)
    if suffix == "parquet":
        pytest.importorskip("pyarrow")
        pd.read_csv(path).to_parquet(path := path.with_suffix(".parquet"))
    table = read_table(path, missing_values={"age": 999, "Q*": ["9", "refused"], "i*": ["5"]})
    assert list(table.index) == ["999", "b", "c"]
    np.testing.assert_array_equal(table, [[np.nan, np.nan, 1, 999], [9, np.nan, 2, 9], [40, 3, np.nan, np.nan]])


def test_codes_apply_to_features_in_rows(write_file):
    path = write_file("gene,s1,s2,s3\nTP53,0,nd,2\nMYC,0,1,2\n")
    table = read_table(path, missing_values={"TP53": ["0", "nd"], "s3": ["2"]})
    np.testing.assert_array_equal(table, [[np.nan, 0], [np.nan, 1], [np.nan, np.nan]])


def test_code_is_removed_from_ordered_levels(tmp_path):
    pytest.importorskip("pyarrow")
    column = pd.Categorical(["low", "unsure", "high"], ["low", "high", "unsure"], ordered=True)
    pd.DataFrame({"a": column, "b": column}).to_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet", missing_values={"a": ["unsure"]}, columns=["a", "b"])
    assert list(table["a"].cat.categories) == ["low", "high"] and table.isna().sum().tolist() == [1, 0]


def test_unknown_column_is_rejected(write_file):
    with pytest.raises(InputError, match="--missing-values .*matches 'Age'"):
        read_table(write_file(CONTENT), missing_values={"Age": ["999"]})
