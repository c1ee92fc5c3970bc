import numpy as np

from qiskit_qcl.data import named
from qiskit_qcl.data.sources import load


def test_named_cache_valid_archive_with_other_labels_is_regenerated(tmp_path, monkeypatch):
    monkeypatch.setenv("QCL_CACHE_DIR", str(tmp_path))
    expected = load("spt").test
    (cache_path,) = tmp_path.rglob("*.npz")
    with np.load(cache_path) as archive:
        arrays = {name: array[::-1] if name.startswith("y") else array for name, array in archive.items()}
    np.savez(cache_path, **arrays)
    actual = load("spt").test
    np.testing.assert_array_equal(actual.x, expected.x)
    np.testing.assert_array_equal(actual.y, expected.y)

    monkeypatch.delattr(named, "generate_spt_arrays")
    np.testing.assert_array_equal(load("spt").test.y, expected.y)


def test_data_directory_file_replaced_in_one_process_is_read_again(tmp_path, monkeypatch):
    monkeypatch.setenv("QCL_DATA_DIR", str(tmp_path))
    for sample_count in (20, 30):
        images = np.random.default_rng(0).integers(1, 256, (sample_count, 4, 4), np.uint8)
        labels = np.arange(sample_count) % 2
        np.savez(tmp_path / "mnist.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
        assert len(load("mnist").test) == sample_count
