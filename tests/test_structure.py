"""The rules of docs/code.md, checked on the source."""

import ast
import graphlib
import inspect
import re
from pathlib import Path

import pytest

import qiskit_qcl as qcl
from qiskit_qcl.registry import MODELS

ROOT = Path(qcl.__file__).parent
PACKAGE_LAYERS = """settings compiled data circuits encoding hardware simulators engines providers training continual
runs studies interop"""
SOURCES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
    for path in ROOT.rglob("*.py")
}


def iter_imported_modules(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)} & SOURCES.keys()


def test_module_imports_have_no_cycle():
    order = graphlib.TopologicalSorter(
        {name: set(iter_imported_modules(tree)) for name, tree in SOURCES.items()}
    ).static_order()
    assert len(list(order)) == len(SOURCES)


def test_package_imports_only_from_lower_layers():
    def get_layer_index(module):
        return PACKAGE_LAYERS.split().index(module.split(".")[1]) if module.count(".") > 1 else -1

    modules = {name: tree for name, tree in SOURCES.items() if name != "qiskit_qcl.__init__"}
    assert not [
        (name, imported)
        for name, tree in modules.items()
        for imported in iter_imported_modules(tree)
        if get_layer_index(imported) > get_layer_index(name)
    ]


def test_source_never_compares_with_a_backend_or_model_name():
    names = {"ibm", "aer", "cuda", *MODELS}
    comparisons = [
        f"{module}:{node.lineno}"
        for module, tree in SOURCES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare)
        for part in [node.left, *node.comparators]
        for value in getattr(part, "elts", [part])
        if isinstance(value, ast.Constant) and value.value in names
    ]
    assert not comparisons


def test_public_definitions_have_docstrings():
    missing = [
        f"{module}.{node.name}"
        for module, tree in SOURCES.items()
        for node in tree.body
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name[0] != "_" and not ast.get_docstring(node)
    ]
    assert not missing


@pytest.mark.parametrize("name", qcl.__all__)
def test_exported_name_documents_its_arguments_and_has_an_example(name):
    exported = getattr(qcl, name)
    text = inspect.getdoc(exported)
    assert ">>>" in text
    if inspect.isfunction(exported):
        assert [p for p in inspect.signature(exported).parameters if not re.search(rf"\b{p}\b", text)] == []


def test_kernel_called_from_python_returns_no_tuple():
    """Ctrl-C in a kernel that returns a tuple gives a SystemError, or a corrupt tuple."""
    return_types = {
        f"{module}.{node.name}": ast.unparse(node.returns)
        for module, tree in SOURCES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) and "kernel" in map(ast.unparse, node.decorator_list)
    }
    assert len(return_types) > 40
    allowed = ("None", "bool", "int", "float", "np.ndarray")
    assert {name: kind for name, kind in return_types.items() if kind not in allowed} == {}
