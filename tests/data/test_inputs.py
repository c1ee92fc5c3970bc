import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from qiskit_qcl.data.inputs import read_inputs
from qiskit_qcl.errors import DataError, UsageError

IMAGE = np.arange(1, 17, dtype=np.uint8).reshape(4, 4)
DOWNSAMPLED_IMAGE = [[3.5, 5.5], [11.5, 13.5]]


def test_read_inputs_any_file_type_gives_same_sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "more" / "deep").mkdir(parents=True)
    Image.fromarray(IMAGE).save("a.png")
    Image.fromarray(IMAGE).convert("RGB").save("more/deep/b.bmp")
    np.save("one.npy", IMAGE.repeat(2, axis=0).repeat(2, axis=1))
    np.save("flat.npy", IMAGE.ravel())
    np.savez("set.npz", x_train=[IMAGE], y_train=[0], x_test=[IMAGE, IMAGE])
    np.savetxt("rows.csv", [IMAGE.ravel()], delimiter=",")
    names, x = read_inputs(["a.png", "more", "one.npy", "flat.npy", "set.npz", "rows.csv"], (2, 2))
    assert names[:4] == ["a.png", "more/deep/b.bmp", "one.npy", "flat.npy"]
    assert names[4:] == ["set.npz:x_train[0]", "set.npz:x_test[0]", "set.npz:x_test[1]", "rows.csv:1"]
    assert x.tolist() == [DOWNSAMPLED_IMAGE] * 8
    assert read_inputs(["a.png"], (4,))[1].tolist() == [[3.5, 5.5, 11.5, 13.5]]


def test_read_inputs_complex_states_stay_complex(tmp_path):
    states = np.array([[1, 1j], [1j, 0]])
    np.save(tmp_path / "states.npy", states)
    np.testing.assert_array_equal(read_inputs([tmp_path / "states.npy"], (2,))[1], states)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a,b,c\n1,2,3\n", {}),
        ("1,2,3\n", {"columns": "abc"}),
        ("label,a,b,c\n7,1,2,3\n", {}),
        ("a,b,c,label\n1,2,3,\n", {}),
        ("a,b,c\n1,2,3\n", {"label_column": "kind"}),
        ("1,2,3\n", {"label_column": "1"}),
        ("7,1,2,3\n", {"label_column": "1"}),
        ("1,2,3,cat\n", {}),
        ("C;note;kind;a;b\n3;fine;0;1;2\n", {"columns": "abc"}),
    ],
)
def test_read_inputs_table_with_or_without_labels_gives_features(tmp_path, text, options):
    (tmp_path / "new.csv").write_text(text)
    assert read_inputs([tmp_path / "new.csv"], (3,), **options)[1].tolist() == [[1, 2, 3]]


def test_read_inputs_incompatible_or_missing_file_is_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "new.csv").write_text("a,b,d\n1,2,3\n")
    np.save("odd.npy", np.ones((5, 16)))
    Image.fromarray(IMAGE).save("a.png")
    with pytest.raises(DataError, match=r"lacks columns.*'c'"):
        read_inputs(["new.csv"], (3,), columns="abc")
    with pytest.raises(DataError, match="3 values per sample, but the model takes 2; if one is the label"):
        read_inputs(["new.csv"], (2,))
    with pytest.raises(DataError, match="one image or many"):
        read_inputs(["odd.npy"], (2, 2))
    with pytest.raises(DataError, match="rows of 3 features"):
        read_inputs(["a.png"], (3,))
    with pytest.raises(UsageError, match=r"b\.png does not exist"):
        read_inputs(["b.png"], (2, 2))


def test_read_inputs_single_image_imports_no_large_packages(tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    code = (
        "import sys; from qiskit_qcl.data.inputs import read_inputs; read_inputs(sys.argv[1:], (2, 2));"
        "print(*{'pandas', 'scipy', 'numba', 'qiskit'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.png"]).strip() == b""
