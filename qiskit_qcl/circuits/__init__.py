"""Ansatz circuits, their symmetries, and the lowered form that engines compile."""

import multiprocessing
import os


def _disable_qiskit_threading() -> None:
    """Make Qiskit run single-threaded.

    A forked child inherits Qiskit's thread pool without its threads, and would deadlock waiting for them.
    """
    os.environ["QISKIT_IN_PARALLEL"] = "TRUE"


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_disable_qiskit_threading)
if multiprocessing.parent_process():  # The fork may have come before this import.
    _disable_qiskit_threading()
