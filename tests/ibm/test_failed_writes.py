"""A local write that fails loses no job and no result."""

import errno
from contextlib import suppress
from pathlib import Path

import pytest

from qiskit_qcl import storage
from qiskit_qcl.providers.ledger import Ledger
from tests.ibm.server import Fault
from tests.ibm.small import STATES, THETA, make_ibm_engine

UNLIMITED_FAILURES = 10**6


class FailingDisk:
    """Makes the next `failure_count` renames onto, or writes to, the paths that match `pattern` fail."""

    def __init__(self, monkeypatch):
        self.pattern, self.failure_count = "", 0
        replace, open_file = Path.replace, Path.open

        def replace_or_fail(source, target):
            self._check_path(target, PermissionError(errno.EACCES, "the file is in use"))
            return replace(source, target)

        def open_or_fail(path, mode="r", *arguments, **options):
            if mode not in ("r", "rb"):
                self._check_path(path, OSError(errno.ENOSPC, "no space left on device"))
            return open_file(path, mode, *arguments, **options)

        monkeypatch.setattr(Path, "replace", replace_or_fail)
        monkeypatch.setattr(Path, "open", open_or_fail)
        monkeypatch.setattr(storage, "RETRY_DELAYS", (0,) * len(storage.RETRY_DELAYS))

    def fail_writes(self, pattern, failure_count):
        self.pattern, self.failure_count = pattern, failure_count

    def _check_path(self, path, error):
        if self.failure_count and path.match(self.pattern):
            self.failure_count -= 1
            raise error


@pytest.fixture
def disk(monkeypatch):
    return FailingDisk(monkeypatch)


def measure_states(ledger_directory, **options):
    return make_ibm_engine(ledger_directory, **options).expectations(STATES, THETA)


@pytest.mark.parametrize("pattern", ["ledger.json", "properties.json"])
def test_rename_fails_once_is_retried(server, disk, tmp_path, pattern):
    disk.fail_writes(pattern, 1)
    measure_states(tmp_path)
    assert disk.failure_count == 0
    assert [entry.state for entry in Ledger(tmp_path).entries] == ["done"]


@pytest.mark.parametrize("failure_count", [len(storage.RETRY_DELAYS) + 1, UNLIMITED_FAILURES])
def test_ledger_write_fails_before_the_upload_releases_the_job(server, disk, tmp_path, failure_count):
    disk.fail_writes("ledger.json", failure_count)
    with pytest.raises(PermissionError):
        measure_states(tmp_path)
    assert not server.jobs
    assert not Ledger(tmp_path).entries
    disk.fail_writes("", 0)
    measure_states(tmp_path)
    assert len(server.jobs) == 1


@pytest.mark.parametrize("pattern", ["replies/*", "results/*", "ledger.json"])
@pytest.mark.parametrize("fails_from", ["GET /jobs/job0", "GET /jobs/job0/results"])
def test_private_result_writes_fail_result_is_kept(server, disk, tmp_path, pattern, fails_from):
    server.faults = [Fault(fails_from, 502, action=lambda: disk.fail_writes(pattern, UNLIMITED_FAILURES))]
    with suppress(OSError):
        measure_states(tmp_path, private=True)
    assert disk.failure_count < UNLIMITED_FAILURES
    disk.fail_writes("", 0)
    assert measure_states(tmp_path, private=True).shape == (4, 2)
    assert len(server.jobs) == 1
