"""What a setting's declaration can say: its default, its range, and when it applies."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import StrEnum
from numbers import Real
from typing import Any

from qiskit_qcl.errors import UsageError

OFF = "none"
"""Switches off a device, noise or shots that a stored run would otherwise bring along."""
SHIPPED = "shipped"
"""Names the calibration that comes with IBM's client. Others are named by their date and a digest."""
LEAST_BUSY = "least-busy"
"""On the command line, stands for a real device that is still to be chosen."""
SCENARIOS = {"shared": "domain-incremental", "per-task": "task-incremental", "class-incremental": "class-incremental"}
"""The field's name for each kind of heads."""
HEADS = tuple(dict.fromkeys([*SCENARIOS, *SCENARIOS.values()]))
SCALED, SEARCHED = "scaled", "auto"
"""How EWC's lambdas are chosen: by a rule from the Fisher terms, or by trial trainings."""
BALANCED = "balanced"
ADAPTIVE = "adaptive:"
MAX_SHOTS, _MIN_ADAPTIVE_SHOTS = 10**9, 10


class Scope(StrEnum):
    """A situation in which a setting has an effect. Back ends, families and strategies list those that they offer."""

    CIRCUIT = "quantum models, and mlp is classical"
    AMPLITUDES = "amplitude encoding"
    LAYERS = "the built-in circuits"
    HIDDEN_LAYERS = "the model mlp"
    NEW_MODEL = "a model that is trained from scratch"
    SOFTMAX = "the logistic link"
    IMAGES = "images"
    COLOUR = "colour images"
    ROWS = "rows of real numbers"
    TABLE = "tables"
    UNSPLIT = "data that is not split already"
    PARAMETER_SHIFT = "parameter-shift gradients"
    SHALLOW_LOADER = "the shallow loader"
    DEVICE = "a device"
    READOUT_ERROR = "a device, or noise with readout error"
    SIMULATED_DEVICE = "the simulation of a device"
    DEVICE_NOISE = "the simulated noise of a device"
    GATE_NOISE = "a device, or noise on gates"
    NOISELESS = "the exact and cuda back ends without noise, and to mlp"
    SIMULATION = "simulation without a budget, since on a device it would cost money"
    METERED = "--backend ibm, or a simulated device with a budget"
    ALLOCATED = "training on a device with --max-qpu-seconds"
    SIMULATED_BUDGET = "the exact back end with --max-qpu-seconds, under the noise of a device alone"
    PAID = "a real device, with --backend ibm"
    SEQUENCE = "continual learning"
    ONE_TASK = "training on one task"
    EARLY_STOPPING = "--early-stopping"
    CURVES = "a learning curve, which needs curve_points above 0"
    FISHER = "the strategies ewc, ewc-full and ewc-online"
    FULL_FISHER = "the strategy ewc-full"
    ONLINE_FISHER = "the strategy ewc-online"
    STRENGTH = "the strategies si and lwf"
    STORED_SAMPLES = "the strategies replay and gem"
    SKETCHES = "the strategy sketch"


@dataclass(frozen=True)
class Rule:
    """Annotates a setting's type. A default of None is worked out from the model, the data and the back end."""

    default: Any = None
    choices: Collection[str] = ()
    least: float = -math.inf
    most: float = math.inf
    scopes: Collection[Scope] = ()
    """It applies where all of these hold."""
    read: Callable[[Any], Any] | None = None
    """Checks a value that its type alone does not describe, and gives its stored form."""
    defines_model: bool = False
    """A trained model means nothing under another value."""
    follows_engine: bool = False
    """Its default is worked out anew when a stored run moves to another engine."""
    incidental: bool = False
    """It leaves the result alone, so it may change when a run is resumed."""
    before: Any = None
    """For runs stored before the setting existed, if the default would treat them differently."""


def read_shots(value: Any) -> int | str:
    """Validate a number of shots, "adaptive:N" or "none", and return its stored form."""
    if value == OFF:
        return OFF
    if isinstance(value, str) and value.startswith(ADAPTIVE):
        mean = value.removeprefix(ADAPTIVE).strip()
        if not (mean.isdecimal() and _MIN_ADAPTIVE_SHOTS <= int(mean) <= MAX_SHOTS):
            raise UsageError(f"adaptive shots need a mean of {_MIN_ADAPTIVE_SHOTS} or more, as in adaptive:500")
        return f"{ADAPTIVE}{int(mean)}"
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    if type(value) is not int:
        raise UsageError(f"shots must be a whole number, adaptive:N or none, not {value!r}")
    if not 1 <= value <= MAX_SHOTS:
        raise UsageError(f"shots must be at least 1 and at most {MAX_SHOTS:,}, not {value}")
    return value


def read_heads(value: Any) -> str:
    """Return the kind of heads that `value` names, directly or by its scenario."""
    for heads, scenario in SCENARIOS.items():
        if value in (heads, scenario):
            return heads
    raise UsageError(f"heads must be one of {', '.join(HEADS)}, not {value!r}")


def read_class_weight(value: Any) -> str | dict[str, float]:
    """One of the two names, or each label's weight."""
    if value in (BALANCED, OFF):
        return value
    weights = list(value.values()) if isinstance(value, dict) else [None]
    if not all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in weights):
        raise UsageError(f"class_weight must be balanced, none, or a weight of 0 or more by label, not {value!r}")
    weight_by_label = {str(label): float(weight) for label, weight in value.items()}
    if len(weight_by_label) < len(value):
        raise UsageError(f"class_weight names a class more than once in {value!r}; keep one")
    return weight_by_label


def read_sizes(value: Any) -> str:
    """Validate layer sizes given as an integer, a list or text, and return them as comma-separated text."""
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    sizes = [str(part).strip() for part in parts]
    if not (sizes and all(size.isdecimal() and int(size) > 0 for size in sizes)):
        raise UsageError(f"hidden must be each layer's number of units, such as 400,400, not {value!r}")
    return ",".join(str(int(size)) for size in sizes)


def read_lambda(value: Any) -> str:
    """Validate "scaled", "auto" or one or more numbers, and return them as text."""
    if value in (SCALED, SEARCHED):
        return value
    try:
        parts = value.split(",") if isinstance(value, str) else [value] if isinstance(value, Real) else list(value)
        numbers = [float(part) for part in parts]
    except TypeError, ValueError:
        numbers = []
    if not numbers:
        raise UsageError(f"lambda must be scaled, auto, or numbers such as 10 or 10,30, not {value!r}")
    if not all(0 <= number < math.inf for number in numbers):
        raise UsageError(f"lambda must be 0 or more, not {value}")
    return ",".join(str(number).removesuffix(".0") for number in numbers)
