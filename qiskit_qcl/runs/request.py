"""What a user asked for, and the settings that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.circuits.families.base import Family
from qiskit_qcl.circuits.families.own import OwnCircuit, load_custom_ansatz
from qiskit_qcl.circuits.feature_maps import require_no_data_parameters
from qiskit_qcl.continual.lesson import Strategy
from qiskit_qcl.data.columns import TABLE_SUFFIXES
from qiskit_qcl.data.dataset import Dataset
from qiskit_qcl.data.frames import is_frame
from qiskit_qcl.encoding.amplitude_encoding import infer_image_shape
from qiskit_qcl.engines.resolution import (
    find_inapplicable_options,
    inherit_options,
    is_metered,
    reset_settings,
    resolve_engine,
)
from qiskit_qcl.errors import UsageError
from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.registry import CUSTOM, ENCODINGS, MODELS, OPTIMISERS, STRATEGIES
from qiskit_qcl.runs.run import Run
from qiskit_qcl.settings.rules import Scope
from qiskit_qcl.settings.values import RULES, Settings, find_out_of_scope, normalize_option_names, validate_options

Data = str | Path | Dataset | tuple[Any, Any] | Any
"""A data set's name, a path, a `Dataset`, a pair (x, y), or a DataFrame with a label column."""

# A device affords few steps, and Adam's first ones move every angle by the whole rate, however noisy the gradient.
_FINE_TUNING_RATE = 0.005
FREE_SECONDS = 600.0
"""What IBM's Open plan gives, and the budget that is planned for where none is given."""
_SIZES = {"steps", "batch_size", "shots", "gradient_shots", "tested_samples", "fisher_samples", "test_size"}


@dataclass(frozen=True)
class Request:
    """A call of `train` or `train_continual`, with its settings checked."""

    sources: Sequence[Data]
    asked: Mapping[str, Any]
    continual: bool
    base: Mapping[str, Any] = field(default_factory=dict)
    """The settings that a stored run passes on."""
    start: Run | None = None
    custom: Ansatz | None = None
    own_strategy: Strategy | None = None
    noise_model: Any = None
    progress: Progress = ignore_progress
    strategy_name: str | None = None
    """For `own_strategy`, where its own name would not tell it from others."""
    as_stored: bool = False
    """Whether it is to match a run of format 1, whose defaults knew no wide model, packing or budget."""
    legacy_reader: bool = False
    """Whether the data is read with `load`'s `legacy_reader`, to match a stored run."""

    @classmethod
    def read(
        cls,
        sources: Sequence[Data],
        given: Mapping[str, Any],
        *,
        continual: bool,
        start: Run | None = None,
        like: Run | None = None,
        noise_model: Any = None,
        progress: Progress = ignore_progress,
    ) -> Self:
        """`start` is a run to go on from. Of `like`, only the settings, the circuit and the noise model are taken."""
        named = normalize_option_names(given, [*RULES, "observables", "inputs"])
        custom = load_custom_ansatz(named.get("model"), named.pop("observables", None), named.pop("inputs", None))
        own_strategy = named.pop("strategy") if isinstance(named.get("strategy"), Strategy) else None
        if custom:
            require_no_data_parameters(custom.weights, custom.inputs)
            if custom.inputs and named.setdefault("encoding", "angle") != "angle":
                raise UsageError(f"a circuit with inputs takes angles, so its encoding cannot be {named['encoding']}")
            del named["model"]
        asked = validate_options(named)
        if asked.get("model", "hea") not in MODELS:
            raise UsageError(f"model must be one of {', '.join(MODELS)}, or a circuit file, not {asked['model']!r}")
        asked |= {name: CUSTOM for name, own in (("model", custom), ("strategy", own_strategy)) if own}
        if not continual and asked.get("strategy", "none") != "none":
            raise UsageError(f"strategy would do nothing here: it applies only to {Scope.SEQUENCE}")

        base: dict[str, Any] = {}
        for stored in filter(None, [start, like]):
            base = inherit_options(stored.settings, stored.asked, asked)
            if stored is like:
                base |= {name: getattr(stored.settings, name) for name in ("gradient_shots", "tested_samples")}
            base |= {} if stored.continual else {"strategy": RULES["strategy"].default}
            noise_model = stored.noise_model_under(asked) if noise_model is None else noise_model
        if start:
            _check_same_model(start, base | asked, custom)
        # A record has every default filled in, so another model would silently get this one's symmetry and rates.
        if like and asked.get("model", base["model"]) != base["model"]:
            raise UsageError(
                f"the settings in {like.folder} are those of {base['model']}; they cannot serve another model"
            )
        stored_custom = next((stored.custom for stored in (start, like) if stored), None)
        return cls(sources, asked, continual, base, start, custom or stored_custom, own_strategy, noise_model, progress)

    @property
    def unresolved(self) -> Settings:
        """Enough to read the data by."""
        settings = Settings(**{**self.base, **self.asked})
        if self.as_stored:
            return settings.filled(circuits=1, copies=1)
        if self.budget is None:
            return settings
        # The whole Fisher matrix costs no more shots than its diagonal. The shots are settled with the circuit.
        open_ = {"strategy": "ewc-full"} if "strategy" not in {**self.base, **self.asked} else {}
        model = "real" if settings.symmetry in (None, "none") else None
        return settings.replace(**open_).filled(model=model, gradient_shots=1)

    @cached_property
    def given(self) -> set[str]:
        """The settings that are not left open. A run that is gone on from leaves open how much is measured."""
        stored = {name for name, value in self.base.items() if value is not None}
        return set(self.asked) | (stored - _SIZES if self.start else stored)

    @cached_property
    def budget(self) -> float | None:
        """The QPU seconds from which the open settings follow. None without a budget, or if nothing is open."""
        settings = Settings(**{**self.base, **self.asked})
        by_hand = {"steps", "batch_size", "shots"} <= self.given and "gradient_shots" not in self.given
        if by_hand or self.as_stored or not is_metered(settings):
            return None
        return FREE_SECONDS if settings.max_qpu_seconds is None else settings.max_qpu_seconds

    def strategy(self) -> Strategy:
        name = self.unresolved.strategy if self.continual else "none"
        if name == CUSTOM and not self.own_strategy:
            raise UsageError("a custom strategy must be passed as a Strategy object, from Python")
        return self.own_strategy or STRATEGIES.load(name)()

    def resolve(self, datasets: Sequence[Dataset]) -> tuple[Settings, set[Scope]]:
        """The settings that will be used, as far as they are known before the circuit; and the scopes that hold."""
        settings = self.unresolved
        classes = max(len(data.labels) for data in datasets)
        settings = settings.filled(**self._get_width_and_readout(settings, classes))
        settings = settings.filled(model="hea" if settings.symmetry in (None, "none") else "reqnn-xx")
        family: Family = OwnCircuit(self.custom) if self.custom else MODELS.load(settings.model)()

        # What the family cannot take goes first, since a device, say, would bring other defaults along.
        lacking = Family.scopes - family.scopes
        settings, scopes = resolve_engine(
            reset_settings(settings, find_out_of_scope(set(Scope) - lacking)), self.noise_model, training=True
        )
        scopes = scopes if Scope.CIRCUIT in family.scopes else {Scope.SIMULATION, Scope.AMPLITUDES}
        scopes |= family.scopes | self.strategy().scopes | self._find_scopes(settings, datasets)

        if Scope.CIRCUIT in scopes:
            scopes |= set() if self.budget is None else {Scope.ALLOCATED}
            settings = settings.replace(**self._get_special_defaults(family, settings, classes))
        settings = with_fisher_samples(settings.filled(**family.defaults(settings, classes)), scopes)
        unused = {
            name: lacks
            for name, lacks in find_out_of_scope(scopes).items()
            if not (self.start and RULES[name].defines_model)
        }
        settings = reset_settings(settings, unused).filled(symmetry=family.symmetry, readout="fixed")
        settings = settings if Scope.CIRCUIT in scopes else settings.replace(circuits=1)
        if settings.link == "born" and settings.readout == "linear":
            raise UsageError("the born link reads one qubit, so it does not go with the linear readout")
        return settings if self.continual else settings.replace(strategy="none"), scopes

    def _get_special_defaults(self, family: Family, settings: Settings, classes: int) -> dict[str, Any]:
        """Those of a wide model, a budget, an encoding and a custom circuit, which override the family's."""
        of_encoding = ENCODINGS.load(settings.encoding).defaults(classes)
        chosen = of_encoding | (family.wide_defaults(settings, classes) if settings.circuits != 1 else {})
        if self.budget is not None:
            chosen |= family.budget_defaults(settings, self.budget / len(self.sources))
        if self.custom:
            # A custom circuit may rely on which pixel is which amplitude, so a device must not change the order.
            chosen["pixel_order"] = family.defaults(settings.replace(device=None), classes)["pixel_order"]
        if "layers" in of_encoding:  # It has the last word, since it decides what a layer is.
            chosen["layers"] = of_encoding["layers"]
        if "optimizer" in self.given and settings.optimizer != chosen.get("optimizer", "adam"):
            chosen.pop("learning_rate", None)
        return {name: value for name, value in chosen.items() if name not in self.given}

    def _get_width_and_readout(self, settings: Settings, classes: int) -> dict[str, Any]:
        """Their defaults. The circuits of a model that fills a device are counted once they are built."""
        several = classes > 2 and settings.link != "born"
        if settings.circuits is None and several and settings.device and not self.custom and self.budget is None:
            return {"circuits": classes} if settings.readout == "fixed" else {"readout": "linear"}
        if (settings.circuits or 1) > 1:
            return {"readout": "fixed" if settings.circuits == classes else "linear"}
        # Class-incremental tasks add up to many classes, however few each has.
        adds_up = settings.heads == "class-incremental" and settings.link != "born" and not self.as_stored
        several = several or adds_up
        return {"circuits": 1, "readout": "linear" if several and "model" not in self.given else "fixed"}

    def idle(self, scopes: set[Scope]) -> dict[str, Scope]:
        """The settings that were asked for and would do nothing."""
        return find_inapplicable_options(self.asked, scopes, self.base)

    def _find_scopes(self, settings: Settings, datasets: Sequence[Dataset]) -> set[Scope]:
        shapes = [infer_image_shape(data.train.x, settings, data.columns) or () for data in datasets]
        holds = {
            Scope.SEQUENCE: self.continual,
            Scope.ONE_TASK: len(datasets) == 1 and not (self.continual and self.start),
            Scope.EARLY_STOPPING: settings.early_stopping,
            Scope.CURVES: settings.curve_points > 0,
            Scope.NEW_MODEL: not self.start,
            Scope.SOFTMAX: settings.link != "born",
            Scope.IMAGES: any(shapes),
            Scope.COLOUR: any(len(shape) == 3 for shape in shapes),
            Scope.ROWS: any(data.train.x.ndim == 2 and not np.iscomplexobj(data.train.x) for data in datasets),
            Scope.UNSPLIT: not all(isinstance(source, Dataset) for source in self.sources),
            Scope.TABLE: any(map(_is_table, self.sources)),
        }
        return {scope for scope, offered in holds.items() if offered}

    def with_step_sizes(self, run: Run, scopes: set[Scope]) -> Settings:
        """The defaults that depend on the circuit: deep ones need small steps, and wide ones a large scale."""
        settings, parameters = run.settings, run.ansatz.num_parameters if run.ansatz else 0
        scale = settings.logit_scale or run.family.logit_scale(settings, run.num_qubits)
        rate = run.family.learning_rate(settings, depth=max(1.0, parameters / (3 * run.num_qubits)))
        rate = OPTIMISERS.load(settings.optimizer)().default_rate(rate, scale if Scope.SOFTMAX in scopes else 1)
        settings = settings.filled(logit_scale=round(scale, 1), learning_rate=float(f"{rate:.2g}"))
        if self.start and not self.continual and Scope.METERED in scopes and "learning_rate" not in self.asked:
            return settings.replace(learning_rate=min(settings.learning_rate, _FINE_TUNING_RATE))
        return settings


def with_fisher_samples(settings: Settings, scopes: set[Scope]) -> Settings:
    """Each sample costs a whole gradient."""
    return settings.filled(
        fisher_samples=4 if Scope.METERED in scopes else 1000 if settings.gradient == "adjoint" else 32
    )


def _is_table(source: Data) -> bool:
    if isinstance(source, str | Path):
        return any(suffix in str(source).lower() for suffix in TABLE_SUFFIXES)
    return is_frame(source)


def _check_same_model(start: Run, requested: Mapping[str, Any], custom: Ansatz | None) -> None:
    if custom:
        raise UsageError("a run that goes on from another keeps its circuit, so it takes no model of its own")
    stored = vars(start.settings)
    sides = [task.encoder.seen_shape[0] for task in start.tasks if len(task.encoder.shape) > 1]
    for name in (name for name, rule in RULES.items() if rule.defines_model and requested[name] != stored[name]):
        same_size = name == "image_size" and requested[name] in sides
        any_head_will_do = len(start.tasks) == 1 and (
            requested["heads"] != "class-incremental" or start.heads.outputs > 1
        )
        if not (same_size or (name == "heads" and any_head_will_do)):
            raise UsageError(f"the stored run has {name} {stored[name]}, which cannot change to {requested[name]}")
