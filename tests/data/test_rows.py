import numpy as np
import pandas as pd
import pytest
from PIL import Image

from qiskit_qcl.data.arrays import as_samples
from qiskit_qcl.data.inputs import read_inputs
from qiskit_qcl.data.rows import infer_row_image_shape, is_state_batch
from qiskit_qcl.data.sources import as_dataset, load
from qiskit_qcl.errors import DataError, UsageError

COLOUR_IMAGES = np.random.default_rng(0).integers(1, 256, size=(10, 8, 8, 3), dtype=np.uint8)
FLAT_ROWS = {
    "planes": COLOUR_IMAGES.transpose(0, 3, 1, 2).reshape(10, -1),
    "interleaved": COLOUR_IMAGES.reshape(10, -1),
}
Y = np.arange(10) % 2


@pytest.mark.parametrize(
    ("x", "image_size", "expected_shape", "expected_is_state"),
    [
        (COLOUR_IMAGES, None, (8, 8, 3), False),
        (np.ones((2, 64)), None, (8, 8), False),
        (np.ones((2, 16)), None, None, False),
        (np.ones((2, 16)), 2, (4, 4), False),
        (-np.ones((2, 64)), None, None, False),
        (-np.ones((2, 192)), None, None, False),
        (np.ones((2, 12)), None, None, False),
        (np.ones((2, 64)) / 8, 8, None, True),
        (np.ones((2, 64), complex), None, None, True),
        (np.array([[0, 1]] * 100 + [[1, 1]]), None, None, False),
    ],
)
def test_infer_image_shape_any_rows_distinguishes_images_states_and_features(
    x, image_size, expected_shape, expected_is_state
):
    assert (infer_row_image_shape(x, image_size), is_state_batch(x)) == (expected_shape, expected_is_state)


@pytest.mark.parametrize(("x", "image_size"), [(FLAT_ROWS["planes"], None), (-np.ones((2, 12)), 2)])
def test_infer_image_shape_flat_colour_rows_require_channel_order(x, image_size):
    with pytest.raises(UsageError, match=r"--channel-order planes.*interleaved.*--scale"):
        infer_row_image_shape(x, image_size)


@pytest.mark.parametrize("order", FLAT_ROWS)
def test_channel_order_in_every_reader_reshapes_rows_to_images(tmp_path, monkeypatch, order):
    monkeypatch.chdir(tmp_path)
    np.savez("set.npz", x=FLAT_ROWS[order], y=Y)
    np.save("rows.npy", FLAT_ROWS[order])
    pd.DataFrame(FLAT_ROWS[order]).assign(label=Y).to_csv("set.csv", index=False)
    expected = as_dataset((COLOUR_IMAGES, Y)).train.x
    np.testing.assert_array_equal(as_dataset((FLAT_ROWS[order], Y), channel_order=order).train.x, expected)
    for name in "set.npz", "set.csv":
        np.testing.assert_array_equal(load(name, channel_order=order).train.x, expected)
    for name in "set.npz", "set.csv", "rows.npy":
        np.testing.assert_array_equal(read_inputs([name], (8, 8, 3), channel_order=order)[1], COLOUR_IMAGES)
        for shape in (8, 8, 3), (4, 4, 3), (4, 4):
            with pytest.raises(ValueError, match="--channel-order"):
                read_inputs([name], shape)


def test_channel_order_with_images_is_ignored_in_prediction_and_rejected_in_training(tmp_path):
    Image.fromarray(COLOUR_IMAGES[0]).save(tmp_path / "a.png")
    np.savez(tmp_path / "set.npz", x=COLOUR_IMAGES[1:], y=Y[1:])
    _, x = read_inputs([tmp_path / "a.png", tmp_path / "set.npz"], (8, 8, 3), channel_order="planes")
    np.testing.assert_array_equal(x, COLOUR_IMAGES)
    with pytest.raises(UsageError, match="would do nothing"):
        load(str(tmp_path / "set.npz"), channel_order="planes")
    with pytest.raises(UsageError, match="planes or interleaved, not 'rgb'"):
        as_dataset((FLAT_ROWS["planes"], Y), channel_order="rgb")


def test_load_all_zero_row_is_valid_only_as_features(tmp_path):
    path = tmp_path / "xor.csv"
    path.write_text("a,b,c,d,label\n0,0,0,0,0\n0,1,0,0,1\n1,0,0,0,1\n1,1,0,0,0\n")
    assert [0, 0, 0, 0] in load(str(path), test_size=0).train.x.tolist()
    assert read_inputs([path], (4,))[1][0].tolist() == [0, 0, 0, 0]
    with pytest.raises(DataError, match="line 2 is blank"):
        load(str(path), image_size=2)
    with pytest.raises(DataError, match=r"xor\.csv:2 is blank"):
        read_inputs([path], (2, 2))


@pytest.mark.parametrize("sample", [np.ones(64), np.ones(192), np.ones(4) / 2, np.ones(3, complex), np.ones((2, 2))])
def test_as_samples_blank_image_or_state_error_names_index(sample):
    with pytest.raises(DataError, match=r"x\[1\] is blank"):
        as_samples("x", np.stack([sample, 0 * sample, sample]))
