"""Everything that a setting chooses by name. An entry is imported on first use, so that help stays instant."""

from pkgutil import resolve_name
from typing import Any


class Registry(dict[str, Any]):
    """Classes by name. An entry is the class itself, or where to find it, as "module:Class"."""

    def load(self, name: str) -> Any:
        entry = self[name]
        return resolve_name(entry) if isinstance(entry, str) else entry


MODELS = Registry(
    {
        "hea": "qiskit_qcl.circuits.families.hea:HardwareEfficient",
        "real": "qiskit_qcl.circuits.families.real:Real",
        "qcnn": "qiskit_qcl.circuits.families.qcnn:Qcnn",
        "generic": "qiskit_qcl.circuits.families.generic:Generic",
        "reqnn": "qiskit_qcl.circuits.families.equivariant:Reqnn",
        "hybrid": "qiskit_qcl.circuits.families.equivariant:Hybrid",
        "reqnn-xx": "qiskit_qcl.circuits.families.equivariant:ReqnnXX",
        "mlp": "qiskit_qcl.training.mlp:MlpFamily",
    }
)
ENCODINGS = Registry(
    {
        "amplitude": "qiskit_qcl.encoding.amplitude_encoding:AmplitudeEncoding",
        "angle": "qiskit_qcl.encoding.angle_encoding:AngleEncoding",
    }
)
BACKENDS = Registry(
    {
        "exact": "qiskit_qcl.engines.backends.exact:ExactBackend",
        "cuda": "qiskit_qcl.engines.backends.exact:CudaBackend",
        "aer": "qiskit_qcl.engines.backends.aer:AerBackend",
        "ibm": "qiskit_qcl.providers.ibm.backend:IbmBackend",
    }
)
STAND_IN = "qiskit_qcl.providers.ibm.simulated_budget:SimulatedBudgetBackend"
"""Wraps a simulator that is given a budget."""
OPTIMISERS = Registry(
    {
        "adam": "qiskit_qcl.training.optimisers:Adam",
        "shared-adam": "qiskit_qcl.training.optimisers:SharedAdam",
        "nesterov": "qiskit_qcl.training.optimisers:Nesterov",
    }
)
OBJECTIVES = Registry({"cross-entropy": "qiskit_qcl.training.objectives:CrossEntropy"})
STRATEGIES = Registry(
    {
        "none": "qiskit_qcl.continual.lesson:Strategy",
        "ewc": "qiskit_qcl.continual.ewc:Ewc",
        "ewc-full": "qiskit_qcl.continual.ewc:FullEwc",
        "ewc-online": "qiskit_qcl.continual.ewc:OnlineEwc",
        "si": "qiskit_qcl.continual.regularisers:SynapticIntelligence",
        "lwf": "qiskit_qcl.continual.regularisers:LearningWithoutForgetting",
        "sketch": "qiskit_qcl.continual.rehearsal:Sketch",
        "replay": "qiskit_qcl.continual.rehearsal:Replay",
        "gem": "qiskit_qcl.continual.rehearsal:Gem",
        "joint": "qiskit_qcl.continual.rehearsal:Joint",
    }
)
CUSTOM = "custom"
"""Stands in a run's settings for the user's own circuit or strategy."""


def list_registered_classes() -> list[dict[str, Any]]:
    """Return the entries of each registry that are not part of this package, as classes by name."""
    return [
        {name: registry.load(name) for name, entry in registry.items() if not str(entry).startswith("qiskit_qcl.")}
        for registry in (MODELS, ENCODINGS, BACKENDS, OPTIMISERS, OBJECTIVES, STRATEGIES)
    ]
