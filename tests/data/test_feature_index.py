"""The rules that resolve a name to a feature, and the options that use them."""

import numpy as np
import pytest

from jaxpl.data.feature_index import UNKNOWN, FeatureIndex
from jaxpl.errors import InputError

INDEX = FeatureIndex(
    np.array(["TP53", "7157", "MYC (row 3)", "MYC (row 4)", "TP53", "1.0"], object),
    np.array(["rna", "rna", "rna", "rna", "protein", "protein"], object),
    np.array(["p53", "entrez", "myc", "myc", "p53", "one"], object),
)


def test_names_qualified_names_numbers_and_unique_aliases_are_keys():
    keys = ["protein:TP53", "rna:7157", 7157.0, " 7157 ", 1.0, "one", "absent"]
    assert INDEX.find_indices(keys, "pairs").tolist() == [4, 1, 1, 1, 5, 5, UNKNOWN]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("TP53", "pairs names 'TP53', which is in several layers: did you mean 'rna:TP53', 'protein:TP53'"),
        ("myc", "label of several features"),
        ("tp53", "no feature: did you mean 'rna:TP53', 'protein:TP53'"),
    ],
)
def test_ambiguous_or_unknown_key_is_rejected_with_suggestions(key, message):
    with pytest.raises(InputError, match=message):
        INDEX.require_indices([key], "pairs")


def test_selection_includes_every_copy_of_a_name():
    is_selected, unknown = INDEX.select_features(["TP53", "MYC", "absent"])
    assert np.flatnonzero(is_selected).tolist() == [0, 2, 3, 4]
    assert unknown == ["absent"]


def test_qualified_key_overrides_the_bare_name():
    assert INDEX.match_keys(["TP53", "protein:TP53", 7157]).tolist() == [0, 2, UNKNOWN, UNKNOWN, 1, UNKNOWN]
