"""What runs circuits."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.engines.meter import Meter
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.settings.values import Settings
from qiskit_qcl.simulators.primitives import CircuitEstimator, PackedSampler, Sampler


@dataclass(frozen=True)
class Workload:
    """What an engine is about to be asked, so that its back end can choose the cheapest way."""

    samples: int
    batch_size: int = 0
    steps: int = 0
    complex_states: bool = False
    per_sample: bool = False
    """Whether the steps ask for each sample's own gradient, as a Fisher estimate does."""
    by_inputs: bool = False
    """Whether derivatives by the inputs are to follow those by the weights."""


class Backend(ABC):
    """The source of one engine's samplers and estimators.

    A subclass implements `sampler`, and declares its capabilities in class attributes.

    Args:
        ansatz: The circuit and its observables.
        settings: The resolved settings.
        noise_model: An Aer noise model, or None.
        ledger: The directory that records a real device's jobs, or None.

    Examples:
        >>> qcl.make_engine(qcl.generic(2, 1), "aer").backend.has_adjoint
        False
    """

    costs_money = False
    metered = False
    """Whether its work counts against a budget, so that none is done just to watch."""
    has_adjoint = False
    """Whether it has derivatives without the shift rule."""
    has_input_gradients, has_amplitude_gradients = True, False
    """Whether it has derivatives by a circuit's inputs, and by an input state."""
    takes_noise = False
    """Whether it simulates the noise that it is given."""
    is_portable = True
    """Whether a stored run may go back to it unasked."""
    packs_by_default = False
    """Whether it fills the device with copies of a circuit, unless `copies` says otherwise."""
    gives_results = True
    """False for one that only counts the work, and answers with random numbers."""
    noiseless_twin = "exact"
    """Where to try things out cheaply."""

    def __init__(self, ansatz: Ansatz, settings: Settings, noise_model: Any = None, ledger: Path | None = None) -> None:
        self.ansatz, self.settings, self.noise_model, self.ledger = ansatz, settings, noise_model, ledger
        self.meter = Meter(settings.seed, settings.shot_count)

    @classmethod
    def open(cls, ansatz: Ansatz, settings: Settings, noise_model: Any, ledger: Path | None) -> Backend:
        """Create the back end that will do the work.

        Args:
            ansatz: The circuit and its observables.
            settings: The resolved settings.
            noise_model: An Aer noise model, or None.
            ledger: The directory that records a real device's jobs, or None.

        Returns:
            An instance of this class, or a substitute such as the dry run of a plan.
        """
        return cls(ansatz, settings, noise_model, ledger)

    @property
    def noisy(self) -> bool:
        return bool(self.settings.device or self.settings.noise) or self.noise_model is not None

    @property
    def transpiles(self) -> bool:
        """Whether loader and ansatz are transpiled together. A noise model by itself sees the circuit as written."""
        return bool(self.settings.device or self.settings.noise)

    @property
    def runs_the_loader(self) -> bool:
        """Whether the loader is noisy too. A feature map is part of the circuit, so it is under any noise."""
        return self.transpiles or (self.noisy and bool(self.ansatz.inputs))

    def check(self) -> None:  # noqa: B027
        """Validate the ansatz and the settings before any work. An override raises `UsageError` to refuse them."""

    @abstractmethod
    def sampler(self, experiment: Experiment, fold: int) -> Sampler:
        """Build a sampler for one copy of an experiment.

        Args:
            experiment: The untranspiled circuit, with its loader and its measurements.
            fold: How many times each two-qubit gate runs: 1, or 3 for zero-noise extrapolation.

        Returns:
            The sampler.
        """

    def places(self, experiment: Experiment, most: int | None, needed: int) -> list[tuple[int, ...]]:
        """Select disjoint qubit layouts for copies of an experiment.

        Args:
            experiment: The untranspiled circuit, with its loader and its measurements.
            most: The maximum number of layouts, or None for all whose signal is at least half of the best.
            needed: The number of layouts to reach even with weaker ones.

        Returns:
            The physical qubits of each copy, the best first. Empty if the back end runs no copies side by side.
        """
        return []

    def chip(self, experiment: Experiment, fold: int, places: list[tuple[int, ...]]) -> PackedSampler:
        """Build a sampler that runs copies of an experiment in the same shots.

        Args:
            experiment: The untranspiled circuit, with its loader and its measurements.
            fold: How many times each two-qubit gate runs: 1, or 3 for zero-noise extrapolation.
            places: The layouts, from `places`.

        Returns:
            The sampler of all copies.

        Raises:
            NotImplementedError: Unless a subclass that overrides `places` also overrides this method.
        """
        raise NotImplementedError

    def estimator(self, ansatz: Ansatz, workload: Workload) -> CircuitEstimator | None:
        """Build an estimator of noiseless values that needs no measurement.

        Args:
            ansatz: The back end's ansatz, or its `in_one_piece`.
            workload: The coming work, by which the cheapest method is selected.

        Returns:
            The estimator, or None if the back end can only sample.
        """
        return None

    def prediction(self) -> Backend | None:
        """Return a simulation of this real device under its calibration, or None if there is none."""
        return None

    def billed_seconds(self) -> float:
        """Return the QPU seconds used so far. Estimates stand in for usage that is not billed yet."""
        return self.meter.spent.seconds

    def spending(self) -> dict[str, Any]:
        """Return the jobs, executions and QPU seconds used, ready for JSON. Empty for an unmetered simulation."""
        return {}
