"""Per-user state that must not travel with a run directory: the digest key and the index of job ledgers."""

import hashlib
import logging
import os
import secrets
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import platformdirs
from filelock import FileLock

from qiskit_qcl.storage import write_text

log = logging.getLogger("qiskit_qcl")


def get_state_directory() -> Path:
    """Return `QCL_STATE_DIR`, or the platform's state directory. Unlike the cache, it cannot be regenerated."""
    return Path(os.environ.get("QCL_STATE_DIR") or platformdirs.user_state_dir("qiskit-qcl")).expanduser()


def get_digest_key_path() -> Path:
    """Return the path of the secret key of `hash_with_key`."""
    return get_state_directory() / "digest.key"


def hash_with_key(messages: Iterable[bytes], *, context: str) -> list[bytes]:
    """Return a 64-bit keyed digest of each message.

    Without the key, a digest cannot be compared with a guessed message. Digests from different values of `context`
    cannot be compared with each other.
    """
    keyed = hashlib.blake2s(f"{context}\0".encode(), key=_load_key(get_digest_key_path()), digest_size=8)
    digests = []
    for message in messages:
        hasher = keyed.copy()
        hasher.update(message)
        digests.append(hasher.digest())
    return digests


def get_key_id() -> str:
    """Return a public identifier of the key, which is stored beside its digests."""
    return hash_with_key([b""], context="key id")[0].hex()


def _load_key(path: Path) -> bytes:
    try:
        if not path.exists():
            _create_key(path)
        return hashlib.sha256(path.read_bytes().strip()).digest()
    except OSError:
        # A read-only home directory must not prevent training. Later processes treat these digests as another user's.
        return _get_process_key()


def _create_key(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            write_text(path, secrets.token_hex(32))
            path.chmod(0o600)


@cache
def _get_process_key() -> bytes:
    return secrets.token_bytes(32)


def register_ledger(ledger_directory: Path) -> None:
    """Add a ledger to the index, so that later work finds its jobs from any working directory."""
    location = str(ledger_directory.resolve())
    entry_path = get_state_directory() / "ledgers" / f"{hashlib.sha256(os.fsencode(location)).hexdigest()[:24]}.txt"
    try:
        if not entry_path.exists():
            write_text(entry_path, location)
    except OSError as error:
        log.warning("cannot index the ledger %s: %s; set QCL_STATE_DIR to a writable directory", location, error)


def list_registered_ledgers() -> list[Path]:
    """Return the indexed ledger directories that still exist."""
    entry_paths = (get_state_directory() / "ledgers").glob("[0-9a-f]*.txt")
    directories = [Path(path.read_text(encoding="utf-8")) for path in entry_paths]
    return sorted(directory for directory in directories if directory.is_dir())
