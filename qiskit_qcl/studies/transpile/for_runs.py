"""Transpile reports for a stored run, or for a model that has not been trained."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from qiskit.providers import BackendV2

from qiskit_qcl.encoding.loaders import cnots_for_infidelity
from qiskit_qcl.errors import UsageError
from qiskit_qcl.hardware.devices import Device, load_device
from qiskit_qcl.runs.folder import load_single_run
from qiskit_qcl.runs.prediction import read_samples
from qiskit_qcl.runs.request import Request
from qiskit_qcl.runs.run import Run
from qiskit_qcl.runs.samples import select_test_tasks
from qiskit_qcl.runs.training import DEFAULT_TASKS, Training
from qiskit_qcl.settings.values import format_flag, validate_options
from qiskit_qcl.studies.transpile.classifier import describe_classifier, describe_samples
from qiskit_qcl.studies.transpile_report import transpile_report

DEFAULT_DEVICE = "fake_fez"
_SAMPLES = 32

type DeviceLike = str | Device | BackendV2


def transpile_run(
    run: Run | str | Path | None = None,
    devices: DeviceLike | Sequence[DeviceLike] = (),
    *,
    data: Any = None,
    out: str | Path = "transpile_reports",
    loader: str | None = None,
    loader_cnots: int | None = None,
    infidelity: float | None = None,
    exports: bool = True,
    keep_samples: bool = False,
    angles_for: Any = None,
    task: int | str | None = None,
    copies: int | None = None,
    **model: Any,
) -> list[dict[str, Any]]:
    """Report what a model would cost on each device, and whether it is worth running.

    Args:
        run: A run or its directory. Without one, `model` holds the settings of an untrained model.
        devices: One or several, each a name, a `Device` or a Qiskit back end. Default: the run's, or fake_fez.
        data: The samples on which the loader is evaluated. Default: the run's test samples, or mnist-5k:2,8.
        out: The output directory.
        loader: The loader's name. Default: the run's, or shallow.
        loader_cnots: The shallow loader's CNOT budget.
        infidelity: A target mean infidelity, from which the shallow loader's budget is derived.
        exports: Also write the circuits, as QPY and OpenQASM 3, and the readout and preprocessing as JSON.
        keep_samples: Bind the OpenQASM circuits for the first sample, and not for the uniform superposition.
        angles_for: Samples, as `predict` takes them, for which to write the circuits' angles. These reveal the samples.
        task: The task of `angles_for`, for a continual run.
        copies: The maximum number of replicas. Default: all whose estimated signal is at least half of the best.
        **model: The settings of an untrained model, if `run` is None.

    Returns:
        One report per device, as `transpile_report` returns it.

    Raises:
        UsageError: If the model is classical, a device is invalid, or options conflict or have no effect.

    Examples:
        >>> [report] = qcl.transpile_run(devices=["fake_manila"], image_size=2, layers=1)
        >>> report["two_qubit_gates"]
        2
    """
    validate_options({"copies": copies})
    targets = _resolve_devices(devices)
    if run is None:
        device = _get_settings_device(targets, model)
        request = Request.read([data or DEFAULT_TASKS[0]], model | {"device": device}, continual=False)
        run = Training(request).checked().run
        data = None
    elif model:
        raise UsageError(f"a run fixes its model, so {next(iter(model))} cannot be given with one")
    run = load_single_run(run)
    if not run.ansatz:
        raise UsageError(f"{run.settings.model} is classical, so there is nothing to transpile")
    for setting, is_set in {"keep_samples": keep_samples, "angles_for": angles_for is not None}.items():
        if is_set and not exports:
            raise UsageError(f"{setting} would do nothing here: {format_flag(setting)} applies only to the exports")
    if task is not None and angles_for is None:
        raise UsageError("task would do nothing here: --task applies only to --angles-for")
    targets = targets or [load_device(run.settings.device or DEFAULT_DEVICE)]
    samples_per_task = math.ceil(_SAMPLES / len(run.tasks))
    # The samples only exercise the loader, so it does not matter whether they were trained on.
    tasks = select_test_tasks(run, None, data, assume_unseen=data is not None)
    states = np.concatenate([task.encoder(task.test.x[:samples_per_task]) for task in tasks])
    if infidelity is not None:
        if run.ansatz.inputs:
            raise UsageError("infidelity would do nothing here: --infidelity applies only to amplitude encoding")
        if loader_cnots is not None or loader == "exact":
            raise UsageError(
                f"infidelity={infidelity} sets the shallow loader's budget, so it excludes loader='exact' and "
                f"loader_cnots; got loader={loader!r}, loader_cnots={loader_cnots}"
            )
        loader_cnots = cnots_for_infidelity(states, infidelity, flips=run.inputs.flips)

    if not run.ansatz.inputs:
        loader = loader or (run.asked.get("loader") if loader_cnots is None else None) or "shallow"
    ideal = run.model(backend="exact", device="none", noise="none", loader=loader, loader_cnots=loader_cnots)
    assert ideal.engine
    theta, readout_parameters = np.split(
        run.parameters if run.finished else ideal.starting_point(), [ideal.engine.num_parameters]
    )
    circuit = ideal.engine.loader(np.iscomplexobj(states))
    documents = {"model": describe_classifier(run, ideal.readout, readout_parameters, circuit)} if exports else {}
    if angles_for is not None:
        samples = read_samples(run, angles_for, task, None)
        documents["angles"] = describe_samples(run, circuit, run.task_index(task), *samples)
    if run.folder:
        name = run.folder.resolve().name
    else:
        name = "-".join(filter(None, [run.settings.model, run.settings.topology]))
    arguments = (name, run.ansatz, circuit, states, theta)
    options: dict[str, Any] = {
        "exports": exports,
        "keep_samples": keep_samples,
        "copies": copies,
        "documents": documents,
    }
    return [
        transpile_report(*arguments, device, Path(out), model_circuits=run.settings.circuits, **options)
        for device in targets
    ]


def _resolve_devices(devices: Any) -> list[Device]:
    if devices is None:
        return []
    if isinstance(devices, str) or not isinstance(devices, Iterable):
        devices = [devices]
    resolved = []
    for device in devices:
        if isinstance(device, str):
            resolved.append(load_device(device))
        elif isinstance(device, BackendV2):
            resolved.append(Device.from_backend(device))
        elif isinstance(device, Device):
            resolved.append(device)
        else:
            raise UsageError(f"devices takes names, Device objects or Qiskit back ends, not {type(device).__name__}")
    return resolved


def _get_settings_device(targets: list[Device], model: dict[str, Any]) -> str:
    """Return the `device` setting of an untrained model, which must be a name that `load_device` knows."""
    if targets and targets[0].snapshot:
        return targets[0].name
    if targets and model.get("max_qpu_seconds") is not None:
        raise UsageError("max_qpu_seconds sizes the model for a stored calibration, so give the first device by name")
    # Without a budget, a model's defaults are the same on every device.
    return DEFAULT_DEVICE
