"""The settings. Each has its type, its rule and its meaning here, and nowhere else."""

from typing import Annotated, Any, TypedDict

from qiskit_qcl.registry import BACKENDS, ENCODINGS, OBJECTIVES, OPTIMISERS, STRATEGIES
from qiskit_qcl.settings.rules import (
    HEADS,
    MAX_SHOTS,
    SCALED,
    SHIPPED,
    Rule,
    Scope,
    read_class_weight,
    read_heads,
    read_lambda,
    read_shots,
    read_sizes,
)

_CIRCUIT, _PAID, _FISHER, _UNSPLIT = [Scope.CIRCUIT], [Scope.PAID], [Scope.FISHER], [Scope.UNSPLIT]
_STATES, _PIXELS = [Scope.CIRCUIT, Scope.AMPLITUDES], [Scope.IMAGES, Scope.AMPLITUDES]
_SHALLOW = [Scope.AMPLITUDES, Scope.SHALLOW_LOADER]
_MAX_STEPS = 10**8


class DataSettings(TypedDict, total=False):
    """How the data is read and split."""

    train_size: Annotated[int, Rule(least=1, scopes=_UNSPLIT)]
    """Training samples per task. Default: all that are left."""
    validation_size: Annotated[int, Rule(least=0, scopes=_UNSPLIT)]
    """Validation samples per task. Default: a tenth, at most 2000."""
    test_size: Annotated[int, Rule(least=0, scopes=_UNSPLIT)]
    """Test samples per task. Default: the whole test split, or a fifth where there is none."""
    channel_order: Annotated[str, Rule(choices=("planes", "interleaved"), scopes=_UNSPLIT)]
    """For colour images stored as flat rows: all red, then green, then blue; or pixel by pixel."""
    keep_samples: Annotated[bool, Rule(False, incidental=True)]
    """Store the test samples with the run, so that it can be evaluated without its data."""


class TableSettings(TypedDict, total=False):
    """How a table is read."""

    label_column: Annotated[str, Rule(scopes=[Scope.TABLE])]
    """The column of a table that holds the labels."""


class EncodingSettings(TypedDict, total=False):
    """How a sample enters the circuit."""

    encoding: Annotated[str, Rule("amplitude", ENCODINGS, scopes=_CIRCUIT, defines_model=True)]
    """A sample as a state's amplitudes, or as angles that each layer uploads anew. Circuits with inputs take angles."""
    symmetry: Annotated[
        str, Rule(choices=("none", "left-right", "up-down", "both"), scopes=_STATES, defines_model=True)
    ]
    """The reflections that must not change a prediction. Default: left-right for reqnn and reqnn-xx."""
    image_size: Annotated[int, Rule(least=1, scopes=[Scope.IMAGES], defines_model=True)]
    """Side in pixels, which sets the number of qubits. Default: 16 for hea, qcnn and mlp, else up to 32;
    8 for a wide model on a device, on a budget, and as angles."""
    grey: Annotated[bool, Rule(False, scopes=[Scope.COLOUR], defines_model=True)]
    """Drop colour, which saves two qubits."""
    crop: Annotated[bool, Rule(scopes=_PIXELS, defines_model=True, before=False)]
    """Cut off the margin that is blank in the training images. Default: where image_size defaults to 8."""
    pixel_order: Annotated[str, Rule(choices=("rows", "line"), scopes=_PIXELS, defines_model=True)]
    """Which pixel goes to which amplitude. Default: rows; with a device, line, which loads best."""
    scale: Annotated[bool, Rule(scopes=[Scope.ROWS], defines_model=True, before=False)]
    """Take rows as features, and standardise each on the training split. Default: unless they are pixels or states."""


class ModelSettings(TypedDict, total=False):
    """The circuit and its readout."""

    model: Annotated[Any, Rule(defines_model=True)]
    """hea, real, qcnn, generic, reqnn, hybrid, reqnn-xx, mlp, or your own circuit: a QPY or OpenQASM 3 file or, in
    Python, an Ansatz. Default: hea; real on a budget; reqnn-xx with a symmetry."""
    layers: Annotated[int, Rule(least=1, scopes=[Scope.LAYERS], defines_model=True)]
    """The circuit's depth. Default: the paper's, or less with a device."""
    topology: Annotated[str, Rule(choices=("ring", "line"), scopes=[Scope.LAYERS], defines_model=True)]
    """Which qubits are coupled. Default: ring; line with a device."""
    hidden: Annotated[
        str | int | list[int], Rule("16", scopes=[Scope.HIDDEN_LAYERS], read=read_sizes, defines_model=True)
    ]
    """mlp: the units of each hidden layer, such as 400,400."""
    circuits: Annotated[int, Rule(least=1, most=1000, scopes=_CIRCUIT, defines_model=True, before=1)]
    """A wide model: this many circuits on the same input. With the fixed readout, one per class. Default: 1; with a
    device and more than two classes, as many as fit on it."""
    readout: Annotated[str, Rule(choices=("fixed", "linear"), scopes=_CIRCUIT, defines_model=True)]
    """One observable per class, or a trained map from all Z and ZZ. Default: fixed; linear for more than two classes
    if no model is named."""
    link: Annotated[str, Rule("logistic", ("logistic", "born"), scopes=_CIRCUIT, defines_model=True)]
    """From a single observable to two probabilities."""
    logit_scale: Annotated[float, Rule(least=1e-9, scopes=[Scope.SOFTMAX])]
    """Multiplies the expectation values before the softmax. Default: by model."""
    start_spread: Annotated[float, Rule(1.0, least=0, scopes=[Scope.CIRCUIT, Scope.NEW_MODEL])]
    """Standard deviation of the starting angles; 0.3 for a wide model."""


class OptimiserSettings(TypedDict, total=False):
    """The training loop."""

    steps: Annotated[int, Rule(least=0, most=_MAX_STEPS)]
    """Optimiser steps per task. Default: by model."""
    batch_size: Annotated[int, Rule(32, least=1)]
    """Samples per step; 64 for a wide model."""
    objective: Annotated[str, Rule("cross-entropy", OBJECTIVES)]
    """The loss."""
    class_weight: Annotated[Any, Rule(read=read_class_weight)]
    """balanced gives every class the same weight in the loss, however few its samples. In Python and config files, also
    a weight by label. Default: none."""
    early_stopping: Annotated[bool, Rule(False, scopes=[Scope.SIMULATION])]
    """End a task once the loss on its validation samples has ceased to fall, with the parameters that were best."""
    patience: Annotated[int, Rule(least=1, scopes=[Scope.EARLY_STOPPING])]
    """Steps without a lower validation loss before a task ends. Default: a fifth of the steps."""
    optimizer: Annotated[str, Rule("adam", OPTIMISERS)]
    """Adam; Adam with one second moment for all parameters, the default on a budget; or Nesterov momentum."""
    learning_rate: Annotated[float, Rule(least=0)]
    """The first step's. Default: by model and optimiser."""
    schedule: Annotated[str, Rule("cosine", ("cosine", "constant"))]
    """How the learning rate falls within a task."""
    curve_points: Annotated[int, Rule(10, least=0, scopes=[Scope.SIMULATION])]
    """Accuracy measurements per task for the learning curve."""
    curve_split: Annotated[
        str, Rule("validation", ("validation", "test"), scopes=[Scope.SIMULATION, Scope.CURVES], before="test")
    ]
    """The samples behind that curve. One on test samples invites choosing settings by them."""
    gradient_shots: Annotated[int, Rule(least=1, most=MAX_SHOTS, scopes=[Scope.ALLOCATED])]
    """On a budget: shots for each shifted circuit of a step; a Fisher estimate takes five times as many. Default: what
    the budget allows, or shots if that is given."""
    tested_samples: Annotated[int, Rule(least=1, scopes=[Scope.ALLOCATED])]
    """On a budget: how many of each task's test samples the run itself measures. Default: what 8% of it buys."""


class StrategySettings(TypedDict, total=False):
    """How earlier tasks are protected."""

    strategy: Annotated[Any, Rule("ewc", STRATEGIES, scopes=[Scope.SEQUENCE])]
    """What protects earlier tasks: a name or, in Python, a Strategy."""
    heads: Annotated[str, Rule("shared", HEADS, scopes=[Scope.SEQUENCE], read=read_heads, defines_model=True)]
    """The scenario. One readout for all tasks (shared, or domain-incremental), one per task (per-task, or
    task-incremental), or one over all classes so far."""
    lambda_: Annotated[str | float | list[float], Rule(SCALED, scopes=_FISHER, read=read_lambda)]
    """EWC's strength: scaled, by a rule from the Fisher terms; auto, by a search that keeps a sketch of each class; a
    number; or one per past task, such as 10,30."""
    fisher: Annotated[str, Rule("empirical", ("empirical", "true", "logits"), scopes=_FISHER)]
    """The Fisher information with the samples' labels, with the model's own probabilities, or of the logits, as if all
    classes were equally likely. On a budget, logits."""
    fisher_samples: Annotated[int, Rule(least=1, scopes=_FISHER, follows_engine=True)]
    """Samples behind it. Default: 1000; 32 by parameter shift; on a budget, a batch."""
    damping: Annotated[float, Rule(0.1, least=0, most=1, scopes=[Scope.FULL_FISHER])]
    """ewc-full: the share of the diagonal that is mixed in."""
    decay: Annotated[float, Rule(0.9, least=0, most=1, scopes=[Scope.ONLINE_FISHER])]
    """ewc-online: what is left of the old Fisher information after a task."""
    strength: Annotated[float, Rule(least=0, scopes=[Scope.STRENGTH])]
    """si and lwf: the weight of the penalty. Default: 3 for si, and 1 for lwf."""
    memory_size: Annotated[int, Rule(100, least=1, scopes=[Scope.STORED_SAMPLES])]
    """replay and gem: samples kept per task."""
    sketch_rank: Annotated[int, Rule(16, least=0, scopes=[Scope.SKETCHES])]
    """sketch: principal directions kept for each Gaussian."""
    sketch_gaussians: Annotated[int, Rule(8, least=1, scopes=[Scope.SKETCHES], before=1)]
    """sketch: at most this many Gaussians per class, and one per 64 of its samples."""


class BackendSettings(TypedDict, total=False):
    """What runs the circuits."""

    backend: Annotated[str, Rule("exact", BACKENDS, scopes=_CIRCUIT)]
    """What runs the circuits."""
    device: Annotated[str, Rule(scopes=_CIRCUIT)]
    """Transpile for this device and use its noise: fake_fez, ibm_fez, ..., or none. On ibm, also least-busy."""
    shots: Annotated[int | str, Rule(scopes=_CIRCUIT, read=read_shots, follows_engine=True)]
    """Shots per circuit, or none for exact values. For a trained run, adaptive:N spends N on average, mostly where
    the class is in doubt. Default: exact values; 1024 with a device."""


class SeedSettings(TypedDict, total=False):
    """Randomness."""

    seed: Annotated[int, Rule(0, least=0, most=2**63)]
    """Seeds the splits, the starting point, the batches and the shots."""


class ExecutionSettings(TypedDict, total=False):
    """How the circuits are loaded, run and corrected."""

    calibration: Annotated[str, Rule(scopes=[Scope.SIMULATED_DEVICE], before=SHIPPED)]
    """The device's: a name from qcl devices refresh, or shipped. Default: the run's own, or else the newest stored."""
    copies: Annotated[int, Rule(least=1, scopes=[Scope.DEVICE], follows_engine=True, before=1)]
    """At most this many circuits side by side on the device. Default: as many as pay; in a simulation,
    one for each circuit of the model."""
    noise: Annotated[str, Rule(scopes=_CIRCUIT)]
    """Noise on loader and ansatz, such as depolarizing=0.003,readout=0.01, or none."""
    averaged_readout: Annotated[bool, Rule(scopes=[Scope.DEVICE_NOISE], before=True)]
    """Misread 0 and 1 alike, as twirled measurements and Aer's models do. Default: each at its calibrated rate."""
    approximate_noise: Annotated[bool, Rule(False, scopes=[Scope.SIMULATED_BUDGET])]
    """Simulate a budget without density matrices: each copy's noiseless outcomes are damped to its expected signal."""
    loader: Annotated[str, Rule(choices=("exact", "shallow"), scopes=_STATES, follows_engine=True)]
    """State preparation. Default: shallow with a device, otherwise exact."""
    loader_cnots: Annotated[int, Rule(least=0, scopes=_SHALLOW)]
    """The shallow loader's CNOT budget."""
    loader_fit: Annotated[str, Rule("halving", ("halving", "exhaustive"), scopes=_SHALLOW, before="exhaustive")]
    """How the shallow loader finds its angles: dropping the worse starts early, or following all, four times slower."""
    mitigate_readout: Annotated[bool, Rule(False, scopes=[Scope.READOUT_ERROR])]
    """Undo the calibrated readout error."""
    zne: Annotated[bool, Rule(False, scopes=[Scope.GATE_NOISE])]
    """Extrapolate to zero noise, from circuits with folded two-qubit gates."""
    precision: Annotated[str, Rule("double", ("double", "single"), scopes=[Scope.NOISELESS])]
    """Of noiseless simulation."""


class GradientSettings(TypedDict, total=False):
    """How derivatives are taken."""

    gradient: Annotated[str, Rule(choices=("adjoint", "parameter-shift", "spsa"), scopes=_CIRCUIT, follows_engine=True)]
    """Default: adjoint on exact and cuda, where training then allows for shot noise; otherwise parameter-shift."""
    shift_parameters: Annotated[int, Rule(least=1, scopes=[Scope.PARAMETER_SHIFT])]
    """Shift only this many random parameters in each step."""


class ProviderSettings(TypedDict, total=False):
    """Jobs on a real device. They spend money, so a stored run never passes them on."""

    max_qpu_seconds: Annotated[float, Rule(least=0, scopes=[Scope.METERED], incidental=True)]
    """The budget of the whole run, in QPU seconds. For training, it chooses the settings that are left open. With a
    simulated device, the same requests are simulated and counted."""
    max_resource_units: Annotated[float, Rule(least=0, scopes=_PAID, incidental=True)]
    """ibm: a second budget of the whole run, in IBM's resource units."""
    account: Annotated[str, Rule(scopes=_PAID, incidental=True)]
    """ibm: the name of a saved account. Default: the client's default."""
    instance: Annotated[str, Rule(scopes=_PAID, incidental=True)]
    """ibm: an instance's name or CRN. A paid one is used only when named."""
    mode: Annotated[str, Rule("job", ("job", "batch", "session"), scopes=_PAID, incidental=True)]
    """ibm: execution mode."""
    rep_delay: Annotated[float, Rule(least=0, scopes=[Scope.METERED])]
    """ibm: seconds between two shots, such as 100e-6. It is most of a shot's cost. Default: the device's."""
    private: Annotated[bool, Rule(False, scopes=_PAID, incidental=True)]
    """ibm: have IBM delete each job's circuits once it has run, and its result once it is read."""
    resend: Annotated[bool, Rule(False, scopes=_PAID, incidental=True)]
    """ibm: send a job again although its submission went unanswered. It may then be paid for twice."""
    twirling: Annotated[bool, Rule(False, scopes=_PAID)]
    """ibm: twirl gates and measurements."""
    dynamical_decoupling: Annotated[bool, Rule(False, scopes=_PAID)]
    """ibm: protect idle qubits."""
    wait: Annotated[bool, Rule(True, scopes=_PAID, incidental=True)]
    """ibm: wait for results. Otherwise submit, return, and continue on a rerun."""


class EngineOptions(ExecutionSettings, GradientSettings, ProviderSettings):
    """What `make_engine` takes beside its named arguments."""


class EvaluationSettings(BackendSettings, SeedSettings, ExecutionSettings, ProviderSettings):
    """What `evaluate` and `predict` take."""


class FittingSettings(DataSettings, EncodingSettings, ModelSettings, OptimiserSettings, BackendSettings, EngineOptions):
    """What any training takes."""

    assume_unseen: Annotated[bool, Rule(False, incidental=True)]
    """With --from: do not check the new test and validation samples against the stored run's training samples."""


class ClassifierSettings(FittingSettings, StrategySettings):
    """What `QuantumClassifier` takes."""


class TrainingSettings(TableSettings, FittingSettings, SeedSettings):
    """What `train` takes."""

    baselines: Annotated[bool, Rule(False, scopes=[Scope.CIRCUIT, Scope.ONE_TASK], incidental=True)]
    """Also test logistic regression, an mlp of equal size, and the untrained circuit under a fitted readout."""


class ContinualSettings(TrainingSettings, StrategySettings):
    """What `train_continual` and `compare` take: all settings."""
