"""A cache of fitted loader angles by digest: in memory for all states, and on disk for the named data sets."""

import hashlib
import sqlite3
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar

import numpy as np
from cachetools import LRUCache

from qiskit_qcl.storage import get_cache_directory

_MAX_DISK_ENTRIES = 200_000
_CHECKSUM_BYTES = 16
# Earlier versions, which may share the file, store and expect rows without a checksum.
_ROW_PREFIX = b"2"
# Shared by all loaders of the process: 128 MiB, counting 200 bytes of overhead per entry.
_in_memory: LRUCache[bytes, np.ndarray] = LRUCache(2**27, getsizeof=lambda angles: angles.nbytes + 200)
_lock = threading.Lock()
_is_disk_enabled: ContextVar[bool] = ContextVar("public", default=False)


@contextmanager
def use_disk_cache(is_public: bool) -> Iterator[None]:
    """Enable the disk cache within the context only if `is_public`, because angles reveal the sample."""
    token = _is_disk_enabled.set(is_public)
    try:
        yield
    finally:
        _is_disk_enabled.reset(token)


def load_angles(keys: Collection[bytes]) -> dict[bytes, np.ndarray]:
    """Return the cached angles of `keys`. An entry that fails its checksum counts as missing."""
    with _lock:
        cached_angles = {key: _in_memory[key] for key in keys if key in _in_memory}
    if _is_disk_enabled.get() and len(cached_angles) < len(keys):
        # A cache that is damaged or read-only is treated as a miss.
        with suppress(sqlite3.Error, OSError), _open_database() as database:
            for key in set(keys) - cached_angles.keys():
                for (entry,) in database.execute("SELECT angles FROM fits WHERE digest = ?", (_ROW_PREFIX + key,)):
                    if isinstance(entry, bytes) and entry == _add_checksum(key, entry[:-_CHECKSUM_BYTES]):
                        cached_angles[key] = np.frombuffer(entry[:-_CHECKSUM_BYTES])
        with _lock:
            _in_memory.update(cached_angles)
    return cached_angles


def store_angles(fits: Mapping[bytes, np.ndarray]) -> None:
    """Cache the angles in `fits` by key. The disk cache evicts its oldest entries."""
    with _lock:
        _in_memory.update(fits)
    if _is_disk_enabled.get():
        rows = [(_ROW_PREFIX + key, _add_checksum(key, angles.tobytes())) for key, angles in fits.items()]
        with suppress(sqlite3.Error, OSError), _open_database() as database:
            database.executemany("INSERT OR REPLACE INTO fits VALUES (?, ?)", rows)
            database.execute("DELETE FROM fits WHERE rowid <= (SELECT max(rowid) FROM fits) - ?", (_MAX_DISK_ENTRIES,))


def _add_checksum(key: bytes, angles: bytes) -> bytes:
    """Append a checksum to `angles`. It covers `key` too, so that an entry stored under another key is invalid."""
    return angles + hashlib.sha256(key + angles).digest()[:_CHECKSUM_BYTES]


@contextmanager
def _open_database() -> Iterator[sqlite3.Connection]:
    get_cache_directory().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(get_cache_directory() / "loader-angles.sqlite")) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS fits (digest BLOB PRIMARY KEY, angles BLOB)")
        yield database
