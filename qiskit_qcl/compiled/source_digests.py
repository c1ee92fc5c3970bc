"""Keys a kernel's disk cache by all of its sources.

Numba checks only the file that defines a kernel, but compiles in the functions and constants that the file imports.
"""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# Every process that imports a kernel scans these files, so the pattern starts with a literal, which is fast to
# search for. A match outside an import statement only adds a file to the digest.
_IMPORT_PATTERN = re.compile(r" qiskit_qcl([\w.]*)(?: import (\([^)]*\)|.*))?")


def add_source_digest[Function: Callable[..., Any]](function: Function) -> Function:
    """Append the digest of the function's sources to its `__qualname__`, after which Numba names the cache files."""
    function.__qualname__ += "_" + _compute_digest(Path(function.__code__.co_filename))
    return function


def find_source_files(path: Path) -> set[Path]:
    """Return `path` and every module of this package that it imports, directly or not."""
    # `thread_pool` compiles a dispatcher kernel under the file name of the kernel that it runs.
    pending = [path, _PACKAGE_DIRECTORY / "compiled" / "thread_pool.py"]
    visited = set()
    while pending:
        source_file = pending.pop()
        if source_file not in visited:
            visited.add(source_file)
            pending.extend(_scan_file(source_file)[1])
    return visited


@cache
def _compute_digest(path: Path) -> str:
    file_digests = sorted(_scan_file(source_file)[0] for source_file in find_source_files(path))
    return hashlib.sha256(b"".join(file_digests)).hexdigest()[:16]


@cache
def _scan_file(path: Path) -> tuple[bytes, list[Path]]:
    """Return the file's digest, and the files that it imports directly."""
    source = path.read_bytes()
    imported_files: list[Path | None] = []
    for module, names in _IMPORT_PATTERN.findall(source.decode()):
        module_file = _find_module(module)
        if module_file and module_file.name == "__init__.py":
            imported_files.extend(_find_module(f"{module}.{name}") for name in re.findall(r"\w+", names))
        imported_files.append(module_file)
    return hashlib.sha256(source).digest(), list(filter(None, imported_files))


@cache
def _find_module(relative_name: str) -> Path | None:
    stem = _PACKAGE_DIRECTORY.joinpath(*relative_name.split("."))
    for candidate in (stem.with_suffix(".py"), stem / "__init__.py"):
        if candidate.is_file():
            return candidate
    return None
