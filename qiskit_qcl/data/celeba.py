"""Reader for the user's local copy of CelebA, in its official layout."""

from pathlib import Path

import numpy as np

from qiskit_qcl.data.dataset import Samples
from qiskit_qcl.data.splits import SPLIT_NAMES, Source
from qiskit_qcl.errors import DataError, UsageError

# The subdirectory of each entry in the official download. Torchvision puts all three in the root directory.
_SUBDIRECTORIES = {"img_align_celeba": "Img", "list_attr_celeba.txt": "Anno", "list_eval_partition.txt": "Eval"}
_LABEL_INDICES = {"-1": 0, "1": 1}
_SPLIT_INDICES = {"0": 0, "1": 1, "2": 2}


def list_celeba(data_directory: Path | None, attribute: str) -> Source:
    """Return the official splits, labelled by `attribute`. The samples are image paths, not yet decoded."""
    if not attribute:
        raise UsageError("celeba needs an attribute, as in celeba:Male")
    image_directory, attribute_path, partition_path = (_find_entry(data_directory, name) for name in _SUBDIRECTORIES)
    try:
        attribute_name, value_by_file = _read_attribute(attribute_path, attribute)
        partition_lines = partition_path.read_text("utf-8-sig").splitlines()
        partition_by_file = dict(line.split() for line in partition_lines if line.strip())
        paths = np.array([image_directory / file_name for file_name in value_by_file], object)
        y = np.array([_LABEL_INDICES[value] for value in value_by_file.values()], np.int64)
        split_indices = np.array([_SPLIT_INDICES[partition_by_file[file_name]] for file_name in value_by_file])
    except UsageError:
        raise
    except (OSError, ValueError, LookupError) as error:
        raise DataError(f"{attribute_path} and {partition_path} are not in CelebA's format: {error!r}") from error
    samples = Samples(paths, y)
    splits = {split_name: samples.take(split_indices == index) for index, split_name in enumerate(SPLIT_NAMES)}
    return Source((f"not {attribute_name}", attribute_name), splits)


def _find_entry(data_directory: Path | None, name: str) -> Path:
    """Return the path of the file or directory `name`, in the official layout or in torchvision's."""
    if data_directory:
        for root in data_directory / "celeba", data_directory / "CelebA":
            for path in root / _SUBDIRECTORIES[name] / name, root / name:
                if path.exists():
                    return path
    expected_directory = Path(data_directory or "$QCL_DATA_DIR", "celeba")
    raise DataError(f"CelebA may not be redistributed; put your own copy's {name} in {expected_directory}")


def _read_attribute(path: Path, attribute: str) -> tuple[str, dict[str, str]]:
    """Return the attribute's name as the file spells it, and its value ("1" or "-1") by image file name."""
    # The file has a row count, a header of attribute names, then one row per image.
    _, header, *rows = filter(str.strip, path.read_text("utf-8-sig").splitlines())
    names = header.split()
    lower_case_names = header.lower().split()
    if attribute.lower() not in lower_case_names:
        raise UsageError(f"celeba has no attribute {attribute!r}; it has {', '.join(names)}")
    column = lower_case_names.index(attribute.lower())
    return names[column], {cells[0]: cells[column + 1] for cells in map(str.split, rows)}
