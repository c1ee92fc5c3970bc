import copy
import pickle

import pytest
from qiskit.circuit.library import real_amplitudes
from qiskit.primitives import StatevectorEstimator, StatevectorSampler

import qiskit_qcl as qcl

CIRCUIT = real_amplitudes(2, reps=1)


def create_model(kind):
    if kind == "QuantumLayer":
        pytest.importorskip("torch")
    if kind in ("EstimatorQNN", "SamplerQNN"):
        return getattr(qcl, kind)(circuit=CIRCUIT, weight_params=CIRCUIT.parameters)
    return getattr(qcl, kind)(qcl.generic(2, 1))


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        ("SamplerQNN", "sampler", StatevectorSampler()),
        ("SamplerQNN", "gradient", "spsa"),
        ("EstimatorQNN", "estimator", StatevectorEstimator()),
        ("EstimatorQNN", "shots", 100),
        ("AmplitudeQNN", "ansatz", qcl.generic(2, 2)),
        ("AmplitudeQNN", "logit_scale", 2.0),
        ("QuantumLayer", "ansatz", qcl.generic(2, 2)),
        ("QuantumLayer", "noise", "readout=0.1"),
    ],
)
def test_model_setting_assigned_after_construction_is_refused(kind, name, value):
    model = create_model(kind)
    for instance in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        with pytest.raises(qcl.UsageError, match=f"assigning {name} .* create a new {kind}"):
            setattr(instance, name, value)
        assert getattr(instance, name, None) is not value


def test_network_engine_or_custom_attribute_assigned_takes_effect():
    network = create_model("AmplitudeQNN")
    network.label = "noisy"
    network.engine = qcl.make_engine(network.ansatz, noise="readout=0.1")
    assert network.label == "noisy"
    assert network.forward([1, 0, 0, 0], [0] * network.num_weights)[0] == pytest.approx([0.8, 0.8])
