"""The base class of encodings, which convert a task's samples to an engine's inputs and are stored with the model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar, Self

import numpy as np

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.data.dataset import Samples
from qiskit_qcl.encoding.inputs import Inputs
from qiskit_qcl.settings.values import Settings


class Encoding(ABC):
    """Converts samples to input rows. A subclass is a dataclass with JSON-serialisable fields.

    Examples:
        >>> run = qcl.train("mnist-5k:2,8", steps=1)
        >>> run.tasks[0].encoder(run.tasks[0].test.x[:3]).shape
        (3, 256)
    """

    shape: tuple[int, ...]
    """The shape to which samples from files are resized: that of an image, or (features,)."""
    makes_states: ClassVar[bool] = False
    """Whether the rows are amplitudes, which a loader has to prepare."""

    @classmethod
    def defaults(cls, classes: int) -> dict[str, Any]:
        """Return the settings that override the model family's defaults under this encoding.

        Args:
            classes: The number of classes.

        Returns:
            Default values by setting name.
        """
        return {}

    @property
    def seen_shape(self) -> tuple[int, ...]:
        """The shape of a sample as it enters the circuit, after any cropping and resizing."""
        return self.shape

    @classmethod
    @abstractmethod
    def fit(cls, samples: Samples, settings: Settings, earlier: Sequence[Self], own: Ansatz | None) -> Self:
        """Fit an encoding to a task's training samples.

        Args:
            samples: The training samples.
            settings: The run's settings.
            earlier: The encodings of the model's previous tasks.
            own: The custom ansatz, or None if the model is a registered family.

        Returns:
            The fitted encoding.
        """

    @property
    @abstractmethod
    def inputs(self) -> Inputs:
        """The format of the encoded rows: amplitudes or angles, with their width and qubit count."""

    @abstractmethod
    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Encode a batch of samples.

        Args:
            x: The samples, along the first axis.

        Returns:
            One row of `inputs.width` values per sample.
        """

    @property
    def has_fitted_statistics(self) -> bool:
        """Whether the encoding depends on the values of the training samples, and not only on their shape."""
        return False

    def validate_pixels(self, name: str, x: np.ndarray) -> None:  # noqa: B027
        """Reject images whose values are on a different scale than the training samples.

        Args:
            name: The name of `x` in the error message.
            x: The images to check.

        Raises:
            DataError: If the scale differs. The base class accepts all images.
        """

    def seen(self, rows: np.ndarray) -> np.ndarray:
        """Convert encoded rows back to the layout of samples, where possible.

        Args:
            rows: Encoded samples, one per row.

        Returns:
            The values that enter the circuit, arranged as samples. The base class returns `rows`.
        """
        return rows

    def described(self) -> dict[str, Any]:
        """Describe the encoding for export.

        Returns:
            A JSON-serialisable dict with everything that another program needs to encode a sample.
        """
        return self.record()

    def record(self) -> dict[str, Any]:
        """Serialise the encoding for the run's record.

        Returns:
            The dataclass fields, which the constructor accepts as keyword arguments.
        """
        return asdict(self)  # type: ignore[call-overload]
