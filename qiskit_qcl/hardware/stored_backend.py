"""An IBM backend stored as two JSON files in a directory."""

import json
from pathlib import Path

from qiskit.providers import BackendV2
from qiskit_ibm_runtime.fake_provider.backend_encoder import BackendEncoder
from qiskit_ibm_runtime.fake_provider.fake_backend import FakeBackendV2

from qiskit_qcl.storage import write_text


class StoredBackend(FakeBackendV2):
    """A backend that reads the files written by `store_backend`."""

    conf_filename = "configuration.json"
    props_filename = "properties.json"

    def __init__(self, directory: Path, name: str) -> None:
        self.dirname = str(directory)
        self.backend_name = name
        super().__init__()


def is_stored(directory: Path) -> bool:
    """Return whether `directory` has a complete backend. The properties file is written last."""
    return (directory / StoredBackend.props_filename).exists()


def store_backend(backend: BackendV2, directory: Path) -> None:
    """Write the configuration and the calibration of `backend` to `directory`."""
    documents = {
        StoredBackend.conf_filename: backend.configuration(),
        StoredBackend.props_filename: backend.properties(),
    }
    for name, document in documents.items():
        write_text(directory / name, json.dumps(document.to_dict(), cls=BackendEncoder))
