import numpy as np
import pytest
from PIL import Image

from qiskit_qcl.data.inputs import read_inputs
from qiskit_qcl.data.sources import load
from qiskit_qcl.errors import DataError, UsageError

PIXELS = np.random.default_rng(0).integers(1, 256, size=(6, 4, 6), dtype=np.uint8)


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def write_class_directories(root, classes=("cat", "dog")):
    for index, pixels in enumerate(PIXELS):
        save_image(root / classes[index // 3] / f"{index}.png", pixels)
    return str(root)


def load_all_samples(spec, **options):
    return load(spec, test_size=0, **options).train


def save_rotated_image(path, pixels):
    """Save rotated pixels with the EXIF orientation that restores them."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return save_image(path, np.rot90(pixels), exif=exif, lossless=True)


IMAGE_WRITERS = {
    "rgb.png": lambda path, x: save_image(path, Image.fromarray(x).convert("RGB")),
    "rgba.png": lambda path, x: save_image(path, Image.fromarray(x).convert("RGBA")),
    "alpha.png": lambda path, x: save_image(path, np.stack([np.full_like(x, 255), x], axis=2)),
    "palette.gif": lambda path, x: save_image(path, Image.fromarray(x).convert("P")),
    "16-bit.png": lambda path, x: save_image(path, x.astype(np.uint16) * 257),
    "16-bit.pgm": lambda path, x: save_image(path, x.astype(np.uint16) * 257),
    "float.tif": lambda path, x: save_image(path, x.astype(np.float32)),
    "été à la mer.BMP": save_image,
    "large.png": lambda path, x: save_image(path, x.repeat(3, axis=0).repeat(3, axis=1)),
    "rotated.png": save_rotated_image,
    "rotated.tiff": save_rotated_image,
    "rotated.webp": save_rotated_image,
}


@pytest.mark.parametrize("name", IMAGE_WRITERS)
def test_load_any_image_format_gives_same_pixels(tmp_path, name):
    expected = load_all_samples(write_class_directories(tmp_path / "clean"))
    root = tmp_path / "other"
    write_class_directories(root)
    (root / "cat" / "0.png").unlink()
    IMAGE_WRITERS[name](root / "cat" / f"0 {name}", PIXELS[0])
    assert (expected.x.dtype, expected.x.shape) == (np.uint8, (6, 4, 6))
    np.testing.assert_array_equal(load_all_samples(str(root)).x, expected.x)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
def test_load_exif_rotated_images_default_to_upright_size(tmp_path, suffix):
    for label in "ab":
        save_rotated_image(tmp_path / label / f"1.{suffix}", PIXELS[0])
    assert load_all_samples(str(tmp_path)).x.shape == (2, 4, 6)


def test_load_directory_with_system_files_equals_archive(tmp_path):
    root = tmp_path / "set"
    write_class_directories(root, ("cafe\u0301 noir", "license"))
    for name in ".DS_Store", "README", "license/._3.png", "license/Thumbs.db", "__MACOSX/x", ".git/HEAD":
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("not an image")
    np.savez(tmp_path / "set.npz", x=PIXELS, y=np.repeat(["caf\u00e9 noir", "license"], 3))
    data = load(str(root))
    expected = load(str(tmp_path / "set.npz"))
    assert data.labels == expected.labels
    np.testing.assert_array_equal(data.train.x, expected.train.x)
    np.testing.assert_array_equal(data.test.y, expected.test.y)


@pytest.mark.parametrize(
    ("split_names", "expected_sizes"),
    [(["Train", "Test"], (6, 0, 6)), (["train", "val"], (6, 0, 6)), (["train", "val", "test"], (6, 6, 6))],
)
def test_load_split_directories_define_splits(tmp_path, split_names, expected_sizes):
    for split_name in split_names:
        write_class_directories(tmp_path / split_name)
    data = load(f"{tmp_path}:dog,cat")
    assert (data.labels, (len(data.train), len(data.validation), len(data.test))) == (("dog", "cat"), expected_sizes)


def test_load_train_directory_beside_class_is_class(tmp_path):
    assert load(write_class_directories(tmp_path, ("bus", "train"))).labels == ("bus", "train")


@pytest.mark.parametrize(("image_size", "shape"), [(None, (48, 64, 3)), (5, (5, 5, 3))])
def test_read_inputs_training_images_are_bit_identical_to_load(tmp_path, image_size, shape):
    photo = np.random.default_rng(0).integers(256, size=(75, 100, 3), dtype=np.uint8)
    paths = [save_image(tmp_path / "a" / "1.jpg", photo), save_image(tmp_path / "b" / "1.png", photo[..., 0])]
    train = load_all_samples(str(tmp_path), image_size=image_size)
    np.testing.assert_array_equal(read_inputs(paths, shape)[1], train.x[np.argsort(train.y)])


@pytest.mark.parametrize(
    ("name", "create_entry", "message"),
    [
        ("cat/bad.png", lambda path: save_image(path, 0 * PIXELS[0]), "is blank"),
        ("cat/bad.tif", lambda path: save_image(path, np.full((4, 6), np.nan, np.float32)), "holds a missing"),
        ("cat/bad.png", lambda path: path.write_bytes(b""), "is corrupt"),
        ("cat/bad.heic", lambda path: path.write_bytes(b"ftypheic"), "is corrupt, or not an image"),
        ("cat/bad.png", lambda path: path.write_bytes(save_image(path, PIXELS[0]).read_bytes()[:50]), "cannot be"),
        ("cat/bad.pgm", lambda path: path.write_bytes(b"P5 10000 10000 255 "), "has 100,000,000 pixels"),
        ("cat/bad.pgm", lambda path: path.write_bytes(b"P5 90000 90000 255 "), "is too large"),
        (
            "cat/bad.tif",
            lambda p: save_image(p, PIXELS[0], append_images=[Image.new("L", (2, 2))], save_all=True),
            "holds several",
        ),
        ("bad.png", lambda path: save_image(path, PIXELS[0]), "has no class"),
        ("bird", lambda path: path.mkdir(), "holds no images"),
    ],
)
def test_load_invalid_entry_error_names_path(tmp_path, name, create_entry, message):
    write_class_directories(tmp_path)
    create_entry(tmp_path / name)
    with pytest.raises(DataError, match=f"{name} {message}"):
        load(str(tmp_path))


def test_load_exceeded_limits_are_rejected_before_decoding(tmp_path, monkeypatch):
    write_class_directories(tmp_path)
    save_image(tmp_path / "cat" / "blank.png", 0 * PIXELS[0])
    with pytest.raises(UsageError, match="there are 7"):
        load(str(tmp_path), train_size=50)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 2**20}))
    with pytest.raises(UsageError, match="7 images at 512x512 needs"):
        load(str(tmp_path), image_size=512)


@pytest.mark.parametrize(
    "split_names",
    [
        ["training_set", "test_set"],
        ["seg_train/seg_train", "seg_test/seg_test"],
        ["Train Data", "Test Data"],
        ["train2017", "val2017"],
        ["trainset", "hold-out"],
        ["archive/pets/train", "archive/pets/eval"],
        ["TrainImages", "dev", "eval"],
        ["train", "eval", "test"],
    ],
)
def test_load_alternative_split_names_are_recognized(tmp_path, split_names):
    for extra_image_count, split_name in enumerate(split_names):
        write_class_directories(tmp_path / split_name)
        for index in range(extra_image_count):
            save_image(tmp_path / split_name / "cat" / f"extra {index}.png", PIXELS[0])
    data = load(str(tmp_path))
    assert (data.labels, len(data.train), len(data.test)) == (("cat", "dog"), 6, 5 + len(split_names))


@pytest.mark.parametrize(
    ("split_names", "message"),
    [
        (["fold1", "fold2"], "if the former are splits.*:fold1,fold2"),
        (["seg_train", "seg_test", "seg_pred"], "splits are one train/"),
        (["train", "test1", "test2"], "splits are one train/"),
        (["val", "test"], "splits are one train/"),
    ],
)
def test_load_ambiguous_splits_are_rejected_unless_named_as_classes(tmp_path, split_names, message):
    for split_name in split_names:
        write_class_directories(tmp_path / split_name)
    with pytest.raises(DataError, match=message):
        load(str(tmp_path))
    assert load(f"{tmp_path}:{','.join(split_names)}").labels == tuple(split_names)


def test_load_splits_without_class_directories_are_rejected(tmp_path):
    with pytest.raises(DataError, match="has no class"):
        load(write_class_directories(tmp_path, ("training_set", "test_set")))


@pytest.mark.parametrize(
    "classes", [("freight_train", "steam_train"), ("flask", "test_tube"), ("bus_stop/a", "train_station/b")]
)
def test_load_class_names_with_split_keywords_are_classes(tmp_path, classes):
    assert load(write_class_directories(tmp_path, classes)).labels == tuple(name.partition("/")[0] for name in classes)


STROKE = np.eye(4, 6, dtype=np.uint8) * 255


def build_transparent_palette_image():
    image = Image.fromarray(STROKE // 255).convert("P")
    image.putpalette([255, 255, 255, 0, 0, 0])
    image.info["transparency"] = 0
    return image


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (np.dstack([0 * STROKE, PIXELS[0]]), PIXELS[0]),
        (np.dstack([255 - STROKE] * 3 + [STROKE]), STROKE),
        (build_transparent_palette_image(), STROKE),
        (np.dstack([np.eye(4, 6, dtype=np.uint8) * np.uint8([2, 0, 0, 0, 0, 0]), STROKE]), STROKE),
        (np.dstack([STROKE // 255 * 30, STROKE]), STROKE // 255 * 30),
    ],
    ids=["grey", "colour", "palette", "nearly black", "dark but visible"],
)
def test_load_dark_foreground_on_transparent_background_is_preserved(tmp_path, image, expected):
    paths = [save_image(tmp_path / "a" / "ink.png", image), save_image(tmp_path / "b" / "chalk.png", STROKE)]
    train = load_all_samples(str(tmp_path))
    np.testing.assert_array_equal(train.x[np.argsort(train.y)], [expected, STROKE])
    np.testing.assert_array_equal(read_inputs(paths, (4, 6))[1], [expected, STROKE])


def test_load_ambiguous_transparency_is_rejected(tmp_path):
    save_image(tmp_path / "a" / "ink.png", np.dstack([0 * STROKE, STROKE]))
    save_image(tmp_path / "b" / "paper.png", 255 - STROKE)
    with pytest.raises(
        DataError, match=r"ink\.png has a dark foreground on a transparent background, but .*paper\.png"
    ):
        load(str(tmp_path))
    path = save_image(tmp_path / "two.png", np.dstack([STROKE * np.uint8([1, 0, 0, 0, 0, 0]), STROKE]))
    with pytest.raises(DataError, match="black and light foreground pixels on a transparent background"):
        read_inputs([path], (4, 6))


OUTPUTS = {
    "format 1": {"run.json": '{"format": 1}', "checkpoint.npz": "", "test-1.npz": "", "learning-curve.png": ""},
    "listed": {"run.json": '{"format": 2, "files": ["curve.png"]}', "curve.png": ""},
    "comparison": {"comparison.json": '{"format": 1}', "comparison.png": "", "ewc/.lock": ""},
    "locked": {".lock": ""},
    "staged": {".next/checkpoint.npz": ""},
    "ledger": {"ibm/a/ledger.json": '{"format": 1, "jobs": []}', "ibm/a/results/1.npz": "", "ibm/a/ibm_fez/1.qpy": ""},
    "report": {"r.json": '{"device": "d", "files": {"picture": "r.png"}}', "r.md": "", "r.png": ""},
    "study": {"cells/1.json": "{}", "noise.csv": "", "noise.png": "", "noise.pdf": ""},
    "predictions": {"predictions.csv": ""},
}


@pytest.mark.parametrize("output_directory", [".", "out", "runs/first", "cat", "cat/out"])
@pytest.mark.parametrize("kind", OUTPUTS)
def test_load_directory_with_qcl_output_ignores_output(tmp_path, kind, output_directory):
    expected = load_all_samples(write_class_directories(tmp_path))
    for name, text in OUTPUTS[kind].items():
        (tmp_path / output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / output_directory / name).write_text(text)
    np.testing.assert_array_equal(load_all_samples(str(tmp_path)).x, expected.x)
    np.testing.assert_array_equal(read_inputs([tmp_path], (4, 6))[1], PIXELS)


def test_load_user_files_with_output_names_are_retained(tmp_path):
    write_class_directories(tmp_path, ("cells", "runs"))
    (tmp_path / "runs" / "run.json").write_text('{"distance": 5}')
    save_image(tmp_path / "runs" / "comparison.png", PIXELS[0])
    assert len(load_all_samples(str(tmp_path))) == 7
