import copy
import io
import pickle

import numpy as np
import pytest

import qiskit_qcl as qcl
from tests.oracles import compute_qiskit_row_values, compute_qiskit_values, sample_ansatz, sample_ansatz_with_inputs

torch = pytest.importorskip("torch")


def build_angle_ansatz(reuploading=True):
    return sample_ansatz_with_inputs(np.random.default_rng(0), 2, reuploading, 12)


def build_amplitude_ansatz():
    return sample_ansatz(np.random.default_rng(0), 3, 12)


def sample_inputs(layer, *leading, dtype=torch.float64):
    return torch.randn(*leading, layer.in_features, dtype=dtype, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("ansatz", "options", "dtype"),
    [
        (build_amplitude_ansatz(), {}, torch.float64),
        (build_amplitude_ansatz(), {}, torch.complex128),
        (build_amplitude_ansatz(), {"encoder": qcl.Encoder((2, 3), "left-right")}, torch.float64),
        (build_angle_ansatz(False), {}, torch.float64),
        (build_angle_ansatz(), {}, torch.float64),
        (build_angle_ansatz(False), {"noise": "depolarizing=0.05"}, torch.float64),
        (build_angle_ansatz(), {"device": "fake_manila"}, torch.float64),
    ],
)
def test_layer_gradients_each_engine_pass_gradcheck(ansatz, options, dtype):
    layer = qcl.QuantumLayer(ansatz, np.linspace(0, 1, ansatz.num_parameters), **options)

    def call_layer(x, weight):
        return torch.func.functional_call(layer, {"weight": weight}, x)

    x = sample_inputs(layer, 2, dtype=dtype)
    assert torch.autograd.gradcheck(call_layer, (x, layer.weight))
    assert torch.autograd.gradcheck(call_layer, (x.requires_grad_(), layer.weight))


def test_layer_values_match_qiskit():
    for ansatz, oracle in (
        (build_amplitude_ansatz(), compute_qiskit_values),
        (build_angle_ansatz(), compute_qiskit_row_values),
    ):
        layer = qcl.QuantumLayer(ansatz).double()
        x = torch.nn.functional.normalize(sample_inputs(layer, 3))
        np.testing.assert_allclose(layer(x).detach(), oracle(ansatz, x.numpy(), layer.weight.tolist()), atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("leading", [(), (0,), (2, 3), (1100,)])
def test_layer_any_batch_shape_keeps_dtype_and_leading_dimensions(dtype, leading):
    layer = qcl.QuantumLayer(build_angle_ansatz())
    x = sample_inputs(layer, *leading, dtype=dtype).requires_grad_()
    values = layer(x)
    assert (values.dtype, values.shape) == (dtype, (*leading, 2))
    if x.numel():
        values.sum().backward()
        assert (x.grad.dtype, x.grad.shape, layer.weight.grad.dtype) == (dtype, x.shape, torch.float32)


def test_layer_state_dict_pickle_and_copy_give_same_values():
    layer, fresh = (qcl.QuantumLayer(build_angle_ansatz(), noise="depolarizing=0.05") for _ in range(2))
    x, file = sample_inputs(layer, 2), io.BytesIO()
    expected = layer(x)
    assert not torch.equal(fresh(x), expected)
    torch.save(layer.state_dict(), file)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    for restored in (fresh, pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
        assert torch.equal(restored(x), expected)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_layer_in_data_loader_worker_gives_same_values(method):
    layer = qcl.QuantumLayer(build_angle_ansatz()).requires_grad_(False)
    x = sample_inputs(layer, 4)
    expected = layer(x)
    loader = torch.utils.data.DataLoader(x, None, collate_fn=layer, num_workers=1, multiprocessing_context=method)
    torch.testing.assert_close(torch.stack(list(loader)), expected)


def test_layer_noisy_amplitudes_give_weight_gradients_only():
    layer = qcl.QuantumLayer(build_amplitude_ansatz(), noise="depolarizing=0.05")
    layer(sample_inputs(layer, 2)).sum().backward()
    assert layer.weight.grad.abs().max() > 0.01
    with pytest.raises(qcl.UsageError, match="cannot go with noise"):
        layer(sample_inputs(layer, 2).requires_grad_())


def test_layer_invalid_input_is_rejected():
    layer = qcl.QuantumLayer(build_amplitude_ansatz())
    with pytest.raises(qcl.DataError, match="rows of 8 values"):
        layer(torch.ones(2, 4))
    with pytest.raises(qcl.DataError, match="sample 0"):
        layer(torch.zeros(2, 8))
    with pytest.raises(qcl.UsageError, match="initial weights"):
        qcl.QuantumLayer(build_amplitude_ansatz(), [1.0])


@pytest.mark.parametrize(
    ("input_dtype", "weight_dtype", "input_gradients"),
    [
        (torch.float32, torch.float32, False),
        (torch.float32, torch.float32, True),
        (torch.complex64, torch.float32, True),
        (torch.float16, torch.bfloat16, True),
    ],
)
def test_layer_backward_before_autograd_casts_has_each_tensors_dtype(input_dtype, weight_dtype, input_gradients):
    """Autograd casts only after `backward` has moved a gradient to its device, and Apple's GPUs have no float64."""
    layer = qcl.QuantumLayer(build_amplitude_ansatz()).to(weight_dtype)
    output = layer(sample_inputs(layer, 3, dtype=input_dtype).requires_grad_(input_gradients))
    input_gradient, weight_gradient, *_ = output.grad_fn.apply(torch.ones_like(output))
    assert weight_gradient.dtype == weight_dtype
    assert input_gradient.dtype == input_dtype if input_gradients else input_gradient is None
