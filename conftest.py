import gc
import ipaddress
import os
import socket

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import qiskit_qcl

collect_ignore = [] if "QuantumLayer" in qiskit_qcl.__all__ else ["qiskit_qcl/interop/layer.py"]

# As in the command: searching all imported objects for cycles again and again would take longer than many tests.
gc.set_threshold(5000, 100)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_user_directories(tmp_path_factory):
    os.environ["QCL_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["QCL_STATE_DIR"] = str(tmp_path_factory.mktemp("state"))
    os.environ.pop("QCL_DATA_DIR", None)


@pytest.fixture(scope="session", autouse=True)
def loopback_only():
    """Fail any look-up of, or connection to, another machine before a packet leaves."""
    resolve, connect = socket.getaddrinfo, socket.socket.connect

    def require_loopback(host):
        try:
            is_loopback = host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
        except ValueError:
            is_loopback = False
        if not is_loopback:
            raise OSError(f"tests may only contact loopback, not {host}")

    def resolve_loopback_only(host, *args, **kwargs):
        require_loopback(host)
        return resolve(host, *args, **kwargs)

    def connect_loopback_only(self, address):
        if self.family != socket.AF_UNIX:
            require_loopback(address[0])
        return connect(self, address)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", resolve_loopback_only)
        patch.setattr(socket.socket, "connect", connect_loopback_only)
        yield


@pytest.fixture
def blank_plots(request, monkeypatch):
    """Skip drawing, which takes longer than a small training, unless the test is marked `draws_plots`."""
    if not request.node.get_closest_marker("draws_plots"):
        monkeypatch.setattr("qiskit_qcl.Run.plot", lambda run: None)
        for module in ("folder", "comparison"):
            monkeypatch.setattr(f"qiskit_qcl.runs.{module}.save_figure", lambda figure, path: path.touch())


@pytest.fixture(autouse=True)
def isolate_doctest(request, monkeypatch, doctest_namespace):
    """Run each doctest in a temporary directory, because examples may write files."""
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(qcl=qiskit_qcl, np=np)
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
