"""Reuse of paid measurements between evaluations and predictions, sample by sample.

A job's key covers its whole batch, so the ledger alone would pay again for the same samples in another order or in
another batch. Each ledger therefore records its batches under `samples/MEASUREMENT/`, where MEASUREMENT is a digest of
the circuit, its parameters, and the settings that decide the jobs:

- `BATCH.npz` is written before any job. It has a keyed digest of each sample, and says which ones this ledger measures.
- `BATCH-MITIGATION.npz` has the resulting values of all samples of the batch.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qiskit_qcl.digests import compute_digest, to_rounded_bytes
from qiskit_qcl.errors import UsageError
from qiskit_qcl.providers.billed_backend import BilledBackend
from qiskit_qcl.providers.ledger import Ledger, list_known_ledgers
from qiskit_qcl.storage import read_arrays, translate_read_errors, write_arrays
from qiskit_qcl.training.adaptive import Measured
from qiskit_qcl.user_state import hash_with_key

_SUBDIRECTORY = "samples"
_JOB_SETTINGS = (
    "device", "seed", "shots", "copies", "circuits", "twirling", "dynamical_decoupling", "rep_delay",
    "loader", "loader_cnots", "loader_fit",
)  # fmt: skip

type _SampleValues = tuple[np.ndarray, np.ndarray, int]
"""One sample's expectation values, their variances, and its shots."""


@dataclass(frozen=True)
class SampleReuse:
    """Measures only the samples that no ledger of the user has measured with the same model and settings."""

    circuit_digest: str
    search_directories: Sequence[Path]
    """Searched for ledgers, in addition to the user's index."""

    def measure_samples(
        self,
        backend: BilledBackend,
        parameters: np.ndarray,
        samples: Iterable[np.ndarray],
        measure_rows: Callable[[np.ndarray], Measured],
    ) -> Measured:
        """Measure the encoded `samples`, reusing stored values. `measure_rows` measures those with the given indices.

        A `UsageError` is raised if some samples have jobs in another ledger whose values are not available yet.

        Returns:
            The stored or newly measured values, with a row per sample.
        """
        settings = backend.settings
        measurement = compute_digest(
            self.circuit_digest, parameters, [getattr(settings, name) for name in _JOB_SETTINGS]
        )
        mitigation = compute_digest(settings.mitigate_readout, settings.zne)[:8]
        contents = [hashlib.sha256(to_rounded_bytes(sample)).digest() for sample in samples]
        ledger = Ledger(backend.ledger_directory)
        batch_name = hashlib.sha256(b"".join(contents)).hexdigest()[:16]
        batch_path = ledger.folder / _SUBDIRECTORY / measurement / f"{batch_name}.npz"

        is_new_batch = not batch_path.exists()
        sample_ids = np.frombuffer(b"".join(hash_with_key(contents, context=measurement)), "<i8")
        available, unavailable = self._find_values(ledger, measurement, mitigation, batch_path)
        if not is_new_batch:
            # A rerun must request the same rows, or its jobs would have other keys.
            batch = _read_file(batch_path)
            sample_ids, is_measured_here = batch["sample_ids"], batch["is_measured_here"]
        elif ledger.entries and not (ledger.folder / _SUBDIRECTORY).exists():
            # Release 0.2.0 wrote this ledger, and measured whole batches.
            is_measured_here = np.ones(len(sample_ids), bool)
        else:
            is_measured_here = ~np.isin(sample_ids, np.array([*available, *unavailable], np.int64))
        _require_values(sample_ids[~is_measured_here].tolist(), available, unavailable, batch_path)

        writes_batch = is_new_batch and backend.gives_results
        if writes_batch:
            batch = {"sample_ids": sample_ids, "is_measured_here": is_measured_here}
            write_arrays(batch_path, batch | {"first_entry": np.array(len(ledger.entries))})
        try:
            measured = measure_rows(np.flatnonzero(is_measured_here)) if is_measured_here.any() else None
        except BaseException:
            if writes_batch and len(Ledger(ledger.folder).entries) == len(ledger.entries):
                # Nothing was sent, so these samples must not block other work.
                batch_path.unlink()
            raise
        result = _merge_values(sample_ids, is_measured_here, measured, available)
        if backend.gives_results:
            arrays = {"values": result.values, "variances": result.variances, "shots": result.shots}
            write_arrays(batch_path.with_stem(f"{batch_name}-{mitigation}"), arrays)
        return result

    def _find_values(
        self, current_ledger: Ledger, measurement: str, mitigation: str, current_batch_path: Path
    ) -> tuple[dict[int, _SampleValues], dict[int, Path]]:
        """Return the stored values by sample ID, and the ledger of each sample that has jobs but no such values."""
        available: dict[int, _SampleValues] = {}
        unavailable: dict[int, Path] = {}
        for ledger in list_known_ledgers(current_ledger.folder, *self.search_directories):
            for batch_path in sorted((ledger.folder / _SUBDIRECTORY / measurement).glob("?" * 16 + ".npz")):
                batch = _read_file(batch_path)
                values_path = batch_path.with_stem(f"{batch_path.stem}-{mitigation}")
                if values_path.exists():
                    arrays = _read_file(values_path)
                    rows = zip(arrays["values"], arrays["variances"], arrays["shots"], strict=True)
                    available = dict(zip(batch["sample_ids"].tolist(), rows, strict=True)) | available
                    continue
                entries = ledger.entries[int(batch["first_entry"]) :]
                has_jobs = any(entry.pending or entry.state == "done" for entry in entries)
                if has_jobs and batch_path != current_batch_path.resolve():
                    unavailable |= dict.fromkeys(batch["sample_ids"][batch["is_measured_here"]].tolist(), ledger.folder)
        return available, unavailable


def _read_file(path: Path) -> dict[str, np.ndarray]:
    with translate_read_errors(str(path)):
        return read_arrays(path)


def _require_values(
    sample_ids: Sequence[int], available: dict[int, _SampleValues], unavailable: dict[int, Path], batch_path: Path
) -> None:
    missing_ids = [sample_id for sample_id in sample_ids if sample_id not in available]
    if missing_ids:
        directory = unavailable.get(missing_ids[0], f"a ledger that {batch_path.parents[2]} relies on")
        raise UsageError(
            f"{len(missing_ids)} of these samples already have jobs in {directory}; nothing was sent. Repeat the call "
            "that submitted them, with the present mitigate_readout and zne, and this one will reuse its results. "
            "To measure them anew, give another --seed"
        )


def _merge_values(
    sample_ids: np.ndarray, is_measured_here: np.ndarray, measured: Measured | None, available: dict[int, _SampleValues]
) -> Measured:
    if measured and is_measured_here.all():
        return measured
    new_rows = zip(measured.values, measured.variances, measured.shots, strict=True) if measured else iter(())
    rows = [
        next(new_rows) if is_new else available[sample_id]
        for sample_id, is_new in zip(sample_ids.tolist(), is_measured_here, strict=True)
    ]
    values, variances, shots = (np.array(column) for column in zip(*rows, strict=True))
    return Measured(values, variances, shots)
