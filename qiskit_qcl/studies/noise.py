"""Evaluation of trained runs across noise levels, shot counts and loader budgets."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qiskit_qcl.continual.sequence import Checkpoint
from qiskit_qcl.digests import compute_digest
from qiskit_qcl.encoding.shallow import get_default_cnot_count, get_max_cnot_count
from qiskit_qcl.engines.resolution import ENGINE_SETTINGS
from qiskit_qcl.errors import UsageError
from qiskit_qcl.hardware.noise import NOISE_RANGES
from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.registry import BACKENDS
from qiskit_qcl.runs.folder import load_all_runs
from qiskit_qcl.runs.identity import hash_noise_model, hash_run_components
from qiskit_qcl.runs.run import Run
from qiskit_qcl.runs.samples import select_test_tasks
from qiskit_qcl.settings.rules import OFF
from qiskit_qcl.settings.values import RULES, Settings, format_flag, validate_options
from qiskit_qcl.studies.grid import DeferredArgument, GridJob, run_grid_jobs
from qiskit_qcl.studies.noise_measures import measure_noise_level
from qiskit_qcl.studies.noise_plot import CHANNELS, plot_noise_study
from qiskit_qcl.studies.study import Study, list_study_files

_GATE_LEVELS = (0, 0.001, 0.003, 0.01, 0.03)
# Each kind's default levels. The loader's are multiples of its default budget.
KINDS: dict[str, Sequence[float]] = {
    **dict.fromkeys(["depolarizing", "damping", "thermal"], _GATE_LEVELS),
    **dict.fromkeys(["readout", "coherent"], (0, 0.01, 0.03, 0.1, 0.3)),
    "scale": (0, 0.25, 0.5, 1, 2),
    "shots": (16, 64, 256, 1024, 4096),
    "loader-cnots": (0.25, 0.5, 1, 1.5, 2),
}
DEFAULT_DEVICE = "fake_fez"
_TEST_SIZE = 100
_QUICK_TEST_SIZE = 16


def noise_study(
    *runs: Run | str | Path,
    vary: Sequence[str] | Mapping[str, Sequence[float] | None] = (),
    test_size: int | None = None,
    noise_model: Any = None,
    out: str | Path | None = None,
    quick: bool = False,
    overlay: bool = False,
    names: Sequence[str] | Mapping[str, str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
    **engine: Any,
) -> Study:
    """Evaluate runs under each kind of noise, with fewer shots and with a smaller loader.

    One quantity varies at a time. A kind of noise acts alone, while shots and the loader's budget vary under the run's
    own device and noise.

    Args:
        runs: Runs, or their directories. The directory of a comparison selects all of its runs.
        vary: Some of `KINDS`, or a mapping from them to their levels. Default: all, at their default levels.
        test_size: Samples per task. Default: up to 100.
        noise_model: An Aer noise model to apply at every level.
        out: The directory for the table, the plot and cached results. Repeating the call resumes from there.
        quick: Two levels of each kind, on 16 samples.
        overlay: Draw the channels, from depolarizing to coherent, on one axis.
        names: Legend labels: one per run, or a mapping from a run's directory or a kind to its label.
        workers: Processes on this machine. Default: one per core.
        scheduler: The address of a Dask cluster to use instead.
        progress: Called with a stage name, the completed count and the total count.
        **engine: Engine options, as for `evaluate`.

    Returns:
        A row per run, kind and level, with 95% intervals, and a plot.

    Raises:
        UsageError: If a run is classical, a kind or level is invalid, the backend is billed, or an option has no
            effect at any level.

    Examples:
        >>> run = qcl.train("mnist-5k:2,8", image_size=4, layers=2, steps=20)
        >>> study = qcl.noise_study(run, vary={"readout": [0, 0.1]}, workers=1)
        >>> study.to_frame()["signal_retained"].round(6).tolist()
        [1.0, 0.8]
    """
    default_kinds = [kind for kind in KINDS if kind != "scale" or noise_model is None]
    kinds = [vary] if isinstance(vary, str) else vary or default_kinds
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise UsageError(f"cannot vary {unknown[0]!r}; choose from {', '.join(KINDS)}")
    if not runs:
        raise UsageError("runs is empty; a noise study needs at least one run")
    engine = validate_options(engine, ENGINE_SETTINGS) | {
        name: OFF for name in ("device", "noise") if engine.get(name) == OFF
    }
    if BACKENDS.load(engine.get("backend", "exact")).costs_money:
        raise UsageError(f"a noise study simulates its noise; for backend={engine.get('backend')!r}, use qcl evaluate")

    points: list[tuple[dict[str, Any], GridJob]] = []
    used_options: set[str] = set()
    loaded_runs = [run for source in runs for run in load_all_runs(source)]
    runs_by_name = {str(run.folder or f"run {number}"): run for number, run in enumerate(loaded_runs, 1)}
    legend_names = _resolve_legend_names(names, list(runs_by_name), kinds if overlay else [])
    if overlay and sum(kind in CHANNELS for kind in kinds) < 2:
        raise UsageError(f"overlay would do nothing here: it needs two or more of {', '.join(CHANNELS)}")
    for name, run in runs_by_name.items():
        if run.ansatz is None:
            raise UsageError(f"{name} is a classical network, which has no noise")
        base, *_ = run.engine_settings(engine, noise_model)
        deferred_run = _create_run_argument(run, test_size, _QUICK_TEST_SIZE if quick else _TEST_SIZE)
        for kind in kinds:
            if kind == "loader-cnots" and run.ansatz.inputs:
                if vary:
                    raise UsageError(f"{name} takes its features as angles, so it has no loader to vary")
                continue
            levels = vary.get(kind) if isinstance(vary, Mapping) else None
            if levels is not None and not len(levels):
                raise UsageError(f"{kind} has no levels")
            levels = _get_default_levels(kind, run, quick) if levels is None else sorted(set(levels))
            for level in levels:
                level_options = _build_level_options(kind, level, base, noise_model is not None)
                settings, model, inapplicable = run.engine_settings(engine | level_options, noise_model)
                _validate_engine(run, settings, model)
                overridden = {setting for setting, value in level_options.items() if value != engine.get(setting)}
                ignored = inapplicable.keys() | overridden
                if not settings.shot_count:
                    ignored.add("seed")
                used_options |= engine.keys() - ignored
                arguments = {
                    "run": deferred_run,
                    "settings": vars(settings),
                    "noise_model": _create_noise_model_argument(model),
                    "has_default_shots": run.has_default_shots(settings, engine | level_options),
                }
                points.append(
                    (
                        {"run": name, "kind": kind, "level": level},
                        GridJob(measure_noise_level, arguments, f"{name}, {kind} {level:g}"),
                    )
                )
    for setting in sorted(engine.keys() - used_options):
        if engine[setting] not in (RULES[setting].default, OFF):
            raise UsageError(
                f"{setting} would do nothing here: {format_flag(setting)} applies to none of the levels that vary"
            )

    jobs = [job for _, job in points]
    grid = run_grid_jobs(
        jobs, out, output_names=list_study_files("noise"), workers=workers, scheduler=scheduler, progress=progress
    )
    rows = [point | grid.get_result_or_error(job) for point, job in points]
    study = Study(
        rows, partial(plot_noise_study, rows, overlay=overlay, names=legend_names), failures=grid.format_failures(jobs)
    )
    if out is not None:
        study.save(out, "noise")
    return study


def _resolve_legend_names(
    names: Sequence[str] | Mapping[str, str], runs: list[str], kinds: Collection[str]
) -> dict[str, str]:
    if isinstance(names, Mapping):
        if unknown := names.keys() - {*runs, *kinds}:
            raise UsageError(f"the legend has no {unknown.pop()!r}; it has {', '.join([*runs, *kinds])}")
        return dict(names)
    name_list = [names] if isinstance(names, str) else list(names)
    if name_list and (len(name_list) != len(runs) or len(set(name_list)) < len(name_list)):
        raise UsageError(f"give a different name for each of the {len(runs)} runs, not names={name_list!r}")
    return dict(zip(runs, name_list, strict=False))


def _validate_engine(run: Run, settings: Settings, noise_model: Any) -> None:
    """Build the engine and its loader, which is cheap, to reject invalid levels and qubit counts early."""
    engine = run.model_under(settings, noise_model, None).engine
    assert engine
    engine.loader()


def _create_run_argument(run: Run, size: int | None, default_size: int) -> DeferredArgument:
    """Reduce `run` to the parameters and test samples that `measure` needs, as a job argument."""
    tasks = select_test_tasks(run, size)
    if size is None:
        tasks = [
            replace(task, splits={"test": task.test.subset(default_size)}) if len(task.test) > default_size else task
            for task in tasks
        ]
    test_run = Run(run.settings, tasks, run.custom, Checkpoint(run.parameters, snapshots=run.state.snapshots))
    content = [
        hash_run_components(test_run, None),
        run.state.snapshots,
        [(task.encoder.record(), task.labels, task.test) for task in tasks],
    ]
    return DeferredArgument(compute_digest(content), lambda: test_run)


def _create_noise_model_argument(noise_model: Any) -> DeferredArgument | None:
    return None if noise_model is None else DeferredArgument(hash_noise_model(noise_model), lambda: noise_model)


def _get_default_levels(kind: str, run: Run, quick: bool) -> Sequence[float]:
    levels = KINDS[kind][::3] if quick else KINDS[kind]
    if kind != "loader-cnots":
        return levels
    return sorted(
        {
            min(round(level * get_default_cnot_count(run.num_qubits)), get_max_cnot_count(run.num_qubits))
            for level in levels
        }
    )


def _build_level_options(kind: str, level: float, base: Settings, has_custom_model: bool) -> dict[str, Any]:
    """Return the engine options that set `kind` to `level`."""
    if kind not in NOISE_RANGES:
        if not float(level).is_integer():
            raise UsageError(f"{kind} must be whole numbers, not {level}")
        return {"shots": int(level)} if kind == "shots" else {"loader": "shallow", "loader_cnots": int(level)}
    if kind == "scale":
        # Naming a device would otherwise change the loader too.
        device = {} if base.device else {"device": DEFAULT_DEVICE, "loader": base.loader}
        return device | {"noise": f"scale={float(level)}"}
    # A device keeps its layout and gates, but not its own noise.
    parts = [f"{kind}={float(level)}"] if level else []
    if base.device and not has_custom_model:
        parts.append("scale=0")
    return {"noise": ",".join(parts) or OFF}
