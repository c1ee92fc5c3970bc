"""What an engine has done so far."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np


@dataclass
class QpuUsage:
    """What has gone to a device, or would have. The seconds are estimates."""

    jobs: int = 0
    executions: int = 0
    seconds: float = 0.0


@dataclass
class Meter:
    """Counts an engine's circuits, and gives each random draw a generator that a resumed run can find again."""

    seed: int
    shots: int | None = None
    """What the next measurement gets."""
    draws: int = 0
    circuits: int = 0
    spent: QpuUsage = field(default_factory=QpuUsage)

    @contextmanager
    def at(self, shots: int | None) -> Iterator[None]:
        """Within it, measurements get these shots."""
        usual, self.shots = self.shots, shots
        try:
            yield
        finally:
            self.shots = usual

    def generator(self) -> np.random.Generator:
        self.draws += 1
        return np.random.default_rng([self.seed, self.draws])
