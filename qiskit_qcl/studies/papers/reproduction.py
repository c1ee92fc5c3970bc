"""Reproducing the two papers, and running the benchmarks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from qiskit_qcl.display import TableReprMixin
from qiskit_qcl.errors import QclError, UsageError
from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.runs.comparison import seed_range
from qiskit_qcl.studies.grid import run_grid_jobs
from qiskit_qcl.studies.papers import benchmarks
from qiskit_qcl.studies.papers import continual as continual_paper
from qiskit_qcl.studies.papers import equivariant as equivariant_paper
from qiskit_qcl.studies.papers.budgets import build_budgets_design
from qiskit_qcl.studies.papers.design import PaperRequest
from qiskit_qcl.studies.study import Study
from qiskit_qcl.studies.trials import TrainingJobFactory

_PAPERS = continual_paper.EXPERIMENTS | equivariant_paper.EXPERIMENTS
_BENCHMARKS = benchmarks.EXPERIMENTS | {"budgets": build_budgets_design}
EXPERIMENTS = _PAPERS | _BENCHMARKS
GROUPS: dict[str, Mapping[str, Any]] = {
    "continual-learning": continual_paper.EXPERIMENTS,
    "reflection-equivariant": equivariant_paper.EXPERIMENTS,
    "all": _PAPERS,
    "benchmarks": _BENCHMARKS,
}


@dataclass(frozen=True, repr=False)
class Reproduction(TableReprMixin):
    """The result of `reproduce`. Index it by an experiment's name for that experiment's `Study`.

    Args:
        experiments: By name, the table, plot and claims of each experiment whose grid jobs all succeeded.
        failures: A line for each grid job that failed, with the cause.
        notes: What was left out, and how far the verdicts can be trusted.

    Examples:
        >>> import qiskit_qcl as qcl
        >>> reproduction = qcl.reproduce("forgetting", quick=True, seeds=1)
        >>> reproduction["forgetting"].claims[0].claim
        'Learning permuted MNIST makes the circuit forget MNIST'
        >>> reproduction.plot().savefig("forgetting.png")
    """

    experiments: Mapping[str, Study]
    failures: Sequence[str]
    notes: Sequence[str]

    def to_frame(self) -> pd.DataFrame:
        """Combine the rows of all experiments.

        Returns:
            A DataFrame of the results per seed, with the experiment's name in the first column.
        """
        return pd.DataFrame([{"experiment": name, **row} for name in self.experiments for row in self[name].rows])

    def _build_table(self) -> tuple[str, pd.DataFrame]:
        claims = [(name, claim.claim, claim.verdict) for name in self.experiments for claim in self[name].claims]
        return "Reproduction", pd.DataFrame(claims, columns=["experiment", "claim", "verdict"])

    def plot(self, name: str | None = None) -> Figure:
        """Plot one experiment.

        Args:
            name: The experiment's name. Default: the first experiment.

        Returns:
            The experiment's figure.

        Raises:
            QclError: If there is no result for `name`.
        """
        return self[name or next(iter(self.experiments), "")].plot()

    def __getitem__(self, name: str) -> Study:
        if name not in self.experiments:
            raise QclError("; ".join([f"there is no result for {name!r}", *self.failures[:1]]))
        return self.experiments[name]

    def results(self) -> dict[str, Any]:
        """Collect the results for JSON output.

        Returns:
            A dictionary with the claims and rows of the `experiments`, the `failures` and the `notes`.
        """
        experiments = {name: study.results() for name, study in self.experiments.items()}
        return {"experiments": experiments, "failures": list(self.failures), "notes": list(self.notes)}


def reproduce(
    *names: str,
    out: str | Path | None = None,
    seeds: int | None = None,
    seed: int = 0,
    quick: bool = False,
    celeba: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> Reproduction:
    """Run the papers' experiments, and judge each of their claims by its 95% interval over the seeds.

    The papers are Jiang, Lu and Deng on continual learning (arXiv:2108.02786), and West, Sevior and Usman on
    reflection-equivariant networks (arXiv:2212.00264).

    Args:
        names: Experiments, such as "forgetting" or "split-mnist", or the groups "continual-learning",
            "reflection-equivariant", "all" (both papers) and "benchmarks". `qcl reproduce --help` lists them.
        out: The directory for the figures, the tables and cached results. Repeating the call resumes from there.
        seeds: How many seeds each experiment takes. Default: 5, or 2 if `quick`.
        seed: The first seed; the others count up from it.
        quick: Use tiny sizes and no downloads. The verdicts then say nothing about the papers.
        celeba: An attribute, such as "Male". It adds a panel to figures 4 and 5, from your own copy of CelebA.
        workers: How many processes share this machine. Default: one per core.
        scheduler: The address of a Dask cluster, to use instead.
        progress: Called with a stage name, the completed count and the total count.

    Returns:
        Each experiment's table, plot and verdicts. An experiment in which something failed is named and left out.

    Raises:
        UsageError: If `names` is empty or has an unknown name, or `celeba` applies to none of them.
        QclError: If `out` has a file that would be replaced, and that no earlier study wrote.

    Examples:
        >>> import qiskit_qcl as qcl
        >>> reproduction = qcl.reproduce("forgetting", quick=True, seeds=1, out="results")
        >>> reproduction.to_frame()["task"].tolist()
        ['mnist-5k:0,9', 'permuted-mnist-5k:0,9']
    """
    selected = list(dict.fromkeys(member for name in names for member in GROUPS.get(name, [name])))
    unknown = [name for name in selected if name not in EXPERIMENTS]
    if unknown or not selected:
        problem = f"there is no experiment {unknown[0]!r}" if unknown else "name an experiment"
        raise UsageError(f"{problem}; choose from {', '.join([*GROUPS, *EXPERIMENTS])}")
    celeba_figures = {"figure-4", "figure-5"} & set(selected)
    if celeba and not celeba_figures:
        raise UsageError(f"celeba={celeba!r} adds a panel to figure-4 and figure-5 only, not to {', '.join(selected)}")
    if seeds is None:
        seeds = 2 if quick else 5
    request = PaperRequest(TrainingJobFactory(progress), seed_range(seed, seeds), quick, celeba)
    designs = {name: EXPERIMENTS[name](request) for name in selected}
    jobs = [job for design in designs.values() for job in design.jobs]
    files = [f"{name}.{suffix}" for name in designs for suffix in ("csv", "png", "pdf")]
    files += [f"{name}-{table}.csv" for name, design in designs.items() for table in ("claims", *design.details)]
    grid = run_grid_jobs(jobs, out, output_names=files, workers=workers, scheduler=scheduler, progress=progress)

    studies = {
        name: design.build_report(grid) for name, design in designs.items() if not grid.format_failures(design.jobs)
    }
    if out is not None:
        for name, study in studies.items():
            study.save(out, name)
    notes = [f"{name} is left out, because some of its cells failed" for name in selected if name not in studies]
    if celeba_figures and not celeba:
        notes.append("CelebA was not run: it needs your own copy and an attribute, as in --celeba Male")
    if quick:
        notes.append("a quick run only tries the machinery; its verdicts say nothing about the papers")
    return Reproduction(studies, grid.format_failures(jobs), notes)
