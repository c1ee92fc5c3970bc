"""The interface of a back end whose jobs are recorded in a ledger and charged to a quota."""

import math
from abc import abstractmethod
from pathlib import Path

from qiskit_qcl.engines.backends.base import Backend
from qiskit_qcl.settings.values import Settings


class BilledBackend(Backend):
    """A real device, or the dry run that counts its jobs. Work on it is planned before any job is sent."""

    costs_money = metered = packs_by_default = True

    @property
    @abstractmethod
    def ledger_directory(self) -> Path:
        """Where the real work is recorded."""

    @classmethod
    def read_initial_limit_seconds(cls, settings: Settings) -> float:
        """Return the QPU seconds that the quota and `max_resource_units` allow a new run."""
        return math.inf

    @abstractmethod
    def get_limit_seconds(self) -> float:
        """Return the total QPU seconds that the quota and `max_resource_units` now allow this run."""
