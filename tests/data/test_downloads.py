import gzip
import hashlib
import io
import struct
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from qiskit_qcl.data.downloads import PUBLICATIONS
from qiskit_qcl.data.sources import load
from qiskit_qcl.errors import QclError

GREY = np.random.default_rng(0).integers(256, size=(20, 28, 28), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(256, size=(60, 32, 32, 3), dtype=np.uint8)


def build_idx_files():
    files = {}
    for split_name, images in ("train", GREY[:10]), ("t10k", GREY[10:]):
        files[f"{split_name}-images-idx3-ubyte.gz"] = struct.pack(">4I", 2051, 10, 28, 28) + images.tobytes()
        files[f"{split_name}-labels-idx1-ubyte.gz"] = struct.pack(">2I", 2049, 10) + bytes(range(10))
    return {name: gzip.compress(content) for name, content in files.items()}


def build_cifar_files():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for batch, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
            content = b"".join(
                bytes([label]) + b"".join(image[:, :, channel].tobytes() for channel in range(3))
                for label, image in enumerate(COLOUR[10 * batch :][:10])
            )
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return {"cifar-10-binary.tar.gz": buffer.getvalue()}


class DatasetRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        if self.server.queued_statuses:
            self.send_response(self.server.queued_statuses.pop(0))
            self.send_header("Location", f"/moved{self.path}")
            self.end_headers()
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if self.server.supports_ranges else 0
        content = self.server.files[self.path.split("/")[-1]][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(self.server.transform_body(content))

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Redirect every publication to a loopback server that has small files in the real formats."""
    monkeypatch.setenv("QCL_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("qiskit_qcl.data.downloads.RETRY_SECONDS", 0)
    with HTTPServer(("127.0.0.1", 0), DatasetRequestHandler) as server:
        server.files = build_idx_files() | build_cifar_files()
        server.request_count = 0
        server.transform_body = bytes
        server.queued_statuses = []
        server.supports_ranges = True
        for name, publication in PUBLICATIONS.items():
            md5 = {file: hashlib.md5(server.files[file]).hexdigest() for file in publication.md5}
            local_publication = replace(publication, url=f"http://127.0.0.1:{server.server_port}/", md5=md5)
            monkeypatch.setitem(PUBLICATIONS, name, local_publication)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "images", "last_label", "file_count"),
    [("mnist", GREY, "9", 4), ("fashion-mnist", GREY, "ankle-boot", 4), ("cifar10", COLOUR, "truck", 1)],
)
def test_load_published_dataset_downloads_once_and_parses_format(server, name, images, last_label, file_count):
    reports = []
    data = load(name, progress=lambda *report: reports.append(report))
    assert (data.labels[-1], len(data.train)) == (last_label, len(images) - 10)
    np.testing.assert_array_equal(data.test.x[np.argsort(data.test.y)], images[-10:])
    assert {x.tobytes() for x in data.train.x[data.train.y == 3]} == {x.tobytes() for x in images[3:-10:10]}
    assert reports[-1][1] == reports[-1][2] > 0
    load(name)
    assert server.request_count == file_count


@pytest.mark.parametrize("transform_body", [lambda content: content[:100], lambda content: content[::-1]])
def test_download_corrupt_response_leaves_no_files(server, tmp_path, transform_body):
    server.transform_body = transform_body
    with pytest.raises(QclError, match="could not download"):
        load("mnist")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
    server.transform_body = bytes
    assert load("permuted-mnist").test.x.shape == (10, 16, 16)


def test_download_after_errors_redirect_and_disconnects_resumes_at_offset(server):
    server.queued_statuses = [503, 502, 301]
    server.transform_body = lambda content: content[: 2**15]
    reports = []
    assert len(load("cifar10", progress=lambda *report: reports.append(report)).train) == 50
    size = len(server.files["cifar-10-binary.tar.gz"])
    assert [report[1:] for report in reports] == [(offset, size) for offset in [*range(2**14, size, 2**14), size]]
    assert server.request_count == 3 + -(-size // 2**15)


def test_download_without_range_support_restarts_from_zero(server):
    lengths = [2**15, None]
    server.supports_ranges = False
    server.transform_body = lambda content: content[: lengths.pop(0)]
    assert len(load("cifar10").train) == 50


def test_download_offline_error_names_files_and_directory(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(QclError, match="mnist-5k works offline") as error_info:
        load("cifar10")
    directory = tmp_path / "data" / "cifar10"
    assert f"Put cifar-10-binary.tar.gz in {directory}" in str(error_info.value)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "cifar-10-binary.tar.gz").write_bytes(server.files["cifar-10-binary.tar.gz"])
    assert len(load("cifar10").train) == 50
