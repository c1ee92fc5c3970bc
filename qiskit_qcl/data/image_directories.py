"""Reader for directories that have one subdirectory of images per class."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from qiskit_qcl.data.dataset import Samples
from qiskit_qcl.data.file_discovery import find_images, list_data_entries
from qiskit_qcl.data.imagefiles import read_image_collection
from qiskit_qcl.data.labels import format_name_list, normalize_label, normalize_name
from qiskit_qcl.data.splits import HELD_OUT_KEYWORDS, SPLIT_BY_KEYWORD, Source
from qiskit_qcl.errors import DataError
from qiskit_qcl.progress import Progress

# Suffixes that may follow a split keyword without a separator, as in "trainset".
_SPLIT_SUFFIX_PATTERN = re.compile(r"(data)?(sets?|data|images|imgs|split|dir)$")
_HELD_OUT = "held-out"


def list_image_directory(root: Path, classes: Sequence[str] = ()) -> Source:
    """List the splits, classes and image files under `root`, without decoding the images.

    Args:
        root: A directory of class directories, or of split directories that contain them.
        classes: Directory names that are classes even if they look like split names.

    Returns:
        A source whose samples are image paths.
    """
    split_directories = _find_split_directories(root, {normalize_label(name) for name in classes})
    splits = {}
    for split_name, split_directory in split_directories.items():
        paths = []
        labels = []
        for class_directory in _list_subdirectories(split_directory):
            class_paths = find_images(class_directory)
            paths += class_paths
            labels += [class_directory.name] * len(class_paths)
        splits[split_name] = np.array(paths, object), labels
    return Source.from_labelled(str(root), splits)


def decode_split_images(splits: Sequence[Samples], image_size: int | None, progress: Progress) -> list[Samples]:
    """Replace the paths in `splits` with the decoded images, which have one shape in all splits."""
    paths = [path for samples in splits for path in samples.x]
    images = read_image_collection(paths, image_size, progress)
    boundaries = np.cumsum([len(samples) for samples in splits])[:-1]
    return [replace(samples, x=x) for samples, x in zip(splits, np.split(images, boundaries), strict=True)]


def _find_split_directories(root: Path, classes: set[str]) -> dict[str, Path]:
    """Return for each split the directory that contains its class directories."""
    directories = _list_subdirectories(root)
    names = [normalize_label(directory.name) for directory in directories]
    if classes and classes <= set(names):
        return {"train": root}
    child_names = [{path.name for path in list_data_entries(directory) if path.is_dir()} for directory in directories]
    # Extracting an archive often adds one wrapper directory around the data.
    if len(directories) == 1 and child_names[0] and not directories[0].is_symlink():
        return _find_split_directories(directories[0], classes)

    split_names = [_parse_split_name(name) for name in names]
    if _is_split_layout(names, split_names, child_names):
        aliases = {_HELD_OUT: "validation" if "test" in split_names else "test"}
        directory_by_split = {
            aliases.get(split_name, split_name): directory
            for split_name, directory in zip(split_names, directories, strict=True)
        }
        has_duplicate_split = len(directory_by_split) < len(directories)
        if "train" not in directory_by_split or "" in directory_by_split or has_duplicate_split:
            raise DataError(
                f"{root} holds {format_name_list(names)}; splits are one train/, with at most one val/ and one test/"
            )
        return {split_name: _unwrap_split_directory(directory) for split_name, directory in directory_by_split.items()}

    common_children = sorted(set.intersection(*child_names))
    if len(directories) > 1 and len(common_children) > 1 and not all(map(_parse_split_name, common_children)):
        raise DataError(
            f"{root} holds {format_name_list(names)}, and each of them holds {format_name_list(common_children)}; "
            "if the former are splits, call them train, val and test; "
            f"if they are classes, name them, as in {root}:{','.join(names[:2])}"
        )
    return {"train": root}


def _is_split_layout(names: list[str], split_names: list[str], child_names: list[set[str]]) -> bool:
    """Return whether sibling directories are splits, given their names, parsed split names and subdirectory names."""
    if all(split_names) and len(set(split_names)) > 1:
        return True
    # Next to other names, train/ and test_tube/ are classes unless they have subdirectories.
    nested_splits = {
        name.lower(): split_name
        for name, split_name, children in zip(names, split_names, child_names, strict=True)
        if children and split_name
    }
    return len(set(nested_splits.values())) > 1 or "train" in nested_splits or "training" in nested_splits


def _parse_split_name(name: str) -> str:
    """Return the split that a name such as seg_train, Train Data or val2017 denotes, `_HELD_OUT`, or "" for none."""
    words = normalize_name(name).replace(" out", "out").split()
    keywords = {_SPLIT_SUFFIX_PATTERN.sub("", word) for word in words}
    split_names = {SPLIT_BY_KEYWORD[keyword] for keyword in keywords if keyword in SPLIT_BY_KEYWORD}
    if len(split_names) == 1:
        return split_names.pop()
    if not split_names and not keywords.isdisjoint(HELD_OUT_KEYWORDS):
        return _HELD_OUT
    return ""


def _unwrap_split_directory(directory: Path) -> Path:
    """Return the inner directory of a layout such as seg_train/seg_train/, or else `directory`."""
    child, *other_children = _list_subdirectories(directory)
    is_wrapper = not other_children and _parse_split_name(child.name) == _parse_split_name(directory.name)
    if is_wrapper and any(path.is_dir() for path in list_data_entries(child)):
        return child
    return directory


def _list_subdirectories(directory: Path) -> list[Path]:
    """Return the data entries of `directory`. Raise `DataError` if there are none, or if one is a file."""
    entries = list_data_entries(directory)
    if not entries:
        raise DataError(f"{directory} is empty; it must hold one subdirectory of images per class")
    for path in entries:
        if not path.is_dir():
            raise DataError(f"{path} has no class; {directory} must hold one subdirectory of images per class")
    return entries
