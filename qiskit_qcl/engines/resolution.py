"""The settings of an engine: their defaults, which of them apply, and what a stored run passes on."""

from collections.abc import Mapping
from typing import Any

from qiskit_qcl.errors import UsageError
from qiskit_qcl.hardware.noise import Noise, parse_noise
from qiskit_qcl.hardware.snapshots import get_newest_calibration
from qiskit_qcl.registry import BACKENDS, ENCODINGS
from qiskit_qcl.settings.groups import BackendSettings, EngineOptions, ProviderSettings, SeedSettings
from qiskit_qcl.settings.rules import OFF, Scope
from qiskit_qcl.settings.values import RULES, Settings, find_out_of_scope, list_setting_names

DEVICE_SHOTS = 1024
ENGINE_SETTINGS = list_setting_names(BackendSettings, SeedSettings, EngineOptions)
NOISELESS = {name: RULES[name].default for name in ENGINE_SETTINGS if name != "seed"}
"""The settings of noiseless, exact simulation, before they are resolved."""


def resolve_engine(
    settings: Settings, noise_model: Any = None, *, training: bool = False
) -> tuple[Settings, set[Scope]]:
    """Fill in the defaults of an engine's settings. For `training`, a `Surrogate` is preferred to the shift rule.

    Returns:
        The resolved settings, and the scopes that the engine offers.

    Raises:
        UsageError: If settings contradict each other.
    """
    backend = BACKENDS.load(settings.backend)
    simulated_noise = settings.noise or noise_model is not None
    if backend.costs_money and (not settings.device or simulated_noise):
        raise UsageError(
            f"the {settings.backend} back end needs a device, such as ibm_fez, and takes no simulated noise"
        )
    if not (backend.takes_noise or backend.costs_money) and (settings.device or simulated_noise):
        raise UsageError(f"the {settings.backend} back end is for noiseless simulation only")
    metered = is_metered(settings)
    if metered and settings.shots == OFF:
        raise UsageError("a real device has no exact values, so it needs a number of shots")
    if settings.device:
        # Infinite shots would report accuracies that no device can reach.
        settings = settings.filled(shots=DEVICE_SHOTS)

    has_adjoint = backend.has_adjoint and not metered and (training or not needs_surrogate(settings))
    if settings.gradient == "adjoint" and (metered or not backend.has_adjoint):
        raise UsageError(
            "adjoint gradients need the exact or the cuda back end, and no budget; use parameter-shift or spsa"
        )
    settings = settings.filled(
        gradient="adjoint" if has_adjoint and not settings.shift_parameters else "parameter-shift",
        loader="shallow" if settings.device or settings.loader_cnots is not None else "exact",
        calibration=settings.device and get_newest_calibration(settings.device),
    )

    noise = parse_noise(settings.noise) if settings.noise else Noise()
    noisy_device = settings.device and noise_model is None and noise.scale != 0
    noisy_instructions = set(getattr(noise_model, "noise_instructions", ()))
    gate_noise = noise.depolarizing or noise.damping or noise.thermal or noise.coherent
    holds = {
        Scope.CIRCUIT: True,
        Scope.AMPLITUDES: ENCODINGS.load(settings.encoding).makes_states,
        Scope.PAID: backend.costs_money,
        Scope.METERED: metered,
        Scope.SIMULATED_BUDGET: metered and backend.has_adjoint and not simulated_noise,
        Scope.SIMULATION: not metered,
        Scope.NOISELESS: backend.has_adjoint and not (settings.device or simulated_noise),
        Scope.PARAMETER_SHIFT: settings.gradient == "parameter-shift",
        Scope.DEVICE: settings.device,
        Scope.SHALLOW_LOADER: settings.loader == "shallow",
        Scope.READOUT_ERROR: noisy_device or noise.readout or "measure" in noisy_instructions,
        Scope.SIMULATED_DEVICE: settings.device and not backend.costs_money,
        Scope.DEVICE_NOISE: noisy_device and not backend.costs_money,
        Scope.GATE_NOISE: noisy_device or gate_noise or noisy_instructions - {"measure"},
    }
    scopes = {scope for scope, offered in holds.items() if offered}
    return reset_settings(settings, find_out_of_scope(scopes, ENGINE_SETTINGS)), scopes


def is_metered(settings: Settings) -> bool:
    """Return whether the work runs on a real device, or simulates a budget on one."""
    return BACKENDS.load(settings.backend).costs_money or bool(settings.device and settings.max_qpu_seconds is not None)


def needs_surrogate(settings: Settings) -> bool:
    """Return whether adjoint gradients need a `Surrogate`, because the model's values come from shots or copies."""
    return bool(settings.shot_count) or uses_replicas(settings)


def uses_replicas(settings: Settings) -> bool:
    """Return whether the settings put several copies of the circuit on a device."""
    return bool(settings.device) and max(settings.circuits or 1, settings.copies or 1) > 1


def reset_settings(settings: Settings, names: Mapping[str, Scope]) -> Settings:
    """Return `settings` with each of `names` reset to its default."""
    return settings.replace(**{name: RULES[name].default for name in names})


def find_inapplicable_options(
    asked: Mapping[str, Any], scopes: set[Scope], base: Mapping[str, Any]
) -> dict[str, Scope]:
    """Return the requested options that do not apply. Repeating a value of `base` is accepted."""
    changed = [name for name, value in asked.items() if value not in (base.get(name), RULES[name].default, OFF)]
    return find_out_of_scope(scopes, changed)


def inherit_options(stored: Settings, chosen: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    """Select the settings that new work inherits from a stored run. Those that spend money are never inherited.

    Args:
        stored: The run's resolved settings.
        chosen: The options that the run's user set.
        asked: The options of the new work.

    Returns:
        Each setting's inherited value, or None where its default is to be derived again.
    """
    base = vars(stored) | {name: chosen.get(name) for name, rule in RULES.items() if rule.follows_engine}
    base |= {name: RULES[name].default for name in (*list_setting_names(ProviderSettings), "assume_unseen")}
    if not BACKENDS.load(stored.backend).is_portable:
        base |= {"backend": RULES["backend"].default}
    backend = BACKENDS.load(asked.get("backend", base["backend"]))
    if backend.costs_money:
        base["noise"] = None
    if base["shots"] == OFF and (
        backend.costs_money or "max_qpu_seconds" in asked or asked.get("device", base["device"]) != base["device"]
    ):
        base["shots"] = None
    if base["gradient"] == "adjoint" or "shift_parameters" in asked:
        base["gradient"] = None
    if "device" in asked:
        base |= {"averaged_readout": None, "calibration": None}
    # They belong to the budget of the stored training.
    base |= {"gradient_shots": None, "tested_samples": None}
    if "loader_cnots" in asked:
        base["loader"] = None
    if asked.get("optimizer", stored.optimizer) != stored.optimizer:
        base["learning_rate"] = None
    return base
