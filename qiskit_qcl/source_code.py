"""A description of a function's code that does not depend on the version of Python, as its bytecode does."""

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def describe_code(code: CodeType) -> Any:
    """Return the syntax tree of `code` as nested lists, without comments and layout.

    Code without a source, such as that from `exec`, is described by its instructions. So is code whose file has been
    edited since it was imported, because that file no longer says what the code does.
    """
    source = "".join(linecache.getlines(code.co_filename))
    tree, compiled = _compile_source(source)
    instructions = _describe_instructions(code)
    candidates = [each for each in compiled if each.co_firstlineno == code.co_firstlineno]
    is_current = any(_describe_instructions(each) == instructions for each in candidates)
    definition = _find_definition(tree, code) if is_current else None
    return repr(instructions) if definition is None else repr(_describe_node(definition))


@lru_cache(maxsize=16)
def _compile_source(source: str) -> tuple[ast.AST, list[CodeType]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = compile(source, "<source>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            return ast.parse(source), list(_walk_code(module))
    except SyntaxError:
        return ast.parse(""), []


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _find_definition(tree: ast.AST, code: CodeType) -> ast.AST | None:
    """Several lambdas can share a line, so the last position of an instruction decides among them."""
    last_position = max(
        ((end_line, end_column) for _, end_line, _, end_column in code.co_positions() if end_line and end_column),
        default=(0, 0),
    )
    matches = []
    for node in ast.walk(tree):
        if not isinstance(node, _DEFINITIONS) or getattr(node, "name", "<lambda>") != code.co_name:
            continue
        first_line = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
        end_position = (node.end_lineno or 0, node.end_col_offset or 0)
        if first_line == code.co_firstlineno and last_position <= end_position:
            matches.append((end_position, node))
    return min(matches, key=lambda match: match[0])[1] if matches else None


def _describe_node(node: Any) -> Any:
    """Empty fields are left out, so that one which a later Python adds changes nothing."""
    if isinstance(node, ast.Constant):
        return ["Constant", node.value]
    if isinstance(node, list):
        return [_describe_node(item) for item in node]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, _describe_node(value)) for name, value in sorted(ast.iter_fields(node)) if value]
    return [type(node).__name__, fields]


def _describe_instructions(code: CodeType) -> list[Any]:
    """A notebook compiles each statement alone, which changes how calls are set up and so where jumps lead."""
    instructions = [each for each in dis.get_instructions(code) if each.opname not in ("PUSH_NULL", "EXTENDED_ARG")]
    offsets = [each.offset for each in instructions]
    described: list[Any] = []
    for instruction in instructions:
        argument = instruction.argval
        if instruction.jump_target is not None:
            argument = sum(offset < instruction.jump_target for offset in offsets)
        elif isinstance(argument, CodeType):
            argument = _describe_instructions(argument)
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        described.append((instruction.opname, repr(argument)))
    return described
