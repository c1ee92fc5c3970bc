"""Run each documentation page's commands and snippets in order, in an empty directory."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import qiskit_qcl as qcl
from tests.engines.test_cuda import get_skip_reason
from tests.ibm.server import Server

ROOT = Path(__file__).parents[2]
GUARDED_QCL = ROOT / "tests/ibm/guarded_qcl.py"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The minimum number of commands on each tutorial page.
TUTORIALS = {"index.md": 6, "noise.md": 8, "models.md": 4}
RUN_AS_WRITTEN = [*TUTORIALS, "ibm.md"]
PROGRAMS = {"qcl", "dask", "make", "pip", "python"}
GUARD = "import sys; from tests.ibm.guarded_qcl import reject_remote_hosts; sys.addaudithook(reject_remote_hosts)\n"
QUICK_ARGUMENTS = ["--steps", "2", "--train-size", "20", "--test-size", "4", "--validation-size", "10"]


def extract_code_blocks(page, *languages):
    matches = re.findall(r"^( *)```(\w+)\n(.*?)^\1```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return [
        (language, re.sub(f"(?m)^{indent}", "", code)) for indent, language, code in matches if language in languages
    ]


def parse_commands(code, program="qcl"):
    lines = [shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines()]
    assert {command_arguments[0] for command_arguments in lines if command_arguments} <= PROGRAMS, (
        "no test runs that program"
    )
    return [
        command_arguments[1:] for command_arguments in lines if command_arguments and command_arguments[0] == program
    ]


def collect_commands(program):
    return [
        command_arguments
        for page in PAGES
        for _, code in extract_code_blocks(page, "sh")
        for command_arguments in parse_commands(code, program)
    ]


def run_python(working_directory, *arguments, environment=None, status=0, stdin_text=""):
    variables = os.environ | {"PYTHONPATH": str(ROOT)} | (environment or {})
    options = {"capture_output": True, "text": True, "input": stdin_text, "start_new_session": True}
    result = subprocess.run([sys.executable, *arguments], cwd=working_directory, env=variables, **options)
    assert result.returncode == status, f"{arguments}\n{result.stderr}"
    return result.stderr if status else result.stdout


@pytest.mark.parametrize("name", TUTORIALS)
def test_tutorial_commands_and_snippets_succeed(name, tmp_path):
    outputs = []
    for language, code in extract_code_blocks(ROOT / "docs" / name, "sh", "python"):
        if language == "python":
            run_python(tmp_path, "-c", code)
        else:
            outputs += [
                run_python(tmp_path, GUARDED_QCL, *command_arguments) for command_arguments in parse_commands(code)
            ]
    assert len(outputs) >= TUTORIALS[name] and all(outputs)


def test_ibm_tutorial_on_loopback_server_succeeds(tmp_path):
    server = Server()
    try:
        environment = server.build_environment(tmp_path)
        command_lines = [
            command_arguments
            for _, code in extract_code_blocks(ROOT / "docs/ibm.md", "sh")
            for command_arguments in parse_commands(code)
        ]
        # The server simulates each of the 14 copies by itself, so it gets 10 images in place of 200.
        command_lines = [
            ["10" if word == "200" else word for word in command_arguments] for command_arguments in command_lines
        ]
        outputs = [
            run_python(tmp_path, GUARDED_QCL, *command_arguments, environment=environment)
            for command_arguments in command_lines
        ]
        ((_, snippet),) = extract_code_blocks(ROOT / "docs/ibm.md", "python")
        planned = run_python(tmp_path, "-c", GUARD + snippet.replace("200", "10"), environment=environment)
    finally:
        server.shutdown()
        server.server_close()
    assert float(re.search(r"QPU seconds +about ([\d.]+)", outputs[2])[1]) <= 60
    assert float(re.search(r"test accuracy: ([\d.]+) .* on 10 samples", outputs[3])[1]) >= 0.8
    assert len(server.jobs) == 2 and planned.startswith("1 ")


@pytest.fixture
def reader_directory(tmp_path):
    """Return a directory with the files that the pages use, and small substitutes for the downloadable data sets."""
    rng, labels = np.random.default_rng(0), np.arange(200) % 10
    for name, shape in {"mnist": (28, 28), "cifar10": (32, 32, 3)}.items():
        x = rng.integers(1, 256, (200, *shape), np.uint8)
        y = labels if name == "mnist" else np.array(["cat", "dog", *"abcdefgh"])[labels]
        np.savez(tmp_path / f"{name}.npz", x_train=x, y_train=y, x_test=x[:20], y_test=y[:20])
    for number, pixels in enumerate(x[:40]):
        path = tmp_path / "photos" / ("cat", "dog")[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    Image.fromarray(x[-1]).save(tmp_path / "new.png")
    rows = (f"{rng.random()},{rng.random()},{'ab'[number % 2]}" for number in range(40))
    (tmp_path / "measurements.csv").write_text("\n".join(["length,width,species", *rows]))
    small = qcl.train("mnist-5k:2,8", image_size=4, layers=2, steps=5, test_size=10, out=tmp_path / "RUN")
    qcl.save_run(small, tmp_path / "runs/digits")
    return tmp_path


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in RUN_AS_WRITTEN and extract_code_blocks(page, "sh")],
    ids=lambda p: p.name,
)
def test_documented_commands_with_few_steps_succeed(page, reader_directory, request):
    quick_arguments = {
        "train": QUICK_ARGUMENTS,
        "continual": QUICK_ARGUMENTS,
        "reproduce": ["--quick", "--seeds", "1"],
        "sweep": ["--quick"],
    }
    for _, code in extract_code_blocks(page, "toml"):
        (reader_directory / code.split()[1]).write_text(code)
    environment = {"QCL_DATA_DIR": str(reader_directory), "HOME": str(reader_directory)}
    for _, code in extract_code_blocks(page, "sh"):
        code = code.replace("8786", str(find_free_port()))
        for command_arguments in parse_commands(code, "dask"):
            start = [sys.executable, "-m", "dask", *command_arguments[:-1]]
            process = subprocess.Popen(
                start, cwd=reader_directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            request.addfinalizer(process.wait)
            request.addfinalizer(process.terminate)
        for command_arguments in parse_commands(code):
            command_arguments += [
                *quick_arguments.get(command_arguments[0], ()),
                *["--out", "on-the-cluster"] * ("--scheduler" in command_arguments),
            ]
            if "cuda" in command_arguments and (reason := get_skip_reason()):
                assert reason in run_python(
                    reader_directory, GUARDED_QCL, *command_arguments, environment=environment, status=1
                )
            else:
                assert run_python(reader_directory, GUARDED_QCL, *command_arguments, environment=environment)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.parametrize("command_arguments", collect_commands("pip"), ids=" ".join)
def test_pip_command_finds_the_package_and_its_extra(command_arguments):
    """Resolve offline, without dependencies. test_package.py covers the installation."""
    offline = ["--dry-run", "--no-deps", "--no-build-isolation", "--no-index", "--quiet", "--report", "-"]
    (package,) = json.loads(run_python(ROOT, "-m", "pip", *command_arguments, *offline, "--ignore-installed"))[
        "install"
    ]
    assert package["metadata"]["name"] == "qiskit-qcl"
    assert set(package.get("requested_extras", ())) <= set(package["metadata"]["provides_extra"])


@pytest.mark.parametrize("command_arguments", collect_commands("make"), ids=" ".join)
def test_make_command_runs_its_target(command_arguments, tmp_path):
    """Use the current environment, so that nothing is installed. CI itself runs `make test`."""
    make_options = ["-f", ROOT / "Makefile", "-o", ".venv/installed", "-o", ".venv/installed-dev"]
    make_options += [f"BIN={Path(sys.executable).parent}", *["--dry-run"] * (command_arguments == ["test"])]
    outputs = subprocess.run(
        ["make", *make_options, *command_arguments], cwd=tmp_path, check=True, capture_output=True, text=True
    ).stdout
    assert {"test": "pytest", "demo": "--device fake_fez"}[command_arguments[0]] in outputs


def test_save_account_snippet_stores_the_key(tmp_path):
    ((flag, script),) = collect_commands("python")
    run_python(tmp_path, flag, GUARD + script, environment={"HOME": str(tmp_path)}, stdin_text="made-up-key\n")
    assert "made-up-key" in (tmp_path / ".qiskit/qiskit-ibm.json").read_text()


def test_documented_benchmark_modules_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES if page.name != "data.md")
    in_headings = re.findall(r"(?m)^#+ .*\((`.*`)\)$", text)
    module_names = {*re.findall(r"tests\.benchmarks\.([a-z_]+)", text), *re.findall(r"`(\w+)`", " ".join(in_headings))}
    assert len(module_names) > 10 and module_names <= {path.stem for path in (ROOT / "tests/benchmarks").glob("*.py")}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in RUN_AS_WRITTEN and extract_code_blocks(page, "python")],
    ids=lambda p: p.name,
)
def test_python_snippets_of_each_page_succeed(page, tmp_path):
    if page.name == "python.md":
        pytest.importorskip("torch")
    # The script that classifies from an export has a test of its own.
    snippets = [code for _, code in extract_code_blocks(page, "python") if "-model.json" not in code]
    assert snippets
    run_python(tmp_path, "-c", "\n".join(snippets))


def test_notebook_displays_its_tables_and_figures(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(ROOT / "docs/example.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    cell_outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    tables = "".join(data.get("text/html", "") for data in cell_outputs)
    assert all(word in tables for word in ("untrained circuit", "signal_retained", "qpu seconds"))
    assert sum("image/png" in data for data in cell_outputs) == 4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_of_each_page_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_api_page_lists_every_exported_name():
    documented_names = re.findall(r"(?m)^::: .*\.(\w+)$", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    assert set(documented_names) - {"QuantumLayer"} == set(qcl.__all__) - {"QuantumLayer"}
