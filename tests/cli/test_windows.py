"""Windows shells pass wildcards and ~ to the program unexpanded."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import qiskit_qcl as qcl
from tests.small import make_blobs

# Patch os.name to "nt" only for Click, because pathlib would fail with it.
MAIN_ON_WINDOWS = """
import os, types, click.core
from qiskit_qcl_cli.main import main
click.core.os = types.SimpleNamespace(**vars(os) | {"name": "nt"})
main()
"""


@pytest.mark.parametrize("pattern", ["*.png", "~/image-?.png"])
def test_predict_on_windows_expands_wildcards(pattern, tmp_path, blank_plots):
    x, y = make_blobs()
    qcl.train((np.abs(x), y), image_size=2, layers=1, steps=1, out=tmp_path / "run")
    for index in range(2):
        Image.fromarray(np.full((4, 4), 100 + index, np.uint8)).save(tmp_path / f"image-{index}.png")
    environment = os.environ | {"HOME": str(tmp_path), "USERPROFILE": str(tmp_path)}
    command = [sys.executable, "-c", MAIN_ON_WINDOWS, "predict", "run", pattern, "--json"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert len(json.loads(result.stdout)["predictions"]) == 2
