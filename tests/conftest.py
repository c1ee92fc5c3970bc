import json
import shlex

import pytest
from click.testing import CliRunner
from qiskit_qcl_cli.main import qcl

from tests.small import write_blob_archive


@pytest.fixture
def command(tmp_path, monkeypatch, blank_plots):
    """Return a function that runs a qcl command line in a directory with blobs-0.npz to blobs-2.npz."""
    monkeypatch.chdir(tmp_path)
    for seed, labels in enumerate([["cat", "=dog"], [3, 7], ["a", "b"]]):
        write_blob_archive(tmp_path, seed, labels=labels)

    def invoke_command_line(line, status=0):
        result = CliRunner().invoke(qcl, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in line and not status else result

    return invoke_command_line
