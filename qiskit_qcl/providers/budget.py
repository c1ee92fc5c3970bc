"""What a run may still spend, in QPU seconds and in resource units, and the cap that each job gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from qiskit_qcl.errors import OverBudget, QclError
from qiskit_qcl.providers.ledger import Ledger

# A job counts at its cap until its usage is final, so even the largest budget gives it no more than this.
_CAP_FACTOR, _CAP_EXTRA_SECONDS = 4, 30
_NO_RATE = "while no rate between units and seconds is known, a job is sent only if a whole unit is left"


@dataclass(frozen=True)
class InstanceQuota:
    """The remaining quota of an instance. None means no limit, or no figure, in that unit."""

    seconds: float | None = None
    units: float | None = None
    units_per_second: float | None = None
    """From what the instance has used so far, if the service gives that in both."""

    def __str__(self) -> str:
        parts = [] if self.seconds is None else [f"{self.seconds:,.0f} QPU seconds"]
        return " and ".join(parts if self.units is None else [*parts, f"{self.units:,g} resource units"])

    def can_cover(self, seconds: float, units_per_second: float | None) -> bool:
        units = 1.0 if units_per_second is None else seconds * units_per_second
        return (self.seconds is None or self.seconds >= seconds) and (self.units is None or self.units >= units)


def compute_limit_seconds(quota: InstanceQuota, max_units: float | None, ledger: Ledger | None = None) -> float:
    """Return the total QPU seconds that `ledger` may reach within the instance's `quota` and within `max_units`.

    A limit in resource units counts only once the service's own figures give a rate.
    """
    rate = (ledger and ledger.units_per_second) or quota.units_per_second
    remaining = [math.inf if quota.seconds is None else quota.seconds]
    if rate and quota.units is not None:
        remaining.append(quota.units / rate)
    if rate and max_units is not None:
        used_units = ledger.compute_reserved_units(rate) if ledger else 0.0
        remaining.append((max_units - used_units) / rate)
    return min(remaining) + (ledger.committed_seconds if ledger else 0.0)


@dataclass(frozen=True)
class Budget:
    """A run's limits, against the jobs in its ledger."""

    ledger: Ledger
    seconds: float
    units: float | None
    allowance: InstanceQuota

    @property
    def rate(self) -> float | None:
        """Resource units per QPU second, where the service's own figures give one."""
        return self.ledger.units_per_second or self.allowance.units_per_second

    @property
    def room(self) -> int:
        """The whole QPU seconds that remain even if every pending job runs to its cap."""
        room = self.seconds - self.ledger.reserved_seconds
        if self.units is not None and self.rate:
            room = min(room, (self.units - self.ledger.compute_reserved_units(self.rate)) / self.rate)
        return math.floor(room + 1e-9)

    def estimate_seconds(self, key: str, estimate: float) -> int:
        """Return the corrected estimate in whole seconds. A job that was stopped at its cap needs more than that."""
        overrun = [
            entry.cap_seconds + 1 for entry in self.ledger.list_attempts(key) if entry.cap_seconds and entry.overran
        ]
        return max(1, math.ceil(estimate * self.ledger.correction - 1e-9), *overrun)

    def compute_cap(self, jobs: Sequence[tuple[str, float]]) -> int:
        """Return the first job's fraction of the remaining budget. Raise `OverBudget` unless all `jobs` fit."""
        expected = [self.estimate_seconds(*job) for job in jobs]
        spent_units = self.ledger.resource_units or 0.0
        if self.units is not None and not self.rate and self.units - spent_units < 1:
            raise OverBudget(
                f"{self.units - spent_units:,g} of the budget's resource units are left, and {_NO_RATE}; "
                "nothing more was sent. Raise max_resource_units to continue"
            )
        if sum(expected) > self.room:
            raise OverBudget(self._describe_shortfall(sum(expected)))
        share = self.room * expected[0] // sum(expected)
        return min(share, _CAP_FACTOR * max(expected[0], math.ceil(jobs[0][1])) + _CAP_EXTRA_SECONDS)

    def require_allowance(self, instance: str, seconds: float) -> None:
        """Raise `QclError` unless the quota covers `seconds`. IBM's client would only warn, and the jobs would wait."""
        if not self.allowance.can_cover(seconds, self.rate):
            units = f", or {seconds * self.rate:,.3g} resource units" if self.rate else ""
            why = f" ({_NO_RATE})" if self.allowance.units is not None and not self.rate else ""
            raise QclError(
                f"the allowance of instance {instance} has {self.allowance} left, "
                f"and the next jobs need about {seconds:,.1f} QPU seconds{units}; they were not sent{why}"
            )

    def _describe_shortfall(self, seconds: int) -> str:
        taken = self.ledger.reserved_seconds
        need, budget, setting = f"{seconds:,} QPU seconds", self.seconds, "max_qpu_seconds"
        if self.units is not None and self.rate and taken + seconds <= self.seconds:
            taken = self.ledger.compute_reserved_units(self.rate)
            need, budget, setting = f"{seconds * self.rate:,.3g} resource units", self.units, "max_resource_units"
        is_open = self.ledger.reserved_seconds > self.ledger.committed_seconds
        caps = ", counting jobs at their caps until their usage is final" if is_open else ""
        return (
            f"the next jobs need about {need}, but {taken:,.1f} of the budget of {budget:,g} are taken{caps}; "
            f"they were not sent. Raise {setting} to continue"
        )
