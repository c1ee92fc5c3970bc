"""A PyTorch layer, whose backward pass is one vector-Jacobian product."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.compiled.products import compute_squared_norms
from qiskit_qcl.encoding.amplitudes import Encoder, resolve_encoder
from qiskit_qcl.engines.engine import make_engine, with_weights
from qiskit_qcl.errors import DataError, UsageError
from qiskit_qcl.interop.read_only import ReadOnlySettings

try:
    import torch
except ImportError as error:
    raise ImportError("QuantumLayer needs PyTorch; in a clone of qiskit-qcl, run: pip install '.[torch]'") from error


class QuantumLayer(ReadOnlySettings, torch.nn.Module):
    """An ansatz's expectation values as a layer: from (..., inputs) to (..., observables), in the input's precision.

    If the ansatz has inputs, a row holds their values. Otherwise it holds real or complex amplitudes, which need not be
    normalised. Derivatives by amplitudes need noiseless exact simulation; all others work on any engine. There are no
    second derivatives.

    Args:
        ansatz: The circuit and its observables.
        initial_weights: The initial `weight`. Default: normally distributed, from PyTorch's generator.
        encoder: Converts samples to amplitudes. A row is then one flattened sample of its shape, not 2^qubits values.
        **engine: The arguments of `make_engine`, such as `backend`, `device`, `noise` and `shots`.

    Raises:
        UsageError: If `encoder` is passed for an ansatz with inputs, or `initial_weights` has the wrong shape.

    Attributes:
        weight: The trained parameters, in the order of `ansatz.weights`.

    Examples:
        >>> import torch
        >>> model = torch.nn.Sequential(torch.nn.Linear(10, 4), qcl.QuantumLayer(qcl.generic(num_qubits=2, layers=1)))
        >>> model(torch.rand(5, 10)).sum().backward()
        >>> model[0].weight.grad.shape, model[1].weight.grad.shape
        (torch.Size([4, 10]), torch.Size([6]))
    """

    def __init__(
        self, ansatz: Ansatz, initial_weights: ArrayLike | None = None, *, encoder: Encoder | None = None, **engine: Any
    ) -> None:
        super().__init__()
        if ansatz.inputs and encoder:
            raise UsageError(f"an encoder makes amplitudes, but the ansatz has inputs ({len(ansatz.inputs)} of them)")
        self.ansatz = ansatz
        self.encoder = None if ansatz.inputs else resolve_encoder(ansatz.num_qubits, encoder)
        self.in_features = math.prod(self.encoder.shape) if self.encoder else len(ansatz.inputs)
        self.out_features = len(ansatz.observables)
        self.engine = make_engine(ansatz, **{"flips": self.encoder.flips if self.encoder else (), **engine})
        weight = torch.randn(ansatz.num_parameters) if initial_weights is None else torch.as_tensor(initial_weights)
        if weight.shape != (ansatz.num_parameters,):
            raise UsageError(f"expected {ansatz.num_parameters} initial weights, got shape {tuple(weight.shape)}")
        self.weight = torch.nn.Parameter(weight.detach().to(_get_real_dtype(weight), copy=True))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Compute the expectation values of a batch.

        Args:
            x: The inputs, of shape (..., in_features).

        Returns:
            The expectation values, of shape (..., out_features), in the precision of `x`.

        Raises:
            DataError: If the last axis of `x` is not `in_features` long, or a row of amplitudes is all zeros.
        """
        if x.shape[-1:] != (self.in_features,):
            raise DataError(f"the layer takes rows of {self.in_features} values, not shape {tuple(x.shape)}")
        if not x.numel():
            return x.new_zeros((*x.shape[:-1], self.out_features), dtype=_get_real_dtype(x))
        return _Expectations.apply(x, self.weight, self, torch.is_grad_enabled())

    def extra_repr(self) -> str:
        """Return the layer's sizes, for its `repr`."""
        return f"in_features={self.in_features}, out_features={self.out_features}, qubits={self.ansatz.num_qubits}"


class _Expectations(torch.autograd.Function):
    """The autograd function. It saves the forward evaluations, since the backward pass starts from their states."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, weight: torch.Tensor, layer: QuantumLayer, is_grad_enabled: bool) -> Any:
        inputs = _as_array(x).reshape(-1, layer.in_features)
        rows = layer.encoder(inputs.reshape(-1, *layer.encoder.shape)) if layer.encoder else inputs
        needs_input_gradient = is_grad_enabled and context.needs_input_grad[0]
        sweep_count = int(is_grad_enabled and any(context.needs_input_grad))
        evaluations: Any = layer.engine.evaluations(
            rows, _as_array(weight), sweep_count, by_inputs=needs_input_gradient, trusted=bool(layer.encoder)
        )
        if sweep_count:
            evaluations = list(evaluations)
            norms = (
                np.sqrt(compute_squared_norms(inputs.astype(rows.dtype, copy=False))) if needs_input_gradient else None
            )
            context.saved_state = (
                layer,
                evaluations,
                norms,
                rows,
                x.shape,
                (x.dtype, x.device),
                (weight.dtype, weight.device),
            )
        values = np.concatenate([evaluation.values for evaluation in evaluations]).reshape(*x.shape[:-1], -1)
        return _as_tensor(values, _get_real_dtype(x), x.device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, output_gradient: torch.Tensor) -> Any:
        layer, evaluations, norms, rows, shape, input_type, weight_type = context.saved_state
        cotangent = np.array(_as_array(output_gradient), float, order="C").reshape(len(rows), -1)
        weighted_evaluations = with_weights(evaluations, cotangent)
        if norms is None:
            weight_derivatives = np.asarray(
                sum(evaluation.gradient(weights) for evaluation, weights in weighted_evaluations)
            )
            return None, _as_tensor(weight_derivatives, *weight_type), None, None
        sample_gradients = np.concatenate(
            [evaluation.sample_gradients(weights) for evaluation, weights in weighted_evaluations]
        )
        weight_derivatives = sample_gradients[:, : layer.ansatz.num_parameters]
        row_derivatives = sample_gradients[:, layer.ansatz.num_parameters :]
        input_derivatives = (
            layer.encoder.pull_back(norms, rows, row_derivatives[:, None]) if layer.encoder else row_derivatives
        )
        input_gradient = _as_tensor(input_derivatives.reshape(shape), *input_type)
        weight_gradient = _as_tensor(weight_derivatives.real.sum(axis=0), *weight_type)
        return input_gradient, weight_gradient, None, None


def _as_tensor(array: np.ndarray, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Convert on the CPU and then move, because Apple's GPUs have no float64."""
    return torch.from_numpy(array).to(dtype).to(device)


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    """Convert `tensor` to an array, with float32 for bfloat16, which NumPy lacks."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _get_real_dtype(tensor: torch.Tensor) -> torch.dtype:
    if tensor.is_floating_point() or tensor.is_complex():
        return tensor.dtype.to_real()
    return torch.get_default_dtype()
