import numpy as np
import pytest
from qiskit.circuit import Parameter, ParameterVector

import qiskit_qcl as qcl
from qiskit_qcl.circuits.angles import AngleMap
from tests.oracles import differentiate_numerically

PARAMETERS = [*ParameterVector("θ", 2), Parameter("column0"), Parameter("import os; a b")]


def build_random_expression(rng, depth):
    if not depth:
        return PARAMETERS[rng.integers(4)]
    a = build_random_expression(rng, depth - 1)
    b = build_random_expression(rng, rng.integers(depth))
    c = rng.normal()
    positive = a.sin() + 2
    choices = [
        a + b, a - b, a * b, -a, c - a, a * c, c * a * 1e-9, a / c, b / positive, c / positive, -(a**2), (-a) ** 3,
        a**2 * b, positive**c, positive**b.sin(), 2**a.cos(), a.sin(), a.cos(), (a.sin() / 2).tan(), a.arctan(),
        (a.sin() / 2).arcsin(), (a.sin() / 2).arccos(), a.cos().exp(), positive.log(), abs(a), a.conjugate() * b,
        c - (a - b), a / (positive * (b.cos() + 2)), (positive**2) ** c,
    ]  # fmt: skip
    expression = choices[rng.integers(len(choices))]
    return expression if expression.parameters else a


@pytest.mark.parametrize("seed", range(10))
def test_angle_map_random_expressions_match_qiskit_values_and_derivatives(seed):
    rng = np.random.default_rng(seed)
    expressions = [build_random_expression(rng, 3) for _ in range(20)]

    def evaluate_with_qiskit(rows):
        bindings = [dict(zip(PARAMETERS, row, strict=True)) for row in rows]
        return np.array([[complex(expression.bind_all(row)).real for expression in expressions] for row in bindings])

    angle_map = AngleMap(expressions, PARAMETERS)
    rows, direction = rng.normal(size=(2, 3, 4))
    weights = rng.random(20)
    np.testing.assert_allclose(angle_map(rows), evaluate_with_qiskit(rows), rtol=1e-11, atol=1e-12)
    derivatives = np.vecdot(angle_map.pull_back(np.tile(weights, (3, 1)), rows), direction)
    np.testing.assert_allclose(
        derivatives,
        differentiate_numerically(evaluate_with_qiskit, rows, direction, 1e-5) @ weights,
        rtol=1e-7,
        atol=1e-7,
    )


def test_angle_map_argument_outside_domain_names_expression():
    x = Parameter("x")
    with pytest.raises(qcl.DataError, match=r"asin\(x\) is not a real number"):
        AngleMap([x.arcsin()], [x])(np.array([[0.5], [1.5]]))
