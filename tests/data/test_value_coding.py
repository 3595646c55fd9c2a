"""Labels and numbers get the same codes in the fit and in new samples."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl.data.new_samples import encode_samples
from jaxpl.data.preparation import prepare_dataset
from jaxpl.options import Options
from tests.studies import N, make_table


def prepare_with_column(column, **options):
    """Return a dataset whose first feature is `column`, repeated."""
    return prepare_dataset(make_table_with_column(column), Options(**options))


def make_table_with_column(column):
    return make_table().assign(x1=pd.Series(column).array.take(np.arange(N) % len(column)))


def encode_column(dataset, column):
    return encode_samples(make_table_with_column(column), None, dataset.features, np.empty((0, N)))[0][
        0, : len(column)
    ].tolist()


@pytest.mark.parametrize(
    "states",
    [
        ("Unchecked", "Checked"), ("Incorrect", "Correct"), ("Disagree", "Agree"), ("Not selected", "Selected"),
        ("Strongly disagree", "Strongly agree"), ("non-carrier", "carrier"), ("Never employed", "Employed"),
        ("Doesn't apply", "Applies"), ("impossible", "possible"), ("No pain", "Migraine"), ("wrong", "right"),
        ("disease-free", "disease"), ("without aura", "aura"), ("nein", "ja"), ("2.5mg", "25mg"), ("A", "AB"),
        ("inpatient", "outpatient"), ("control", "non-control"), (2.5, 25),
    ],
)  # fmt: skip
def test_upper_state_is_coded_as_one(states):
    for order in (1, -1):
        dataset = prepare_with_column(states[::order])
        assert list(dataset.values[0, :2]) == [0, 1][::order]
        assert encode_column(dataset, states[1:]) == [1] and encode_column(dataset, states[:1]) == [0]


@pytest.mark.parametrize(
    "labels", [["placebo", "2.5mg", "25mg"], ["A", "AB", "B"], ["AA", "Aa", "aa"], ["day-1", "day 1", "day 2"]]
)
def test_similar_labels_stay_distinct_levels(labels):
    assert sorted(prepare_with_column(labels).features.get_level_labels(0)) == sorted(labels)


@pytest.mark.parametrize(("states", "new"), [([0, 2.5], [25]), (["placebo", "2.5mg"], ["25mg"]), ([0.5, 1, 2], ["a"])])
def test_unseen_state_is_rejected(states, new):
    with pytest.raises(jaxpl.InputError, match=f"'x1' has the value '{new[0]}'"):
        encode_column(prepare_with_column(states), new)


def make_ordered(cells, levels=None):
    return pd.Categorical(cells, levels or cells, ordered=True)


@pytest.mark.parametrize("levels", [["mild", "grave"], ["yes", "no"], [2, 1]])
@pytest.mark.parametrize("family", ["auto", "gaussian"])
def test_order_of_two_levels_is_respected(levels, family):
    dataset = prepare_with_column(make_ordered(levels), family=family)
    assert list(dataset.values[0, :2]) == encode_column(dataset, levels) == [0, 1]


@pytest.mark.parametrize("levels", [["low", "mid", "high", "top"], [10, 20, 30, 50], ["0", "1", "2", "3+"]])
def test_ordered_category_keeps_its_codes(levels):
    dataset = prepare_with_column(make_ordered(levels))
    for new in (make_ordered(levels[1:]), make_ordered(levels[1:], levels[::-1]), levels[1:]):
        assert encode_column(dataset, new) == [1, 2, 3]
    assert encode_column(dataset, make_ordered(levels[2:], levels)) == [2, 3]
    with pytest.raises(jaxpl.InputError, match="'other'"):
        encode_column(dataset, ["other"])


def test_ordered_numbers_are_values_except_in_format_1():
    dataset = prepare_with_column([10, 20, 30])
    assert encode_column(dataset, make_ordered([10, 20, 30])) == [10, 20, 30]
    format_1_features = replace(dataset.features, layers=[replace(dataset.features.layers[0], lacks_orders=True)])
    assert encode_column(replace(dataset, features=format_1_features), make_ordered([10, 20, 30])) == [0, 1, 2]


@pytest.mark.parametrize(
    ("values", "code"),
    [
        *(([1, 2, 3, 4, 5], code) for code in (99, 999, 9999, -9, -99)),
        ([1, 2, 3, 98], 99), (range(11), -9), ([-3, 0, 3], -9), (range(18, 90), 999), ([18.5, 24.1, 31.7], -99),
    ],
)  # fmt: skip
def test_extreme_code_is_rejected_unless_the_family_is_declared(values, code):
    with pytest.raises(jaxpl.InputError, match=f"'x1'.*--missing-values=[\\d,]*{code}.*--family x1=gaussian"):
        prepare_with_column([*values, code])
    assert code in prepare_with_column([*values, code], family={"x1": "gaussian"}).values[0]


@pytest.mark.parametrize("values", [range(18, 100), [90, 92, 99], range(-9, 10), [0, 25, 50, 75, 99], [1, 2, 3, 40]])
def test_in_range_value_is_not_a_missing_code(values):
    assert list(prepare_with_column(list(values)).values[0, : len(values)]) == list(values)


def adjust_for_values(values, **options):
    column = pd.Series(np.resize(np.array(values, object), N), make_table().index, name="site").infer_objects()
    dataset = prepare_dataset(make_table(), Options(covariates=column, **options))
    return len(dataset.terms) - 1, " ".join(dataset.notes)


@pytest.mark.parametrize("template", ["{:03}", "1{:02}", "{}e1x"])
def test_text_ids_are_categories(template):
    terms, notes = adjust_for_values([template.format(site) for site in range(12)])
    assert terms == 11 and "'site' (12 levels)" in notes
    assert adjust_for_values(["007", "07", "7"])[0] == 2


def test_integer_covariate_encoding_is_reported_and_can_be_overridden():
    terms, notes = adjust_for_values(range(1, 13))
    assert terms == 1 and "'site' (a slope)" in notes and "--covariate-kinds site=categorical" in notes
    terms, notes = adjust_for_values(range(1, 13), covariate_kinds={"site": "categorical"})
    assert terms == 11 and "--covariate-kinds" not in notes
    terms, notes = adjust_for_values(range(6, 12))
    assert terms == 5 and "'site' (6 levels)" in notes and "covariate_kinds={'site': 'numeric'}" in notes
    assert adjust_for_values(range(6, 12), covariate_kinds="numeric")[0] == adjust_for_values(["1.5", "2", "7"])[0] == 1
    with pytest.raises(jaxpl.InputError, match="names 'sight'"):
        adjust_for_values(range(3), covariate_kinds={"sight": "numeric"})
    with pytest.raises(jaxpl.InputError, match="text in row 2"):
        adjust_for_values([1, "two"], covariate_kinds="numeric")


def test_missing_code_in_a_covariate_is_rejected():
    with pytest.raises(jaxpl.InputError, match="'site' has the value -99.*site=numeric"):
        adjust_for_values([*range(20, 70), -99])
    assert adjust_for_values([*range(20, 70), -99], covariate_kinds={"site": "numeric"})[0] == 1


@pytest.mark.parametrize("new", [[2, 3], [2.0, 3.0], ["02", "03"]])
def test_numeric_level_is_matched_in_any_format(new):
    dataset = prepare_dataset(make_table(), Options(covariates=np.arange(N) % 3 + 1))
    terms = encode_samples(make_table().head(2), new, dataset.features, np.empty((0, N)))[1]
    assert terms.tolist() == [[1, 1], [1, 0], [0, 1]]
