"""Nonlinear angle expressions, compiled to a graph of elementary operations that is evaluated on a batch of samples.

Qiskit takes microseconds to bind one expression, and a feature map has hundreds for each sample.
"""

import ast
import math
from collections.abc import Mapping, Sequence

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

from qiskit_qcl.compiled.kernels import inline_kernel, kernel
from qiskit_qcl.errors import UsageError

_NUMBER, _PARAMETER, _ADD, _MULTIPLY, _POWER, _SIN, _COS, _TAN, _ASIN, _ACOS, _ATAN, _EXP, _LOG, _ABS = range(14)
_FUNCTION_OPCODES = {
    "sin": _SIN, "cos": _COS, "tan": _TAN, "asin": _ASIN, "acos": _ACOS, "atan": _ATAN, "exp": _EXP, "log": _LOG,
    "abs": _ABS,
}  # fmt: skip


class Formulas:
    """Evaluates and differentiates `expressions`. `column_by_parameter` gives each parameter's column in the input.

    A node of the expression graph is (opcode, left, right), where the operands are indices of earlier nodes. Common
    subexpressions are stored once.
    """

    def __init__(
        self, expressions: Sequence[ParameterExpression], column_by_parameter: Mapping[Parameter, int]
    ) -> None:
        self._nodes: dict[tuple[int, int, int], int] = {}
        self._constants: dict[float, int] = {}
        self._results = np.array(
            [self._parse_expression(expression, column_by_parameter) for expression in expressions]
        )
        self._tables = np.array(list(self._nodes)), np.array([*self._constants, 0.0]), self._results
        test_point = np.linspace(0.3, 0.7, len(column_by_parameter))
        for expression, value in zip(expressions, self(test_point[None])[0], strict=True):
            # Qiskit does not specify its string format, so the parsed graph is checked against `bind_all`.
            bindings = {parameter: test_point[column_by_parameter[parameter]] for parameter in expression.parameters}
            if not math.isfinite(value):
                continue
            expected = complex(expression.bind_all(bindings)).real
            if not math.isclose(value, expected, abs_tol=1e-9):
                raise UsageError(f"cannot evaluate the angle {expression}: it parses to {value}, expected {expected}")

    def __call__(self, parameters: np.ndarray) -> np.ndarray:
        """Return the values, with shape (samples, expressions), for one row of `parameters` per sample."""
        return _evaluate_nodes(*self._tables[:2], parameters)[self._results].T

    def pull_back(self, expression_gradient: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """Convert a (samples, expressions) gradient into a (samples, parameters) gradient at `parameters`."""
        return _compute_vjp(*self._tables, parameters, expression_gradient)

    def _parse_expression(self, expression: ParameterExpression, column_by_parameter: Mapping[Parameter, int]) -> int:
        """Add `expression` to the graph and return the index of its root node."""
        # With each parameter named after its column, the string is valid Python. It is parsed but never executed.
        substitutions = {
            parameter: Parameter(f"column{column_by_parameter[parameter]}") for parameter in expression.parameters
        }
        renamed_expression = expression.subs(substitutions)
        try:
            return self._add_subtree(ast.parse(str(renamed_expression), mode="eval").body)
        except SyntaxError:
            raise UsageError(f"cannot evaluate the angle {expression}: it must be real and differentiable") from None

    def _add_subtree(self, tree: ast.expr) -> int:
        """Add the nodes of `tree` and return the index of its root. Unsupported syntax raises `SyntaxError`."""
        match tree:
            case ast.Constant(int(number) | float(number)):
                return self._add_constant(number)
            case ast.Name(name) if name.startswith("column"):
                return self._add_node(_PARAMETER, int(name.removeprefix("column")))
            case ast.UnaryOp(ast.USub(), operand):
                return self._add_node(_MULTIPLY, self._add_constant(-1), self._add_subtree(operand))
            case ast.BinOp(left, ast.Sub(), right):
                return self._add_node(_ADD, self._add_subtree(left), self._add_subtree(ast.UnaryOp(ast.USub(), right)))
            case ast.BinOp(left, ast.Div(), right):
                inverse = self._add_node(_POWER, self._add_subtree(right), self._add_constant(-1))
                return self._add_node(_MULTIPLY, self._add_subtree(left), inverse)
            case ast.BinOp(left, ast.Add() | ast.Mult() | ast.Pow() as operator, right):
                opcode = {ast.Add: _ADD, ast.Mult: _MULTIPLY, ast.Pow: _POWER}[type(operator)]
                return self._add_node(opcode, self._add_subtree(left), self._add_subtree(right))
            case ast.Call(ast.Name("conj"), [argument]):
                return self._add_subtree(argument)
            case ast.Call(ast.Name(name), [argument]) if name in _FUNCTION_OPCODES:
                node = self._add_subtree(argument)
                return self._add_node(_FUNCTION_OPCODES[name], node, node)
        raise SyntaxError

    def _add_constant(self, number: float) -> int:
        return self._add_node(_NUMBER, self._constants.setdefault(float(number), len(self._constants)))

    def _add_node(self, opcode: int, left: int, right: int = 0) -> int:
        """Return the index of the node, adding it unless an identical one exists."""
        return self._nodes.setdefault((opcode, left, right), len(self._nodes))


@inline_kernel
def _evaluate_with_derivatives(opcode: int, a: float, b: float) -> tuple[float, float, float]:
    """Return the value of the operation `opcode` and its partial derivatives with respect to `a` and `b`."""
    if opcode == _POWER:
        return a**b, b * a ** (b - 1), a**b * np.log(a)
    if opcode == _SIN:
        return np.sin(a), np.cos(a), 0.0
    if opcode == _COS:
        return np.cos(a), -np.sin(a), 0.0
    if opcode == _TAN:
        return np.tan(a), 1 / np.cos(a) ** 2, 0.0
    if opcode == _ASIN:
        return np.arcsin(a), 1 / np.sqrt(1 - a * a), 0.0
    if opcode == _ACOS:
        return np.arccos(a), -1 / np.sqrt(1 - a * a), 0.0
    if opcode == _ATAN:
        return np.arctan(a), 1 / (1 + a * a), 0.0
    if opcode == _EXP:
        return np.exp(a), np.exp(a), 0.0
    if opcode == _LOG:
        return np.log(a), 1 / a, 0.0
    return abs(a), np.sign(a), 0.0


@kernel
def _evaluate_nodes(nodes: np.ndarray, constants: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Return the value of every node, with shape (nodes, samples)."""
    # The most common opcodes have separate loops, which the compiler vectorises.
    sample_count = len(parameters)
    values = np.empty((len(nodes), sample_count))
    for node in range(len(nodes)):
        opcode, left, right = nodes[node, 0], nodes[node, 1], nodes[node, 2]
        if opcode == _NUMBER:
            values[node] = constants[left]
        elif opcode == _PARAMETER:
            for sample in range(sample_count):
                values[node, sample] = parameters[sample, left]
        elif opcode == _ADD:
            for sample in range(sample_count):
                values[node, sample] = values[left, sample] + values[right, sample]
        elif opcode == _MULTIPLY:
            for sample in range(sample_count):
                values[node, sample] = values[left, sample] * values[right, sample]
        else:
            for sample in range(sample_count):
                value, _, _ = _evaluate_with_derivatives(opcode, values[left, sample], values[right, sample])
                values[node, sample] = value
    return values


@kernel
def _compute_vjp(
    nodes: np.ndarray, constants: np.ndarray, root_nodes: np.ndarray, parameters: np.ndarray, root_gradient: np.ndarray
) -> np.ndarray:
    """Return the gradient with respect to `parameters`, by reverse-mode differentiation of the graph."""
    sample_count = len(parameters)
    values = _evaluate_nodes(nodes, constants, parameters)
    node_gradient = np.zeros(values.shape)
    parameter_gradient = np.zeros(parameters.shape)
    for index in range(len(root_nodes)):
        for sample in range(sample_count):
            node_gradient[root_nodes[index], sample] += root_gradient[sample, index]
    for node in range(len(nodes) - 1, -1, -1):
        opcode, left, right = nodes[node, 0], nodes[node, 1], nodes[node, 2]
        if opcode == _PARAMETER:
            for sample in range(sample_count):
                parameter_gradient[sample, left] = node_gradient[node, sample]
        elif opcode == _ADD:
            for sample in range(sample_count):
                node_gradient[left, sample] += node_gradient[node, sample]
                node_gradient[right, sample] += node_gradient[node, sample]
        elif opcode == _MULTIPLY:
            for sample in range(sample_count):
                node_gradient[left, sample] += node_gradient[node, sample] * values[right, sample]
                node_gradient[right, sample] += node_gradient[node, sample] * values[left, sample]
        elif opcode != _NUMBER:
            for sample in range(sample_count):
                _, left_derivative, right_derivative = _evaluate_with_derivatives(
                    opcode, values[left, sample], values[right, sample]
                )
                node_gradient[left, sample] += node_gradient[node, sample] * left_derivative
                node_gradient[right, sample] += node_gradient[node, sample] * right_derivative
    return parameter_gradient
