"""A digest of code follows its source, so it is the same under every version of Python."""

import importlib.util
import linecache
import statistics

import pytest

from qiskit_qcl.digests import compute_digest

SOURCE = """
import math

RATE = 0.5


class Anchor:
    def protect(self, now, anchor):
        return lambda gradient: gradient + RATE * math.sqrt(now - anchor)

    @staticmethod
    def get_scale(*, factor=2):
        return 3 * factor


add, subtract = (lambda a, b: a + b), (lambda a, b: a - b)
"""


@pytest.fixture
def import_source(tmp_path):
    def import_module(source, name="strategies"):
        path = tmp_path / f"{name}.py"
        path.write_text(source)
        linecache.clearcache()
        module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("strategies", path))
        exec(compile(source, str(path), "exec"), vars(module))
        return module

    return import_module


def test_digest_custom_class_has_the_pinned_value(import_source):
    """The value was computed under Python 3.14, whose bytecode for this class differs."""
    assert compute_digest(import_source(SOURCE).Anchor()) == "d8444e479e5dc36166ad3915"


def test_digest_comments_and_layout_change_is_unchanged(import_source):
    reformatted = "# A comment.\n" + SOURCE.replace("3 * factor", "(\n3*factor  # Another one.\n)")
    assert compute_digest(import_source(SOURCE).Anchor()) == compute_digest(
        import_source(reformatted, "reformatted").Anchor()
    )


@pytest.mark.parametrize(
    ("old", "new"), [("now - anchor", "now + anchor"), ("0.5", "0.6"), ("3 *", "4 *"), ("factor=2", "factor=0")]
)
def test_digest_behaviour_changes_is_different(import_source, old, new):
    assert compute_digest(import_source(SOURCE).Anchor()) != compute_digest(
        import_source(SOURCE.replace(old, new), "edited").Anchor()
    )


def test_digest_lambdas_on_one_line_differ(import_source):
    module = import_source(SOURCE)
    assert compute_digest(module.add) != compute_digest(module.subtract)


def test_digest_file_edited_after_import_differs_from_the_new_code(import_source):
    old_module = import_source(SOURCE)
    new_module = import_source(SOURCE.replace("now - anchor", "now + anchor"))
    assert compute_digest(old_module.Anchor()) != compute_digest(new_module.Anchor())


def test_digest_standard_library_function_ignores_its_code(monkeypatch):
    expected = compute_digest(statistics.median)
    monkeypatch.setattr(statistics.median, "__code__", statistics.median_low.__code__)
    assert compute_digest(statistics.median) == expected
