"""Quantum image classifiers: fast training, continual learning and IBM hardware.

Each name is imported on first use, so that `import qiskit_qcl` takes no time.
"""

from importlib.util import find_spec

lazy from qiskit_qcl.circuits.ansatz import Ansatz
lazy from qiskit_qcl.circuits.families.base import Family
lazy from qiskit_qcl.circuits.families.equivariant import reqnn, reqnn_xx
lazy from qiskit_qcl.circuits.families.generic import generic
lazy from qiskit_qcl.circuits.families.hea import hardware_efficient
lazy from qiskit_qcl.circuits.families.qcnn import qcnn
lazy from qiskit_qcl.circuits.symmetry import check_symmetry
lazy from qiskit_qcl.continual.lesson import Lesson, Strategy
lazy from qiskit_qcl.continual.tasks import Task
lazy from qiskit_qcl.data.dataset import Dataset, Samples
lazy from qiskit_qcl.encoding.amplitudes import Encoder
lazy from qiskit_qcl.encoding.encoding import Encoding
lazy from qiskit_qcl.engines.backends.base import Backend
lazy from qiskit_qcl.engines.engine import Engine, make_engine
lazy from qiskit_qcl.errors import DataError, JobsPending, OverBudget, QclError, ServiceError, UsageError
lazy from qiskit_qcl.interop.classifier import QuantumClassifier
lazy from qiskit_qcl.interop.drop_in import EstimatorQNN, SamplerQNN
lazy from qiskit_qcl.interop.layer import QuantumLayer
lazy from qiskit_qcl.interop.network import AmplitudeQNN
lazy from qiskit_qcl.runs.comparison import Comparison, compare
lazy from qiskit_qcl.runs.evaluation import evaluate
lazy from qiskit_qcl.runs.folder import load_run, save_run
lazy from qiskit_qcl.runs.plan import Plan, make_plan
lazy from qiskit_qcl.runs.prediction import Predictions, predict
lazy from qiskit_qcl.runs.run import Run
lazy from qiskit_qcl.runs.training import train, train_continual
lazy from qiskit_qcl.settings.values import Settings
lazy from qiskit_qcl.studies.noise import noise_study
lazy from qiskit_qcl.studies.papers.reproduction import Reproduction, reproduce
lazy from qiskit_qcl.studies.study import Study
lazy from qiskit_qcl.studies.sweeps import sweep
lazy from qiskit_qcl.studies.transpile.for_runs import transpile_run
lazy from qiskit_qcl.training.loop import Step
lazy from qiskit_qcl.training.model import Logits
lazy from qiskit_qcl.training.objectives import Objective
lazy from qiskit_qcl.training.optimisers import Optimiser

__version__ = "0.3.0"
__all__ = [
    "AmplitudeQNN",
    "Ansatz",
    "Backend",
    "Comparison",
    "DataError",
    "Dataset",
    "Encoder",
    "Encoding",
    "Engine",
    "EstimatorQNN",
    "Family",
    "JobsPending",
    "Lesson",
    "Logits",
    "Objective",
    "Optimiser",
    "OverBudget",
    "Plan",
    "Predictions",
    "QclError",
    "QuantumClassifier",
    "QuantumLayer",
    "Reproduction",
    "Run",
    "SamplerQNN",
    "Samples",
    "ServiceError",
    "Settings",
    "Step",
    "Strategy",
    "Study",
    "Task",
    "UsageError",
    "check_symmetry",
    "compare",
    "evaluate",
    "generic",
    "hardware_efficient",
    "load_run",
    "make_engine",
    "make_plan",
    "noise_study",
    "predict",
    "qcnn",
    "reproduce",
    "reqnn",
    "reqnn_xx",
    "save_run",
    "sweep",
    "train",
    "train_continual",
    "transpile_run",
]
# `help` and `import *` fetch every name that is listed, and PyTorch is optional.
if not find_spec("torch"):
    __all__.remove("QuantumLayer")


def __dir__() -> list[str]:
    return list(__all__)
