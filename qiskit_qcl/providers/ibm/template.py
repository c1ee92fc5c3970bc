"""A transpiled experiment in the form in which it is submitted."""

from collections.abc import Sequence

import numpy as np
from qiskit.circuit import Parameter, ParameterVector

from qiskit_qcl.circuits.angles import AngleMap
from qiskit_qcl.hardware.copies import compose_replica_circuits
from qiskit_qcl.hardware.devices import Device
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.hardware.transpilation import extract_active_circuit


class Template:
    """Every variable rotation has a parameter of its own, so each can be shifted and IBM evaluates nothing.

    `angles` maps the ansatz's parameters to the rotations that depend on them. `unscheduled` drops the delays,
    for twirling, which rewrites the gates that they were timed for. `parameters` are those to use.
    """

    def __init__(self, experiment: Experiment, *, unscheduled: bool, parameters: Sequence[Parameter]) -> None:
        assert experiment.loader
        source = experiment.circuit
        active = {source.qubits[index] for index in extract_active_circuit(experiment)[1]}
        variable = [gate.params[0] for gate in source.data if gate.is_parameterized()]
        fresh = iter(parameters)
        self.circuit = source.copy_empty_like()
        for gate in source.data:
            if gate.is_parameterized():
                self.circuit._append(gate.replace(params=[next(fresh)]))
            elif gate.name != "delay" or (gate.qubits[0] in active and not unscheduled):
                self.circuit._append(gate)

        theta = set(experiment.theta)
        self._trained = np.array([not theta.isdisjoint(angle.parameters) for angle in variable], dtype=bool)
        pairs = list(zip(variable, self._trained, strict=True))
        self.angles = AngleMap([angle for angle, trained in pairs if trained], experiment.theta)
        loading = [angle for angle, trained in pairs if not trained]
        self._loading = AngleMap(loading, list(experiment.loader.circuit.parameters))

    def values(self, inputs: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """(samples, rows of angles, circuit parameters), from the loader's angles for each sample."""
        values = np.empty((len(inputs), len(angles), len(self._trained)))
        values[:, :, ~self._trained] = self._loading(inputs)[:, None]
        values[:, :, self._trained] = angles
        return values


class Program:
    """The circuit that is submitted, and its parameter values, for one copy of an experiment or several."""

    def __init__(self, copies: Sequence[Experiment], device: Device, *, unscheduled: bool, has_layouts: bool) -> None:
        self._has_layouts = has_layouts
        count = sum(gate.is_parameterized() for gate in copies[0].circuit.data)
        parameters = ParameterVector("angle", len(copies) * count)
        self.templates = [
            Template(copy, unscheduled=unscheduled, parameters=parameters[index * count : (index + 1) * count])
            for index, copy in enumerate(copies)
        ]
        circuits = [template.circuit for template in self.templates]
        self.circuit = (
            compose_replica_circuits(circuits, device, aligned=not unscheduled) if circuits[1:] else circuits[0]
        )

    def values(self, inputs: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """As `Template.values`. The angles, (rows, copies, angles), are `Copies.angles` if `placed`, else its own."""
        if not self._has_layouts:
            return self.templates[0].values(inputs, angles[:, 0])
        parts = [own.values(inputs, own.angles(angles[:, copy].copy())) for copy, own in enumerate(self.templates)]
        return np.concatenate(parts, axis=2)
