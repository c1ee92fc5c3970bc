"""The result of a study: a table and a plot."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
lazy import pandas as pd

from qiskit_qcl.display import TableReprMixin
from qiskit_qcl.output_files import replace_outputs
from qiskit_qcl.runs.plots import save_figure
from qiskit_qcl.storage import write_csv
from qiskit_qcl.studies.claims import Claim

Rows = Sequence[Mapping[str, Any]]


@dataclass(frozen=True, eq=False, repr=False)
class Study(TableReprMixin):
    """The result of `sweep`, of `noise_study` or of one experiment of `reproduce`.

    Args:
        rows: The main table, as one mapping per row.
        plot: A function that returns the study's figure.
        claims: The verdicts on a paper's claims.
        details: Further tables by name, such as the learning curves.
        failures: One line for each grid job that failed, with the cause.

    Examples:
        >>> study = qcl.sweep({"data": "mnist-5k:2,8", "steps": 1, "grid": {"layers": [1]}}, workers=1)
        >>> len(study.rows), study.failures
        (1, [])
    """

    rows: Rows
    plot: Callable[..., Figure]
    claims: Sequence[Claim] = ()
    details: Mapping[str, Rows] = field(default_factory=dict)
    failures: Sequence[str] = ()

    def to_frame(self) -> pd.DataFrame:
        """Convert `rows` to a table.

        Returns:
            A DataFrame with one row for each of `rows`.
        """
        return pd.DataFrame(self.rows)

    def _build_table(self) -> tuple[str, pd.DataFrame]:
        table = self.to_frame().dropna(axis=1, how="all")
        brief = table.drop(columns=[name for name in table if name.endswith(("_low", "_high"))])
        return f"Study: {len(self.rows)} rows, {len(self.failures)} failures", brief.iloc[:, :8]

    def results(self) -> dict[str, Any]:
        """Collect the results for JSON output.

        Returns:
            A dictionary with `rows`, `failures` and, if there are any, `claims`.
        """
        claims = {"claims": [asdict(claim) for claim in self.claims]} if self.claims else {}
        return claims | {"rows": list(self.rows), "failures": list(self.failures)}

    def save(self, folder: str | Path, name: str) -> None:
        """Write NAME.csv, NAME.png, NAME.pdf, and NAME-DETAIL.csv for the claims and for each further table.

        Args:
            folder: The output directory.
            name: The NAME in the file names.

        Raises:
            QclError: If one of these files exists, and was modified or was not written by qcl.
        """
        directory = Path(folder).expanduser()
        tables = {f"{name}-{detail}.csv": rows for detail, rows in self.details.items()}
        if self.claims:
            tables[f"{name}-claims.csv"] = self.results()["claims"]
        with replace_outputs(directory, [*list_study_files(name), *tables]):
            write_csv(directory / f"{name}.csv", self.rows)
            for file_name, rows in tables.items():
                write_csv(directory / file_name, rows)
            figure = self.plot()
            for suffix in ("png", "pdf"):
                save_figure(figure, directory / f"{name}.{suffix}")


def list_study_files(name: str) -> list[str]:
    """List the files that `Study.save` writes for a study without claims or further tables."""
    return [f"{name}.{suffix}" for suffix in ("csv", "png", "pdf")]
