"""The package as users install it: built, and run away from the checkout. Its dependencies are this environment's."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run_process(*arguments, **options):
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def repository(tmp_path):
    directory = tmp_path / "repository"
    for name in ("qiskit_qcl", "cli"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, directory)
    for git_arguments in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
        run_process("git", *git_arguments.split(), cwd=directory)
    return directory


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_continual_runs_and_caches_its_kernels_outside_an_unwritable_install(source, repository, tmp_path):
    pip, site, offline = (
        (sys.executable, "-m", "pip"),
        tmp_path / "site",
        ("--no-deps", "--no-build-isolation", "--no-index"),
    )
    package = f"git+{repository.as_uri()}"
    if source == "wheel":
        run_process(*pip, "wheel", *offline, "-w", tmp_path, repository)
        (package,) = tmp_path.glob("*.whl")
    run_process(*pip, "install", *offline, "--no-compile", "--target", site, package)
    assert (site / "qiskit_qcl/py.typed").exists() and not (site / "cli").exists()
    # Permissions do not stop root, but a regular file named __pycache__ does.
    for module in site.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()

    environment = os.environ | {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    environment.pop("NUMBA_CACHE_DIR", None)
    options = {"cwd": tmp_path, "env": environment}
    assert run_process(sys.executable, "-c", "import qiskit_qcl; print(qiskit_qcl.__file__)", **options).startswith(
        str(site)
    )
    assert json.loads(run_process(site / "bin/qcl", "continual", "--json", **options))["average_accuracy"] > 0.9
    cache_mtimes = {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.nbc")}
    run_process(site / "bin/qcl", "continual", "--seed", 1, "--steps", 5, **options)
    assert cache_mtimes and cache_mtimes == {
        path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.nbc")
    }
