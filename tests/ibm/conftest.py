import shutil

import numpy as np
import pytest
from qiskit_ibm_runtime.accounts import management

import qiskit_qcl as qcl
from qiskit_qcl.providers.ibm import client
from qiskit_qcl.providers.ibm import jobs as ibm_jobs
from qiskit_qcl.providers.ibm import submission as ibm_submission
from tests.ibm.commands import SMALL
from tests.ibm.server import Server


@pytest.fixture
def server(monkeypatch, tmp_path_factory):
    """Yield a new loopback server, with the real client directed to it and the product's delays set to zero."""
    home = tmp_path_factory.mktemp("home")
    loopback_server = Server()
    for name, value in loopback_server.build_environment(home).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(management, "_DEFAULT_ACCOUNT_CONFIG_JSON_FILE", str(home / ".qiskit/qiskit-ibm.json"))
    monkeypatch.setattr(client, "BACKOFF_SECONDS", 0)
    monkeypatch.setattr(ibm_jobs, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(ibm_jobs, "ACCOUNTING_SECONDS", 0)
    monkeypatch.setattr(ibm_submission, "WINDOW_SECONDS", 0)
    yield loopback_server
    loopback_server.shutdown()
    loopback_server.server_close()


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Return a directory with two tasks of four features (two qubits), sample inputs and a trained run."""
    directory, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for name, centres in {"a": np.eye(4)[[0, 3]], "b": np.eye(4)[[1, 2]]}.items():
        y = np.arange(20) % 2
        x = centres[y] + rng.uniform(0, 0.4, (20, 4))
        np.savez(directory / f"{name}.npz", x_train=x[:12], y_train=y[:12], x_test=x[12:], y_test=y[12:])
    np.save(directory / "inputs.npy", x[:3])
    qcl.train(directory / "a.npz", out=directory / "run", steps=30, **SMALL)
    return directory


@pytest.fixture
def run(data, tmp_path):
    return shutil.copytree(data / "run", tmp_path / "run")
