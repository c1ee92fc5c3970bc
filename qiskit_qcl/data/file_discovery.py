"""Discovery of the sample files in a directory tree."""

from pathlib import Path

from qiskit_qcl.data.labels import normalize_label
from qiskit_qcl.data.outputs import find_output_files, is_output_directory
from qiskit_qcl.errors import DataError

_SYSTEM_ENTRY_NAMES = {"__macosx", "@eadir", "__pycache__", "icon\r"}
_METADATA_FILE_NAMES = {"readme", "license", "licence"}
_METADATA_SUFFIXES = {".txt", ".md", ".json", ".xml", ".yaml", ".yml", ".toml", ".csv", ".tsv", ".log", ".ini", ".db"}


def list_data_entries(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, without hidden, system and metadata files and qcl's output."""
    entries = [path for path in _list_user_entries(directory) if not _contains_only_output(path)]
    return sorted(entries, key=lambda path: (normalize_label(path.stem), path.name))


def find_images(directory: Path) -> list[Path]:
    """Return the data files at any depth under `directory`, breadth first. Raise `DataError` if there are none."""
    image_paths = []
    queue = [directory]
    # Symbolic links may form cycles.
    visited = {directory.resolve()}
    for current_directory in queue:
        for path in list_data_entries(current_directory):
            if not path.is_dir():
                image_paths.append(path)
            elif path.resolve() not in visited:
                visited.add(path.resolve())
                queue.append(path)
    if not image_paths:
        raise DataError(f"{directory} holds no images")
    return image_paths


def _list_user_entries(directory: Path) -> list[Path]:
    """Return the entries of `directory` that are neither ignored nor qcl's output files."""
    paths = _list_directory(directory)
    output_names = find_output_files(directory, {path.name for path in paths})
    return [path for path in paths if path.name not in output_names and not _is_ignored(path)]


def _contains_only_output(path: Path) -> bool:
    """Return whether `path` is a directory that holds qcl's output and no data, at any depth."""
    if not path.is_dir():
        return False
    # A directory that also has the user's files is still data, because `--out` may have named a class directory.
    user_entries = _list_user_entries(path)
    if user_entries:
        return all(map(_contains_only_output, user_entries))
    return is_output_directory(path) or not all(map(_is_ignored, _list_directory(path)))


def _list_directory(directory: Path) -> list[Path]:
    try:
        return list(directory.iterdir())
    except OSError as error:
        raise DataError(f"{directory} cannot be listed: {error.strerror}") from error


def _is_ignored(path: Path) -> bool:
    """Return whether `path` is hidden, is created by the operating system or Python, or is a metadata file."""
    name = path.name.lower()
    is_metadata = (name in _METADATA_FILE_NAMES or path.suffix.lower() in _METADATA_SUFFIXES) and not path.is_dir()
    return is_metadata or name.startswith(".") or name in _SYSTEM_ENTRY_NAMES
