import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qiskit_qcl.data.dataset import Samples, check_samples
from qiskit_qcl.data.splits import split_samples
from qiskit_qcl.errors import DataError, UsageError


def split_indexed_samples(*class_sizes, **options):
    """Split classes of the given sizes. Each sample's only feature is its index."""
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    return split_samples("toy", np.arange(len(labels))[:, None], labels, **options)


def get_split_sizes(data):
    return len(data.train), len(data.validation), len(data.test)


def get_sample_ids(samples):
    return samples.x[:, 0].tolist()


@pytest.mark.parametrize(
    ("class_sizes", "options", "expected"),
    [
        ((500, 500), {}, (700, 100, 200)),
        ((500, 500), {"train_size": 750}, (750, 50, 200)),
        ((500, 500), {"train_size": 800}, (800, 0, 200)),
        ((500, 500), {"validation_size": 0, "test_size": 0}, (1000, 0, 0)),
        ((15000, 15000), {}, (22000, 2000, 6000)),
        ((3, 3), {}, (4, 0, 2)),
        ((1, 1), {}, (2, 0, 0)),
        ((50, 50), {"test": (np.zeros((7, 1)), [0, 1, 0, 1, 0, 1, 0])}, (90, 10, 7)),
    ],
)
def test_split_samples_size_options_give_expected_sizes(class_sizes, options, expected):
    assert get_split_sizes(split_indexed_samples(*class_sizes, **options)) == expected


@given(st.lists(st.integers(2, 200), min_size=2, max_size=5), st.integers(0, 99))
def test_split_samples_any_class_sizes_gives_stratified_partition(class_sizes, seed):
    data = split_indexed_samples(*class_sizes, seed=seed)
    assert sorted(get_sample_ids(data.train) + get_sample_ids(data.validation) + get_sample_ids(data.test)) == list(
        range(sum(class_sizes))
    )
    assert set(data.train.y) == set(data.test.y) == set(range(len(class_sizes)))
    for samples in data.train, data.validation, data.test:
        assert samples.y.dtype == np.int64
        np.testing.assert_array_equal(
            np.searchsorted(np.cumsum(class_sizes), get_sample_ids(samples), side="right"), samples.y
        )
        expected_counts = np.array(class_sizes) * len(samples) / sum(class_sizes)
        np.testing.assert_allclose(
            np.bincount(samples.y, minlength=len(class_sizes)), expected_counts, atol=len(class_sizes)
        )


def test_split_samples_seed_determines_split():
    assert get_sample_ids(split_indexed_samples(30, 30, seed=1).test) == get_sample_ids(
        split_indexed_samples(30, 30, seed=1).test
    )
    assert set(get_sample_ids(split_indexed_samples(30, 30, seed=1).test)) != set(
        get_sample_ids(split_indexed_samples(30, 30, seed=2).test)
    )


def test_split_samples_test_split_is_nested_and_independent_of_other_sizes():
    default_ids = get_sample_ids(split_indexed_samples(300, 100).test)
    assert get_sample_ids(split_indexed_samples(300, 100, train_size=17, validation_size=90).test) == default_ids
    assert get_sample_ids(split_indexed_samples(300, 100, test_size=10).test) == default_ids[:10]


def test_split_samples_larger_test_size_preserves_training_split():
    small, large = (
        split_indexed_samples(300, 100, train_size=50, validation_size=20, test_size=size) for size in (10, 330)
    )
    assert get_sample_ids(small.train) == get_sample_ids(large.train)
    assert not set(get_sample_ids(small.train) + get_sample_ids(small.validation)) & set(get_sample_ids(large.test))


@pytest.mark.parametrize(
    ("labels", "expected_labels", "expected_indices"),
    [
        ([10, 2, 1.0, 2.0], ("1", "2", "10"), [2, 1, 0, 1]),
        (np.array([0.1, -1, 0.1, 3], np.float32), ("-1", "0.1", "3"), [1, 0, 1, 2]),
        (["b", "10", "9", "1.0e+01"], ("9", "10", "b"), [2, 1, 0, 1]),
        (["1.1", "1.10", "01", "1"], ("01", "1", "1.1", "1.10"), [2, 3, 0, 1]),
        (np.array([b"x", b"y", b"y", b"x"]), ("x", "y"), [0, 1, 1, 0]),
        ([True, False, True, True], ("False", "True"), [1, 0, 1, 1]),
        (["caf\u00e9", "cafe\u0301", " tea", "tea"], ("caf\u00e9", "tea"), [0, 0, 1, 1]),
    ],
)
def test_split_samples_any_label_type_is_normalized_and_sorted(labels, expected_labels, expected_indices):
    data = split_samples("toy", np.arange(4)[:, None], labels, test_size=0)
    assert data.labels == expected_labels
    assert data.train.y[np.argsort(get_sample_ids(data.train))].tolist() == expected_indices


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_size": 81}, r"101 samples \(81 training \+ 20 test\), but there are 100"),
        ({"test_size": 500}, "500 test.*there are 100"),
        ({"validation_size": 79}, "101 samples.*there are 100"),
        ({"train_size": 1}, "at least 2"),
        ({"test_size": -1}, "at least 0, not -1"),
        ({"seed": -1}, "seed"),
        ({"test": (np.zeros((2, 1)), [0, 1]), "test_size": 3}, "3 test samples, but there are 2"),
    ],
)
def test_split_samples_invalid_sizes_are_rejected(options, message):
    with pytest.raises(UsageError, match=message):
        split_indexed_samples(50, 50, **options)


@pytest.mark.parametrize(
    ("labels", "test", "message"),
    [
        ([0, 0, 0], None, "two classes"),
        ([0, 1], None, "3 train samples, but 2 labels"),
        ([0, None, 1], None, "sample 1 has no label"),
        (np.array([0, 1, np.nan]), None, "sample 2 has no label"),
        ([0, 1, 1], (np.ones((1, 2)), [7]), "no training sample has class '7'"),
        ([0, 1, 1], (np.ones((1, 3)), [0]), r"\(2,\).*\(3,\)"),
    ],
)
def test_split_samples_invalid_labels_are_rejected(labels, test, message):
    with pytest.raises(DataError, match=message):
        split_samples("toy", np.ones((3, 2)), labels, test=test)


def test_subset_imbalanced_classes_is_stratified():
    samples = Samples(np.arange(100)[:, None], np.repeat([0, 1], [80, 20]))
    assert np.bincount(samples.subset(20, 3).y).tolist() == [16, 4]
    with pytest.raises(UsageError, match=r"101.*100"):
        samples.subset(101, 0)


@pytest.mark.parametrize(("value", "reason"), [(0, "is blank"), (np.nan, "missing"), (np.inf, "infinite")])
def test_check_samples_invalid_sample_error_names_sample(value, reason):
    x = np.ones((4, 2, 2))
    x[2] = value
    with pytest.raises(DataError, match=f"image 2 .*{reason}"):
        check_samples(x, lambda index: f"image {index}")
