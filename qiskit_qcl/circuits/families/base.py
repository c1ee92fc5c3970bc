"""The base class of model families, which define a circuit, a readout rule, a symmetry and default settings."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise
from typing import Any

from qiskit import QuantumCircuit

from qiskit_qcl.circuits.ansatz import Ansatz, build_z_products
from qiskit_qcl.circuits.feature_maps import build_reuploading_circuit
from qiskit_qcl.circuits.symmetry import check_symmetry, is_flip_invariant
from qiskit_qcl.errors import UsageError
from qiskit_qcl.settings.rules import Scope
from qiskit_qcl.settings.values import Settings

Qubits = tuple[int, ...]
MAX_QUBIT_LAYERS = 100_000
# Two classes converge quickly. More classes train on the equivariant paper's 50,000 images in batches of 32.
SHORT_STEP_COUNT = 300
LONG_STEP_COUNT = 1562
_MULTI_CIRCUIT_STEP_COUNT = 5000


class TooFewObservables(UsageError):
    """The fixed readout has fewer observables than the classes require."""


class Family:
    """A model family. A subclass implements `circuit`, and may override any default.

    Examples:
        >>> from qiskit.circuit.library import real_amplitudes
        >>> class RealAmplitudes(qcl.Family):
        ...     def circuit(self, num_qubits, layers, topology, flips):
        ...         return real_amplitudes(num_qubits, reps=layers)
        >>> RealAmplitudes().build(num_qubits=3, layers=2, classes=2).num_parameters
        9
    """

    scopes = frozenset({Scope.CIRCUIT, Scope.LAYERS})
    layers = 10
    layers_on_a_device = 3
    layers_per_upload = 1
    """The number of layers after each upload of the features in angle encoding. They must couple all qubits."""
    symmetry = "none"
    """The default symmetry. With "none", circuits are checked; otherwise they must preserve any `flips` by design."""
    image_size: int | None = 16
    """The default side length of images. With None, images keep their original size, up to 32."""
    one_output_for_two_classes = True
    two_digits_by_default = True
    """Whether `train` without data takes two of the ten digits."""

    def circuit(self, num_qubits: int, layers: int, topology: str, flips: Sequence[int]) -> QuantumCircuit:
        """Build the trainable circuit.

        Args:
            num_qubits: The number of qubits.
            layers: The number of layers.
            topology: "ring" or "line".
            flips: The symmetries, as bit masks of the X strings with which the model must commute.

        Returns:
            A parameterized circuit without measurements.
        """
        raise NotImplementedError

    def readout_qubits(self, num_qubits: int, topology: str, flips: Sequence[int]) -> list[Qubits]:
        """Return the qubits that the fixed readout measures.

        Args:
            num_qubits: The number of qubits.
            topology: "ring" or "line".
            flips: The symmetries, as bit masks of the X strings with which the model must commute.

        Returns:
            Tuples of qubits. Class j reads the product of Z on the qubits of tuple j.
        """
        return sort_readout_qubits([(qubit,) for qubit in range(num_qubits)], num_qubits, topology)

    def network(self, settings: Settings, inputs: int, outputs: int) -> Any:
        """Build the network of a classical family, whose `ansatz` returns None.

        Args:
            settings: The run's settings.
            inputs: The number of input features.
            outputs: The number of outputs.

        Returns:
            The network that the run evaluates instead of a circuit.
        """
        raise NotImplementedError

    def build(
        self, num_qubits: int, layers: int, classes: int, topology: str = "ring", flips: Sequence[int] = ()
    ) -> Ansatz:
        """Build the circuit with the fixed readout for `classes` classes.

        Args:
            num_qubits: The number of qubits.
            layers: The number of layers.
            classes: The number of classes.
            topology: "ring" or "line".
            flips: The symmetries, as bit masks of the X strings with which the model must commute.

        Returns:
            The circuit with its observables.

        Raises:
            UsageError: If `topology` is unknown, a size is out of range, or there are too few readouts for `classes`.
        """
        output_count = 1 if classes == 2 and self.one_output_for_two_classes else classes
        circuit, observables = self._build_circuit_and_observables(num_qubits, layers, topology, flips)
        if not 1 <= output_count <= len(observables):
            raise UsageError(
                f"num_qubits={num_qubits} gives {len(observables)} readouts, not enough for {classes} classes"
            )
        return Ansatz(circuit, observables[:output_count])

    def ansatz(
        self, settings: Settings, num_qubits: int, flips: Sequence[int], outputs: int, features: int = 0
    ) -> Ansatz | None:
        """Build the circuit and the observables of a run.

        Args:
            settings: The run's settings.
            num_qubits: The number of qubits.
            flips: The symmetries, as bit masks of the X strings with which the model must commute.
            outputs: The number of outputs that the fixed readout must provide.
            features: The number of input parameters for angle encoding, or 0 if the circuit takes states.

        Returns:
            The ansatz, or None for a classical family.

        Raises:
            TooFewObservables: If the fixed readout has fewer than `outputs` observables.
            UsageError: If a size is out of range, or the circuit does not commute with `flips`.
        """
        circuit, observables = self._build_circuit_and_observables(
            num_qubits, settings.layers, settings.topology, flips
        )
        inputs = None
        if features:
            circuit, inputs = self._build_circuit_with_inputs(settings, num_qubits, features)
        if settings.readout == "linear":
            observables = build_z_and_zz_observables(num_qubits, flips)
        elif settings.circuits > 1:
            observables = observables[:1]
        elif outputs <= len(observables):
            observables = observables[:outputs]
        else:
            raise TooFewObservables(
                f"the classes need {outputs} observables, but {settings.model} on {num_qubits} qubits has "
                f"{len(observables)}; use the linear readout, fewer classes or larger images"
            )
        ansatz = Ansatz(circuit, observables, inputs)
        if flips and self.symmetry == "none":
            check_symmetry(ansatz, flips)
        return ansatz

    def _build_circuit_with_inputs(
        self, settings: Settings, num_qubits: int, feature_count: int
    ) -> tuple[QuantumCircuit, Any]:
        """Return a circuit that takes `feature_count` features as angles, and its input parameters."""
        block = self.circuit(num_qubits, self.layers_per_upload, settings.topology, ())
        return build_reuploading_circuit(block, feature_count, settings.layers)

    def _build_circuit_and_observables(
        self, num_qubits: int, layers: int, topology: str, flips: Sequence[int]
    ) -> tuple[QuantumCircuit, list]:
        """Return the circuit and all observables that are available to the fixed readout."""
        if topology not in ("ring", "line"):
            raise UsageError(f"topology must be ring or line, not {topology!r}")
        if num_qubits < 1 or layers < 1:
            raise UsageError(
                f"a circuit needs at least one qubit and one layer, not num_qubits={num_qubits} and layers={layers}"
            )
        if num_qubits * layers > MAX_QUBIT_LAYERS:
            raise UsageError(f"layers={layers} times num_qubits={num_qubits} exceeds the limit of {MAX_QUBIT_LAYERS:,}")
        observables = build_z_products(num_qubits, self.readout_qubits(num_qubits, topology, flips))
        return self.circuit(num_qubits, layers, topology, flips), observables

    def defaults(self, settings: Settings, classes: int) -> dict[str, Any]:
        """Return the defaults that are known before the circuit is built. They were tuned on validation data.

        Args:
            settings: The run's settings.
            classes: The number of classes.

        Returns:
            Default values by setting name.
        """
        if settings.device:
            return {
                "layers": self.layers_on_a_device,
                "topology": "line",
                "pixel_order": "line",
                "steps": SHORT_STEP_COUNT,
            }
        steps = SHORT_STEP_COUNT if classes <= 2 else LONG_STEP_COUNT
        return {"layers": self.layers, "topology": "ring", "pixel_order": "rows", "steps": steps}

    def budget_defaults(self, settings: Settings, seconds_per_task: float) -> dict[str, Any]:
        """Return the defaults under a QPU budget: large updates, for a few dozen noisy steps from random angles.

        Args:
            settings: The run's settings.
            seconds_per_task: The budget of each task, in QPU seconds.

        Returns:
            Default values by setting name.
        """
        scale = 3.0 if settings.readout == "linear" else 7.0
        return {"optimizer": "shared-adam", "learning_rate": 0.2, "logit_scale": scale, "fisher": "logits"}

    def wide_defaults(self, settings: Settings, classes: int) -> dict[str, Any]:
        """Return the defaults that differ for a multi-circuit model: shallower circuits and longer training.

        Args:
            settings: The run's settings.
            classes: The number of classes.

        Returns:
            Default values by setting name.
        """
        is_linear = settings.readout == "linear"
        layer_count = 10
        if settings.device:
            layer_count = 4 if is_linear else 6
        defaults = {"layers": layer_count, "logit_scale": 3.0 if is_linear else 25.0}
        if settings.gradient != "adjoint":
            return defaults
        step_count = _MULTI_CIRCUIT_STEP_COUNT if classes > 2 else 1000
        return defaults | {"steps": step_count, "batch_size": 64, "learning_rate": 0.03, "start_spread": 0.3}

    def logit_scale(self, settings: Settings, num_qubits: int) -> float:
        """Return the default logit scale.

        Args:
            settings: The run's settings.
            num_qubits: The number of qubits.

        Returns:
            The factor that converts expectation values to logits.
        """
        if settings.readout == "linear":
            return 30.0
        return 25.0 if settings.device else 20.0

    def learning_rate(self, settings: Settings, depth: float) -> float:
        """Return the default learning rate.

        Args:
            settings: The run's settings.
            depth: The number of parameters divided by three times the number of qubits.

        Returns:
            The learning rate for Adam.
        """
        return min(0.05, 0.2 / depth)


class DeepFamily(Family):
    """A family with the defaults of the equivariant paper, whose circuits are deep unless they run on a device."""

    layers = 50
    image_size = None
    one_output_for_two_classes = False
    two_digits_by_default = False
    max_logit_scale = math.inf

    def defaults(self, settings: Settings, classes: int) -> dict[str, Any]:
        return super().defaults(settings, classes) | {"steps": SHORT_STEP_COUNT if settings.device else LONG_STEP_COUNT}

    def wide_defaults(self, settings: Settings, classes: int) -> dict[str, Any]:
        defaults = super().wide_defaults(settings, classes)
        if settings.device or settings.readout != "linear":
            return defaults
        return defaults | {"layers": 4, "logit_scale": 12.0, "start_spread": 1.0}

    def budget_defaults(self, settings: Settings, seconds_per_task: float) -> dict[str, Any]:
        return super().budget_defaults(settings, seconds_per_task) | {"layers": 4}

    def logit_scale(self, settings: Settings, num_qubits: int) -> float:
        if settings.device:
            return super().logit_scale(settings, num_qubits)
        # A deep circuit spreads a state over all 2^n amplitudes, which leaves values of about 2^(-n/2).
        depth_factor = min(1.5, max(0.5, settings.layers / 12))
        return min(self.max_logit_scale, math.sqrt(2**num_qubits) * depth_factor)

    def learning_rate(self, settings: Settings, depth: float) -> float:
        if settings.device:
            return super().learning_rate(settings, depth)
        return min(0.05, 0.5 / depth)


def list_bonds(qubits: Sequence[int], topology: str) -> list[Qubits]:
    """Return the coupled qubit pairs in gate order: around a ring, or the even and then the odd bonds of a line."""
    chain: list[Qubits] = list(pairwise(qubits))
    if topology == "line":
        return chain[::2] + chain[1::2]
    return [*chain, (qubits[-1], qubits[0])] if len(qubits) > 2 else chain


def filter_symmetric(qubit_tuples: Iterable[Qubits], flips: Sequence[int]) -> list[Qubits]:
    """Return the `qubit_tuples` on which a product of Z, or of Y, commutes with all `flips`."""
    return [qubits for qubits in qubit_tuples if is_flip_invariant(sum(2**qubit for qubit in qubits), flips)]


def sort_readout_qubits(qubit_tuples: list[Qubits], num_qubits: int, topology: str) -> list[Qubits]:
    """Sort `qubit_tuples` from the middle of a line outwards, widest light cone first. A ring keeps its order."""
    if topology == "ring":
        return qubit_tuples
    middle = (num_qubits - 1) / 2
    return sorted(qubit_tuples, key=lambda qubits: (abs(sum(qubits) / len(qubits) - middle), qubits))


def build_z_and_zz_observables(num_qubits: int, flips: Sequence[int] = ()) -> list:
    """Return every Z and ZZ observable that commutes with `flips`. They all share one measurement basis."""
    qubit_tuples = [*combinations(range(num_qubits), 1), *combinations(range(num_qubits), 2)]
    return build_z_products(num_qubits, filter_symmetric(qubit_tuples, flips))
