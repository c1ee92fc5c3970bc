"""Download of the published data sets, and readers for their file formats."""

import gzip
import tarfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path

import numpy as np
lazy import pooch
lazy import requests

from qiskit_qcl.errors import QclError
from qiskit_qcl.progress import Progress, ignore_progress

_IDX_FILES = {
    "x_train": "train-images-idx3-ubyte.gz",
    "y_train": "train-labels-idx1-ubyte.gz",
    "x_test": "t10k-images-idx3-ubyte.gz",
    "y_test": "t10k-labels-idx1-ubyte.gz",
}
_CIFAR_FILE = "cifar-10-binary.tar.gz"
RETRY_SECONDS = 1.0
# The limit applies to consecutive attempts that do not advance the download.
_MAX_ATTEMPTS = 4


@dataclass(frozen=True)
class Publication:
    """The base URL of a data set, its MD5 checksums by file name, and its space-separated class names."""

    url: str
    md5: dict[str, str]
    class_names: str = ""


PUBLICATIONS = {
    "mnist": Publication(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        {
            _IDX_FILES["x_train"]: "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            _IDX_FILES["y_train"]: "d53e105ee54ea40749a09fcbcd1e9432",
            _IDX_FILES["x_test"]: "9fb629c4189551a2d022fa330f9573f3",
            _IDX_FILES["y_test"]: "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": Publication(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        {
            _IDX_FILES["x_train"]: "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            _IDX_FILES["y_train"]: "25c81989df183df01b3e8a0aad5dffbe",
            _IDX_FILES["x_test"]: "bef4ecab320f06d8554ea6380940ec79",
            _IDX_FILES["y_test"]: "bb300cfdad3c16e7a12a480ee83cd310",
        },
        "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot",
    ),
    "cifar10": Publication(
        "https://cave.cs.toronto.edu/kriz/",
        {_CIFAR_FILE: "c32a1d4ab5d03f1284b67883e8d87530"},
        "airplane automobile bird cat deer dog frog horse ship truck",
    ),
}


def download_dataset(name: str, directory: Path, progress: Progress = ignore_progress) -> dict[str, np.ndarray]:
    """Download and parse `PUBLICATIONS[name]`. Files in `directory` that have the right checksum are reused."""
    publication = PUBLICATIONS[name]
    for file_name in publication.md5:
        _fetch_file(name, file_name, directory, progress)
    if _CIFAR_FILE in publication.md5:
        arrays = _read_cifar(directory / _CIFAR_FILE)
    else:
        arrays = {key: _read_idx(directory / file_name) for key, file_name in _IDX_FILES.items()}
    if publication.class_names:
        arrays["class_names"] = np.array(publication.class_names.split())
    return arrays


def _download_with_resume(url: str, path: str, _: object, report_progress: Callable[[int, int], None]) -> None:
    """Download `url` to `path`, resuming with range requests after errors. This is a Pooch downloader."""
    # Pooch's default downloader restarts after each connection error, and CIFAR-10 can take an hour.
    failure_count = 0
    max_offset = 0
    with Path(path).open("wb") as file:
        while True:
            # Ranges refer to the encoded content, so compression must be disabled.
            headers = {"Accept-Encoding": "identity"}
            if file.tell():
                headers["Range"] = f"bytes={file.tell()}-"
            try:
                with requests.get(url, headers=headers, stream=True, timeout=60) as response:
                    response.raise_for_status()
                    if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                        file.seek(0)
                        file.truncate()
                    total_bytes = file.tell() + int(response.headers.get("Content-Length", 0))
                    for chunk in response.iter_content(2**14):
                        file.write(chunk)
                        report_progress(file.tell(), max(total_bytes, file.tell()))
                return
            except requests.RequestException:
                if file.tell() > max_offset:
                    max_offset = file.tell()
                    failure_count = 0
                failure_count += 1
                if failure_count == _MAX_ATTEMPTS:
                    raise
                time.sleep(RETRY_SECONDS * failure_count)


def _fetch_file(name: str, file_name: str, directory: Path, progress: Progress) -> None:
    """Download one file of the data set `name`, unless `directory` has it with the right checksum."""
    publication = PUBLICATIONS[name]
    url = publication.url + file_name
    pooch.get_logger().setLevel("WARNING")
    downloader = partial(_download_with_resume, report_progress=partial(progress, f"Downloading {file_name}"))
    try:
        pooch.retrieve(url, f"md5:{publication.md5[file_name]}", file_name, directory, downloader=downloader)
    except (OSError, ValueError) as error:
        cause = type(error).__name__ if isinstance(error, OSError) else "wrong checksum"
        raise QclError(
            f"could not download {url} ({cause}). Put {', '.join(publication.md5)} in {directory}, "
            f"or {name}.npz in the directory that QCL_DATA_DIR names; mnist-5k works offline"
        ) from error


def _read_idx(path: Path) -> np.ndarray:
    """Read a gzipped IDX file: three type bytes, one byte for the rank, the big-endian shape, then uint8 values."""
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def _read_cifar(path: Path) -> dict[str, np.ndarray]:
    """Read the binary CIFAR-10 archive, in which each record is a label byte, then the red, green and blue planes."""
    batches = {}
    with tarfile.open(path, "r|gz") as archive:
        for member in archive:
            if member.name.endswith(".bin") and (stream := archive.extractfile(member)):
                records = np.frombuffer(stream.read(), np.uint8).reshape(-1, 1 + 3 * 32 * 32)
                batches[Path(member.name).stem] = records
    test_records = batches.pop("test_batch")
    train_records = np.concatenate([batches[key] for key in sorted(batches)])
    arrays = {}
    for split_name, records in ("train", train_records), ("test", test_records):
        arrays[f"x_{split_name}"] = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        arrays[f"y_{split_name}"] = records[:, 0]
    return arrays
