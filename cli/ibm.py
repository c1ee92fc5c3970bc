"""The ibm back end on the command line: the plan, its confirmation, and how to resume."""

import logging
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click

from qiskit_qcl.errors import JobsPending, QclError, UsageError
from qiskit_qcl.registry import BACKENDS
lazy from qiskit_qcl.providers.budget import InstanceQuota
lazy from qiskit_qcl.providers.ibm.backend import require_real_device
lazy from qiskit_qcl.providers.ibm.jobs import Tracker
lazy from qiskit_qcl.providers.ibm.samplers import MostlyNoise
lazy from qiskit_qcl.providers.ibm.service import Account
lazy from qiskit_qcl.providers.ledger import Ledger
lazy from qiskit_qcl.runs.folder import load_single_run
lazy from qiskit_qcl.runs.forecast import Forecast, simulate_forecast
lazy from qiskit_qcl.runs.paid_training import plan_training
lazy from qiskit_qcl.runs.plan import Plan, make_plan
lazy from qiskit_qcl.runs.trainer import Training

from .ledgers import find_measurement_ledger
from .options import compose_decorators
from .output import escape_unprintable, print_json, show_progress_bar

# The room that a budget should leave above the estimate, since a job that is stopped at its cap is wasted.
_MARGIN = 1.5

ibm_options = compose_decorators(
    click.option("--dry-run", is_flag=True, help="ibm: print the plan and stop. Works offline on a fake device."),
    click.option(
        "--price", type=click.FloatRange(0, 1e9), default=96.0, envvar="QCL_PRICE",
        help="ibm: US dollars per QPU minute, for the plan. Default: 96, which is unverified.",
    ),
)  # fmt: skip


@dataclass(frozen=True)
class SubmissionGuard:
    """Stands between a command and IBM. Work for other back ends passes straight through."""

    dry_run: bool
    price: float
    as_json: bool

    def __post_init__(self) -> None:
        if math.isnan(self.price):
            raise UsageError("--price must be a number")

    @contextmanager
    def guard_training(self, training: Training, folder: Path) -> Iterator[None]:
        """Plan and confirm a paid training before the body runs it."""
        settings = training.run.settings
        if not self._is_billable(settings.backend):
            yield
            return
        get_plan = partial(plan_training, training, folder)
        get_forecast = partial(simulate_forecast, training)
        planned = training.run.notes.get("planned_seconds")
        with self._confirm_plan(get_plan, vars(settings), training.ledger(folder), get_forecast, planned) as budget:
            training.run.settings = settings.replace(max_qpu_seconds=budget)
            yield

    def run_measurement[Result](
        self, use: Callable[..., Result], run: Path, out: Path | None, engine: dict[str, Any], **asked: Any
    ) -> Result:
        """Call `evaluate` or `predict`. The same work finds the same ledger, and so resumes."""
        if not self._is_billable(engine.get("backend")):
            with show_progress_bar() as progress:
                return use(run, progress=progress, **asked, **engine)
        stored = load_single_run(run)
        work = partial(use, stored, **asked)
        ledger, device = find_measurement_ledger(use, stored, out, engine, asked)
        engine = engine | {"device": device}
        account = {"instance": engine.get("instance"), "account": engine.get("account")}
        plan_work = partial(make_plan, partial(work, **engine), device, ledger=ledger, **account)
        with self._confirm_plan(plan_work, engine, ledger) as budget, show_progress_bar() as progress:
            return work(progress=progress, ledger=ledger, **engine | {"max_qpu_seconds": budget})

    def _is_billable(self, backend: str | None) -> bool:
        costs_money = BACKENDS.load(backend or "exact").costs_money
        if not costs_money and (self.dry_run or _is_on_command_line("price")):
            option = "--dry-run" if self.dry_run else "--price"
            raise UsageError(f"{option} is for the plan of what would be sent to IBM, so it goes with --backend ibm")
        return costs_money

    @contextmanager
    def _confirm_plan(
        self,
        make_plan: Callable[[], Plan],
        options: Mapping[str, Any],
        folder: Path,
        expect: Callable[[], Forecast] | None = None,
        planned: float | None = None,
    ) -> Iterator[float]:
        """Show the plan, and give the budget that the user agreed to. Steps follow the bill within a `planned` one."""
        if not self.dry_run:
            require_real_device(options["device"])
            find_unconfirmed_jobs(Ledger(folder))
        account = options.get("account")
        plan = make_plan()
        dollars = plan.qpu_seconds / 60 * self.price
        click.echo(_format_plan(plan, dollars, self.price), err=self.as_json or not self.dry_run)
        given = options.get("max_qpu_seconds")
        goes_ahead = self.dry_run or given is None or plan.qpu_seconds <= given
        expected = expect() if expect and goes_ahead and plan.jobs and not plan.sent_jobs else None
        if expected:
            click.echo(f"Expected: {expected.verdict}", err=self.as_json or not self.dry_run)
        if self.dry_run:
            if self.as_json:
                print_json(
                    asdict(plan) | {"dollars": dollars, "price": self.price, "expected": expected and asdict(expected)}
                )
            click.get_current_context().exit()
        if plan.jobs:
            Account(account)  # Its absence is better said before a question than after.
        recommended_budget: float = (
            math.ceil(Ledger(folder).reserved_seconds + _MARGIN * plan.qpu_seconds) if plan.jobs else 0
        )
        recommended_budget = recommended_budget if planned is None else planned
        budget = recommended_budget if given is None else given
        plan.require_budget(budget, options.get("max_resource_units"))
        plan.require_quota()
        # A config file may be someone else's, so only the command line can spare the question.
        if given is None or not _is_on_command_line("backend"):
            budget = _confirm_budget(budget) if plan.jobs else 0
        if budget < recommended_budget:
            click.echo(
                f"Warning: IBM stops a job that overruns the budget; {recommended_budget:,} would be safer", err=True
            )
        ledger = Ledger(folder)
        with ledger.locked(), log_jobs_to_stderr(), warnings.catch_warnings(action="ignore", category=MostlyNoise):
            try:
                yield budget
            except JobsPending:
                if self.as_json:
                    print_json({"pending": _list_pending_jobs(folder), "ledger": str(folder)})
                click.echo(_format_resume_hint(folder), err=self.as_json)
                click.get_current_context().exit()
            except (KeyboardInterrupt, QclError) as error:
                if isinstance(error, KeyboardInterrupt) or _list_pending_jobs(folder):
                    click.echo("\n" + _format_resume_hint(folder), err=True)
                raise


def _format_plan(plan: Plan, dollars: float, price: float) -> str:
    instance = f"{plan.instance} ({plan.plan} plan)" if plan.instance else "none looked up"
    if left := str(InstanceQuota(plan.allowance, plan.allowance_units)):
        instance += f", {left} left"
    queue = "" if plan.queue is None else f", {plan.queue:,} jobs in its queue"
    seconds = f"about {plan.qpu_seconds:,.1f}"
    if plan.mode == "session":
        seconds = f"at least {plan.qpu_seconds:,.1f} by the wall clock, for which a session is charged"
    if plan.correction != 1:
        seconds += f" (finished jobs used {plan.correction:.2f} times their estimate)"
    money = f"about ${dollars:,.2f} at ${price:g} a minute"
    rows = {
        "device": f"{plan.device} (calibration: {plan.calibration}){queue}",
        "instance": instance,
        "jobs": f"{plan.jobs:,}",
        "executions": f"{plan.executions:,}",
        "QPU seconds": seconds,
    }
    if plan.resource_units is not None:
        rows["units"] = f"about {plan.resource_units:,.3g} resource units"
    elif plan.allowance_units is not None:
        rows["units"] = "unknown until a job has been billed in resource units"
    rows["money"] = f"none on this plan; {money} on a paid one" if plan.paid is False else money
    if plan.sent_jobs:
        jobs = "1 job" if plan.sent_jobs == 1 else f"{plan.sent_jobs:,} jobs"
        rows["already sent"] = f"{plan.sent_seconds:,.1f} QPU seconds{format_resource_units(plan.sent_units)} in {jobs}"
    lines = [f"  {name:<12}  {escape_unprintable(text)}" for name, text in rows.items()]
    return "\n".join(["Plan", *lines, *(f"Warning: {escape_unprintable(caution)}" for caution in plan.warnings)])


def format_resource_units(units: float | None) -> str:
    """Follows a figure in seconds."""
    return "" if units is None else f" ({units:,.4g} resource units)"


def _is_on_command_line(option: str) -> bool:
    return click.get_current_context().get_parameter_source(option) == click.core.ParameterSource.COMMANDLINE


def _confirm_budget(budget: float) -> float:
    with suppress(click.Abort):
        if click.confirm(f"Submit, with a budget of {budget:,g} QPU seconds for the whole run?", err=True):
            return budget
    raise UsageError("nothing was sent: confirm the plan, or give --backend ibm with --max-qpu-seconds")


def find_unconfirmed_jobs(ledger: Ledger) -> None:
    """Ask IBM about the submissions that got no answer, if there are any."""
    if any(entry.state == "sending" for entry in ledger.entries):
        with ledger.locked():
            tracker = Tracker(ledger)
            for entry in ledger.entries:
                if entry.state == "sending":
                    tracker.find_job_by_tag(entry)


def _list_pending_jobs(folder: Path) -> list[str]:
    return [entry.job_id or f"one tagged {entry.tag}" for entry in Ledger(folder).entries if entry.pending]


def _format_resume_hint(folder: Path) -> str:
    names = _list_pending_jobs(folder)
    if not names:
        return "No job is running. Run the same command again to resume."
    return (
        f"Still queued or running at IBM: {', '.join(names)}.\n"
        f"Run the same command again to resume, or stop them with: qcl jobs cancel {folder}"
    )


@contextmanager
def log_jobs_to_stderr() -> Iterator[None]:
    """Show the library's account of each job on stderr."""
    log, handler = logging.getLogger("qiskit_qcl.hardware"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)


def print_device_notes(results: Mapping[str, Any], *, err: bool = False) -> None:
    """Nothing for other back ends."""
    if results.get("predicted_accuracy") is not None:
        click.echo(
            f"noise model's accuracy: {results['predicted_accuracy']:.4f}, against {results['test_accuracy']:.4f} "
            f"± {results['test_accuracy_error']:.4f} on the device", err=err,
        )  # fmt: skip
    if "shot_error" in results:
        gap = results["prediction_gap"]
        beside = "too wide for the noise model" if gap is None else f"{gap:.3f} from the noise model's"
        click.echo(f"expectation values: ± {results['shot_error']:.3f} from shots, {beside}", err=err)
    for number, copy in enumerate(results.get("by_copy", ()), 1):
        remark = ": FAR OFF, so suspect crosstalk or drift" if number in results["far_off_copies"] else ""
        click.echo(
            f"copy {number} on qubits {','.join(map(str, copy['qubits']))}: measured {copy['measured']:.3f}, predicted "
            f"{copy['predicted']:.3f}, apart by {copy['gap']:.3f} where shots give {copy['shot_error']:.3f}{remark}",
            err=err,
        )
    if "jobs" in results and "job_ids" not in results:
        click.echo(f"simulated jobs: {results['jobs']:,}, QPU seconds: {results['qpu_seconds']:,.1f}", err=err)
    if "job_ids" in results:
        units = format_resource_units(results.get("resource_units"))
        name = "estimated QPU seconds" if results.get("qpu_seconds_estimated") else "QPU seconds"
        click.echo(f"jobs: {len(results['job_ids'])}, {name}: {results['qpu_seconds']:,.1f}{units}", err=err)
