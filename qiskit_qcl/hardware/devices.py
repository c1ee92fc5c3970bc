"""Devices and their calibration data, from a backend, the local cache or a snapshot in `qiskit-ibm-runtime`."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.providers import BackendV2
from qiskit.transpiler import Target
lazy from qiskit_ibm_runtime import fake_provider

from qiskit_qcl.errors import UsageError
from qiskit_qcl.hardware.mitigation import build_confusion_matrices
from qiskit_qcl.hardware.snapshots import get_calibration_directory, get_newest_calibration, is_valid_directory_name
from qiskit_qcl.settings.rules import LEAST_BUSY, SHIPPED
from qiskit_qcl.storage import translate_read_errors
lazy from qiskit_qcl.hardware.stored_backend import StoredBackend, is_stored

ENTANGLERS = ("cz", "ecr", "cx")
_DEFAULT_REP_DELAY = 250e-6
# IBM reports a coupler that is out of service with an error of 1.
_FAILURE_THRESHOLD = 0.5


@dataclass(frozen=True, eq=False)
class Device:
    """A device's gates and couplers, with their calibrated errors and durations.

    Create one with `load_device` or `Device.from_backend`.

    Args:
        name: The device's name in reports and messages.
        backend: The Qiskit backend.
        target: The backend's instructions and their calibration data.
        rep_delay: The default delay between two shots, in seconds.
        snapshot: A description of the stored calibration, or None for a live backend.

    Raises:
        UsageError: If `target` lacks `rz`, `sx`, `x`, `measure` or `delay`.
    """

    name: str
    backend: BackendV2
    target: Target
    rep_delay: float
    snapshot: str | None = None

    def __post_init__(self) -> None:
        missing = {"rz", "sx", "x", "measure", "delay"} - set(self.target.operation_names)
        if missing:
            raise UsageError(f"{self.name} is not supported: it has no {', '.join(sorted(missing))}")

    @classmethod
    def from_backend(cls, backend: BackendV2) -> Device:
        """Create a device from any Qiskit backend, with the calibration data in its target.

        Args:
            backend: A backend with `rz`, `sx`, `x`, `measure` and `delay`, and `cz`, `ecr` or `cx` between qubits.

        Returns:
            A device to pass to `transpile_run` or `transpile_report`.

        Examples:
            >>> from qiskit.providers.fake_provider import GenericBackendV2
            >>> device = Device.from_backend(GenericBackendV2(2, seed=0))
            >>> device.couplers
            {(0, 1): 'cx', (1, 0): 'cx'}
        """
        rep_delay = float(getattr(backend, "default_rep_delay", None) or _DEFAULT_REP_DELAY)
        return cls(backend.name, backend, backend.target, rep_delay)

    @cached_property
    def working_qubits(self) -> frozenset[int]:
        """The qubits in service. The target omits those that are out of service."""
        qubits = range(self.target.num_qubits)
        return frozenset(q for q in qubits if (q,) in self.target["sx"] and (q,) in self.target["measure"])

    @cached_property
    def couplers(self) -> dict[tuple[int, int], str]:
        """The native two-qubit gate of each working coupler, by directed qubit pair."""
        return {
            pair: gate
            for gate in reversed(ENTANGLERS)
            for pair in self.target.get(gate, ())
            if self.error(gate, pair) < _FAILURE_THRESHOLD and self.working_qubits.issuperset(pair)
        }

    @cached_property
    def decay_rates(self) -> np.ndarray:
        """1 / T1 and 1 / T2 per qubit, shape (qubits, 2). A missing time gets the device's highest rate."""
        qubits = self.target.qubit_properties or [None] * self.target.num_qubits
        times = [[getattr(qubit, name, None) or np.inf for name in ("t1", "t2")] for qubit in qubits]
        rates = 1 / np.array(times)
        return np.where(rates > 0, rates, rates.max(axis=0))

    def error(self, instruction: str, qubits: tuple[int, ...]) -> float:
        """Return the calibrated error of an instruction.

        Args:
            instruction: The name of an instruction in the target.
            qubits: The physical qubits that it acts on.

        Returns:
            The average gate infidelity, or for `measure` the readout error rate. It is 1 if out of service.
        """
        if qubits not in self.target[instruction]:
            return 1.0
        return getattr(self.target[instruction][qubits], "error", None) or 0.0

    def get_duration(self, instruction: str, qubits: tuple[int, ...]) -> float:
        """Return the calibrated duration of an instruction.

        Args:
            instruction: The name of an instruction in the target.
            qubits: The physical qubits that it acts on.

        Returns:
            The duration in seconds, or 0 if it is not calibrated.
        """
        return getattr(self.target[instruction].get(qubits), "duration", None) or 0.0

    @cached_property
    def reset_seconds(self) -> float:
        """The duration of the reset before each shot, on the slowest working qubit."""
        durations = []
        for qubit in self.working_qubits:
            duration = self.get_duration("reset", (qubit,)) if "reset" in self.target else 0
            # A reset consists of a measurement, so that is the fallback if it is not calibrated.
            durations.append(duration or self.get_duration("measure", (qubit,)))
        return max(durations)

    def confusion(self, qubits: Sequence[int], averaged: bool = False) -> np.ndarray:
        """Return the readout confusion matrices of some qubits.

        Args:
            qubits: The physical qubits, in the order of the classical bits.
            averaged: Average the two error rates of each qubit, as measurement twirling does.

        Returns:
            Probabilities of shape (qubits, 2, 2), indexed by bit, actual value and measured value.
        """
        return build_confusion_matrices(np.array([self.readout_flips(qubit) for qubit in qubits]), averaged)

    def readout_flips(self, qubit: int) -> tuple[float, float]:
        """Return the readout error rates of a qubit.

        Args:
            qubit: The physical qubit.

        Returns:
            P(1 | 0) and P(0 | 1). Without backend properties, both are the mean rate, which is all that a target has.
        """
        if self._properties:
            return get_calibrated_readout_errors(self._properties, qubit)
        mean = self.error("measure", (qubit,))
        return mean, mean

    @property
    def calibrated_on(self) -> str | None:
        """The calibration date, as in 2025-02-26, or None if the backend has no properties."""
        return f"{self._properties.last_update_date:%Y-%m-%d}" if self._properties else None

    def find_failed_component(self, circuit: QuantumCircuit) -> str | None:
        """Find the first qubit or coupler of a circuit that is out of service.

        Args:
            circuit: A circuit transpiled for this device.

        Returns:
            A description such as "qubit 3", or None if all are in service. Qubits are checked before couplers.
        """
        instructions = sorted(get_used_instructions(circuit), key=lambda entry: (len(entry[1]), entry))
        for name, qubits in instructions:
            if name not in ("sx", "x", "measure", *ENTANGLERS) or name not in self.target:
                continue
            if self.error(name, qubits) >= _FAILURE_THRESHOLD:
                if len(qubits) == 1:
                    return f"qubit {qubits[0]}"
                return f"the coupler of qubits {qubits[0]} and {qubits[1]}"
        return None

    def validate_rep_delay(self, seconds: float | None) -> None:
        """Check that the device supports a delay between shots.

        Args:
            seconds: The requested delay, or None for the device's default.

        Raises:
            UsageError: If `seconds` is outside the backend's `rep_delay_range`.
        """
        min_delay, max_delay = getattr(self.backend, "rep_delay_range", None) or (self.rep_delay, self.rep_delay)
        if seconds is not None and not min_delay - 1e-12 <= seconds <= max_delay + 1e-12:
            raise UsageError(
                f"rep_delay on {self.name} must be from {min_delay:g} to {max_delay:g} seconds, not {seconds:g}"
            )

    @cached_property
    def _properties(self) -> Any:
        """The `BackendProperties`, or None. Only IBM's backends have them."""
        return self.backend.properties() if hasattr(self.backend, "properties") else None


def get_used_instructions(circuit: QuantumCircuit) -> frozenset[tuple[str, tuple[int, ...]]]:
    """Return the name and qubit indices of each distinct instruction, as a target lists them."""
    index = {qubit: position for position, qubit in enumerate(circuit.qubits)}
    return frozenset((gate.name, tuple(index[qubit] for qubit in gate.qubits)) for gate in circuit.data)


def get_calibrated_readout_errors(properties: Any, qubit: int) -> tuple[float, float]:
    """Return a qubit's readout error rates P(1 | 0) and P(0 | 1) from a backend's or a job's properties."""
    qubit_properties = properties.qubit_property(qubit)
    mean = qubit_properties.get("readout_error", (0.0,))
    return qubit_properties.get("prob_meas1_prep0", mean)[0], qubit_properties.get("prob_meas0_prep1", mean)[0]


def load_device(name: str, calibration: str | None = None) -> Device:
    """Load a device with a calibration that is stored on this machine. Nothing is downloaded.

    Args:
        name: A snapshot name such as `fake_fez`, or a device name such as `ibm_fez`. The latter selects the latest
            calibration stored by `qcl devices refresh`, or else the snapshot that ships with `qiskit-ibm-runtime`.
        calibration: The name of a specific stored calibration, or "shipped".

    Returns:
        The device, whose `snapshot` says when it was calibrated.

    Raises:
        UsageError: If `name` is not a string, or there is no such snapshot or calibration.

    Examples:
        >>> load_device("fake_fez").target.num_qubits
        156
    """
    if not isinstance(name, str):
        raise UsageError(f"name must be a string, not {type(name).__name__}; Device.from_backend takes a back end")
    calibration = calibration or get_newest_calibration(name)
    if calibration == SHIPPED:
        return _load_shipped_device(name)
    return _load_stored_device(name, calibration, get_calibration_directory(name))


@cache
def _load_stored_device(name: str, calibration: str, directory: Path) -> Device:
    if not (
        is_valid_directory_name(name) and is_valid_directory_name(calibration) and is_stored(directory / calibration)
    ):
        raise UsageError(
            f"calibration {calibration!r} of {name} is not in {directory}; copy it there, "
            f"or give --device {name} without --calibration for the newest on this machine"
        )
    with translate_read_errors(f"{directory / calibration}, which qcl devices refresh stored,"):
        device = Device.from_backend(StoredBackend(directory / calibration, name))
    return replace(device, snapshot=f"Calibration {calibration} of {name}, calibrated on {device.calibrated_on}.")


@cache
def _load_shipped_device(name: str) -> Device:
    if name == LEAST_BUSY:
        raise UsageError(f"--device {LEAST_BUSY} chooses among real devices, so it goes with --backend ibm")
    snapshots = {
        member.backend_name: member for member in vars(fake_provider).values() if getattr(member, "backend_name", None)
    }
    snapshot_name = name
    refresh_hint = ""
    if name.startswith("ibm_"):
        snapshot_name = "fake_" + name.removeprefix("ibm_")
        refresh_hint = f", unless you store one with qcl devices refresh {name}"
    if snapshot_name not in snapshots:
        raise UsageError(
            f"there is no snapshot of a device named {name!r}{refresh_hint}. "
            "qcl devices lists the devices in service, and "
            f"qiskit_ibm_runtime.fake_provider has the snapshots; try {_choose_suggested_snapshot(name, snapshots)}"
        )
    # A snapshot with synthetic calibration data says so in a warning, which belongs in its description.
    with warnings.catch_warnings(record=True) as caveats:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        backend = snapshots[snapshot_name]()
    description = f"Snapshot {snapshot_name}, calibrated on {backend.properties().last_update_date:%Y-%m-%d}."
    description = " ".join([description, *(str(caveat.message) for caveat in caveats)])
    return replace(Device.from_backend(backend), name=name, snapshot=description)


def _choose_suggested_snapshot(name: str, snapshots: Collection[str]) -> str:
    """Return a valid name to suggest for the unknown `name`.

    Snapshots outlive their devices, so a search for similar names would recommend retired ones.
    """
    stem = name.lower().removeprefix("fake_").removeprefix("ibm_")
    if f"fake_{stem}" in snapshots:
        return f"fake_{stem}"
    return "ibm_fez" if name.startswith("ibm_") else "fake_fez"
