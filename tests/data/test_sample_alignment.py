"""The alignment of layers, covariates and labels by sample."""

import numpy as np
import pandas as pd
import pytest

import jaxpl
from jaxpl.data.preparation import prepare_dataset
from jaxpl.options import Options
from tests.studies import N, assert_same_network, make_covariates, make_table, split_layers


def prepare_with_labels(data, by=None, **options):
    return prepare_dataset(data, Options(**options), by)


def make_keyed_table(n=30):
    """Return a table in which every column identifies the sample."""
    key = np.arange(n)
    return pd.DataFrame({"u": key + 0.5, "v": np.cos(key), "w": -(key**2) - 0.5, "x": np.sin(key), "key": key})


def assert_labels_match_samples(dataset):
    key = (dataset.values[0] - 0.5).astype(int)
    np.testing.assert_array_equal(dataset.values[2], -(key**2) - 0.5)
    np.testing.assert_allclose(dataset.terms[1], key - key.mean())
    np.testing.assert_array_equal(dataset.groups, np.unique(key, return_inverse=True)[1])
    np.testing.assert_array_equal(dataset.strata, dataset.groups)
    assert list(dataset.by) == list(map(str, key))


INDEXES = {
    "kept": lambda frame, rng: frame,
    "reset": lambda frame, rng: frame.reset_index(drop=True),
    "renumbered": lambda frame, rng: frame.set_axis(rng.permutation(len(frame))),
    "from one": lambda frame, rng: frame.set_axis(range(1, len(frame) + 1)),
    "digits": lambda frame, rng: frame.set_axis(rng.permutation(len(frame)).astype(str)),
    "text": lambda frame, rng: frame.rename(index="s{}".format),
}


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("seed", range(2))
def test_labels_match_samples_under_any_index_and_order(index, seed):
    rng = np.random.default_rng(seed)
    frame = INDEXES[index](make_keyed_table().sample(frac=1 if seed % 2 else 0.8, random_state=seed), rng)
    data, key = frame.drop(columns="key"), frame["key"]
    left, right = split_layers(data).values()
    in_order = [key, key.to_frame(), key.to_numpy(), key.tolist(), key.array]
    cases = [(data, label) for label in [*in_order, key.sample(frac=1, random_state=1)]]
    cases += [({"a": left, "b": right.to_numpy()}, label) for label in in_order]
    cases += [({"a": left.to_numpy(), "b": right}, label) for label in in_order]
    cases += [({"a": left, "b": right.iloc[::-1]}, key), (data.to_numpy(), key.to_numpy()), (frame, "key")]
    cases += [({"a": left, "b": right, "c": key.iloc[::-1].to_frame()}, ["key"])]
    for inputs, label in cases:
        assert_labels_match_samples(prepare_with_labels(inputs, label, covariates=label, groups=label, strata=label))


def test_series_of_the_full_table_is_matched_to_a_filtered_table():
    frame = make_keyed_table()
    data, key = frame.drop(columns="key").iloc[:4:-1], frame["key"]
    assert_labels_match_samples(prepare_with_labels(data, key, covariates=key, groups=key, strata=key))


def test_fits_and_predictions_ignore_the_order_of_rows():
    data = make_table().reset_index(drop=True)
    batch = make_covariates(data)["batch"]
    data = data.add(3.0 * (batch == 2), axis=0)
    network, order = jaxpl.fit(data, alpha=0.08, covariates=batch), np.random.default_rng(0).permutation(N)
    shuffled, labels = data.iloc[order], batch.to_numpy()[order]
    other = jaxpl.fit(shuffled, alpha=0.08, covariates=labels)
    assert_same_network(other, network)
    np.testing.assert_allclose(other.predict(shuffled, labels).sort_index(), network.predict(data, batch), atol=1e-2)
    assert network.score(shuffled, labels) == pytest.approx(network.score(data, batch))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (lambda data, key: (data.to_numpy(), key.iloc[::-1]), "disagree.*no sample ids"),
        (lambda data, key: (data.iloc[5:].reset_index(drop=True), key), "disagree.*reset_index"),
        (lambda data, key: (data.iloc[5:].to_numpy(), key), "disagree"),
        (lambda data, key: (data, key.set_axis(range(30, 0, -1))), "disagree.*out of order"),
        (lambda data, key: (data.set_axis([*range(15), *range(15)]), key), "disagree.*row numbers"),
        (lambda data, key: (data.iloc[::-1].rename(index=str), key), "disagree.*row numbers"),
        (lambda data, key: ({"a": data, "b": data.iloc[::-1]}, key.to_numpy()), "could follow either"),
        (lambda data, key: ({"a": data.to_numpy(), "b": data.iloc[5:]}, key), "layer 'a' has 30 rows"),
        (lambda data, key: ({"a": data, "b": data.iloc[5:].reset_index(drop=True)}, key), "share no sample ids"),
        (lambda data, key: (data, "keys"), "'keys', which is no column"),
        (lambda data, key: ({"a": data.assign(k=key), "b": data.assign(k=-key)}, "k"), "two such columns"),
    ],
)
@pytest.mark.parametrize("option", ["covariates", "groups", "strata", "by"])
def test_ambiguous_matches_are_rejected(case, message, option):
    frame = make_keyed_table()
    data, label = case(frame.drop(columns="key"), frame["key"])
    with pytest.raises(jaxpl.InputError, match=message):
        prepare_with_labels(data, **{option: label})


def test_named_columns_are_not_nodes():
    data = make_table()
    inputs = make_covariates(data)
    joined = data.join(inputs).assign(subject=[f"p{row // 4}" for row in range(N)])
    network = jaxpl.fit(joined, alpha=0.08, covariates=["age", "batch"], groups="subject")
    expected = jaxpl.fit(data, alpha=0.08, covariates=inputs)
    assert_same_network(network, expected, atol=1e-6)
    assert (
        network.score(joined) == network.score(joined, ["age", "batch"]) == pytest.approx(expected.score(data, inputs))
    )
    assert list(joined.columns[-3:]) == ["age", "batch", "subject"]


def test_names_in_an_anndata_are_columns_of_obs():
    anndata, frame = pytest.importorskip("anndata"), make_keyed_table().iloc[::-1].rename(index="s{}".format)
    cells = anndata.AnnData(frame.drop(columns="key"), obs=frame[["key"]])
    assert_labels_match_samples(prepare_with_labels(cells, "key", covariates=["key"], groups="key", strata="key"))


def test_row_labels_may_equal_column_names():
    dataset = prepare_with_labels(make_keyed_table(), groups=15 * ["u", "v"])
    assert list(dataset.groups) == 15 * [0, 1] and len(dataset.names) == 5


def test_by_labels_match_dropped_and_resampled_rows():
    data = make_keyed_table().assign(v=lambda frame: frame["v"].where(frame["key"] > 2))
    arm = pd.Categorical(15 * ["treated", "control"], ["treated", "unused", "control"])
    dataset = prepare_with_labels(data, arm, missing="drop")
    assert list(dataset.by.categories) == ["treated", "control"] and list(dataset.by) == list(arm[3:])
    assert list(dataset.resample(np.array([1, 1, 0])).by) == ["treated", "treated", "control"]
    for blank in (None, np.nan, " "):
        with pytest.raises(jaxpl.InputError, match=r"by has no label in row 30 \(sample '29'\)"):
            prepare_with_labels(data, [*arm[:-1], blank])


def test_ids_missing_from_a_layer_are_reported():
    layers = split_layers(make_table())
    notes = " ".join(prepare_with_labels(layers | {"b": layers["b"].rename(index={"s17": "s_17"})}).notes)
    assert "'a' lacks 1 of the 201 samples: 's_17'" in notes and "'b' lacks 1 of the 201 samples: 's17'" in notes
    assert "look alike" in notes
