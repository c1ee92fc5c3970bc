"""Helpers that invoke the qcl command in the test process."""

import json

from click.testing import CliRunner
from qiskit_qcl_cli.main import qcl as command

from tests.ibm.server import TOKEN

ON_IBM = ("--backend", "ibm", "--device", "ibm_manila")
BUDGET = ("--max-qpu-seconds", "500")
SMALL = {"layers": 1, "loader": "exact", "device": "ibm_manila", "validation_size": 0, "scale": False, "copies": 1}


def invoke_cli(*arguments, answer=None, status=0):
    result = CliRunner().invoke(command, list(map(str, arguments)), input=answer, catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert TOKEN not in result.output
    return result


def invoke_json(*arguments, **options):
    return json.loads(invoke_cli(*arguments, "--json", **options).stdout)
