"""The map from a circuit's parameters to its rotation angles, and its vector-Jacobian product."""

from collections.abc import Sequence

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

from qiskit_qcl.circuits.formulas import Formulas
from qiskit_qcl.compiled.kernels import kernel
from qiskit_qcl.errors import DataError

type Angle = ParameterExpression | float


@kernel
def _scatter_add(
    values: np.ndarray,
    source_indices: np.ndarray,
    target_indices: np.ndarray,
    coefficients: np.ndarray,
    column_count: int,
) -> np.ndarray:
    """Return `values` times a sparse matrix in coordinate form, with shape (len(values), column_count)."""
    result = np.zeros((len(values), column_count))
    for row in range(len(values)):
        for entry in range(len(source_indices)):
            result[row, target_indices[entry]] += coefficients[entry] * values[row, source_indices[entry]]
    return result


class AngleMap:
    """Evaluates angle expressions, and applies the chain rule through them.

    `rows` and `columns` are the sparsity pattern of the Jacobian: angle `rows[k]` depends on parameter `columns[k]`.
    Linear expressions, the common case, are stored as coefficients and offsets. `Formulas` evaluates the others.
    """

    def __init__(self, expressions: Sequence[Angle], parameters: Sequence[Parameter]) -> None:
        self.num_angles = len(expressions)
        self.num_parameters = len(parameters)
        column_by_parameter = {parameter: index for index, parameter in enumerate(parameters)}
        self._offsets = np.zeros(len(expressions))
        nonlinear_expressions: dict[int, ParameterExpression] = {}
        rows: list[int] = []
        columns: list[int] = []
        coefficients: list[float] = []
        for row, expression in enumerate(expressions):
            if not is_variable(expression):
                self._offsets[row] = float(expression)
                continue
            assert isinstance(expression, ParameterExpression)
            used_parameters = sorted(expression.parameters, key=column_by_parameter.__getitem__)
            if isinstance(expression, Parameter):
                derivatives = [1.0]
            else:
                derivatives = [expression.gradient(parameter) for parameter in used_parameters]
                if any(map(is_variable, derivatives)):
                    nonlinear_expressions[row] = expression
                    derivatives = [0.0] * len(used_parameters)
                else:
                    self._offsets[row] = complex(expression.bind_all(dict.fromkeys(used_parameters, 0.0))).real
            rows += [row] * len(used_parameters)
            columns += [column_by_parameter[parameter] for parameter in used_parameters]
            coefficients += [complex(derivative).real for derivative in derivatives]
        self.rows = np.array(rows, dtype=np.int64)
        self.columns = np.array(columns, dtype=np.int64)
        # Pickled models store these attribute names: `_slopes` holds the linear coefficients, and `_curved` the
        # nonlinear expressions.
        self._slopes = np.array(coefficients, dtype=float)
        self._curved = list(nonlinear_expressions.values())
        self._curved_rows = np.array(list(nonlinear_expressions), dtype=np.int64)
        self._formulas = Formulas(self._curved, column_by_parameter) if nonlinear_expressions else None

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        """Return the angles for the parameter vector `theta`, or for each row if `theta` is a matrix."""
        batch = theta if theta.ndim == 2 else theta[None]
        angles = _scatter_add(batch, self.columns, self.rows, self._slopes, self.num_angles)
        angles += self._offsets
        if self._formulas:
            values = self._formulas(batch)
            angles[:, self._curved_rows] = values
            if not np.isfinite(values).all():
                invalid_expression = self._curved[np.isfinite(values).all(axis=0).argmin()]
                raise DataError(f"the angle {invalid_expression} is not a real number at the given parameter values")
        return angles if theta.ndim == 2 else angles[0]

    def pull_back(self, angle_gradient: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Convert a gradient with respect to the angles into one with respect to the parameters.

        Args:
            angle_gradient: An array of shape (..., num_angles).
            theta: The parameter values. The rows of a matrix correspond to the first axis of `angle_gradient`.

        Returns:
            An array of shape (..., num_parameters).
        """
        if not self.num_angles:
            return np.zeros((*angle_gradient.shape[:-1], self.num_parameters))
        gradient_rows = np.ascontiguousarray(angle_gradient).reshape(-1, self.num_angles)
        result = _scatter_add(gradient_rows, self.rows, self.columns, self._slopes, self.num_parameters)
        if self._formulas:
            theta_rows = np.atleast_2d(theta)
            repeated_theta = theta_rows.repeat(len(gradient_rows) // len(theta_rows), axis=0)
            nonlinear_gradient = gradient_rows.take(self._curved_rows, axis=1)
            result += self._formulas.pull_back(nonlinear_gradient, repeated_theta)
        return result.reshape(*angle_gradient.shape[:-1], self.num_parameters)

    def find_dependent_angles(self, parameter_count: int) -> np.ndarray:
        """Return the indices of the angles that depend on any of the first `parameter_count` parameters."""
        return np.unique(self.rows[self.columns < parameter_count])


class RepeatedAngleMap(AngleMap):
    """The angle map of several circuits with identical structure. `rows` and `columns` describe the first circuit."""

    def __init__(self, circuit_map: AngleMap, circuit_count: int) -> None:
        self._one = circuit_map
        self._circuits = circuit_count
        self.rows = circuit_map.rows
        self.columns = circuit_map.columns
        self.num_angles = circuit_count * circuit_map.num_angles
        self.num_parameters = circuit_count * circuit_map.num_parameters

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        angles = self._one(self._split_by_circuit(theta))
        return angles.reshape(*theta.shape[:-1], self.num_angles)

    def pull_back(self, angle_gradient: np.ndarray, theta: np.ndarray) -> np.ndarray:
        if not self.num_angles or not self.num_parameters:
            return np.zeros((*angle_gradient.shape[:-1], self.num_parameters))
        theta_row_count = theta.size // self.num_parameters
        circuit_gradients = angle_gradient.reshape(theta_row_count, -1, self._circuits, self._one.num_angles)
        # Swapping the axes makes the rows of each (theta row, circuit) pair contiguous.
        parameter_gradient = self._one.pull_back(circuit_gradients.swapaxes(1, 2), self._split_by_circuit(theta))
        return parameter_gradient.swapaxes(1, 2).reshape(*angle_gradient.shape[:-1], -1)

    def _split_by_circuit(self, theta: np.ndarray) -> np.ndarray:
        row_count = len(np.atleast_2d(theta)) * self._circuits
        return theta.reshape(row_count, self._one.num_parameters)


def is_variable(angle: object) -> bool:
    """Return whether `angle` has an unbound parameter."""
    return isinstance(angle, ParameterExpression) and bool(angle.parameters)
