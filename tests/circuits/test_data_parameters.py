import pytest
from qiskit import qasm3, qpy
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes, zz_feature_map

import qiskit_qcl as qcl
from qiskit_qcl.circuits.feature_maps import require_no_data_parameters
from qiskit_qcl.circuits.files import read_ansatz


@pytest.mark.parametrize("prefix", ["x", "input", "data", "features"])
def test_read_ansatz_feature_map_loads_but_is_rejected_as_weights(prefix, tmp_path):
    circuit = zz_feature_map(2, parameter_prefix=prefix).compose(real_amplitudes(2))
    (tmp_path / "own.qasm").write_text(qasm3.dumps(circuit))
    with (tmp_path / "own.qpy").open("wb") as file:
        qpy.dump(circuit, file)
    for path in tmp_path.iterdir():
        ansatz = read_ansatz(path)
        with pytest.raises(qcl.UsageError, match=rf"{prefix}.0.*cannot be trained as weights.*--inputs.*rename"):
            require_no_data_parameters(ansatz.weights)


@pytest.mark.parametrize("name", ["x", "x0", "x_12", "X[3]", "input1", "input_params[0]", "feature_a", "pixel[7]"])
def test_require_no_data_parameters_data_name_raises_usage_error(name):
    with pytest.raises(qcl.UsageError, match="data parameters"):
        require_no_data_parameters([Parameter(name)])


@pytest.mark.parametrize("name", ["θ[0]", "_θ_0_", "w1", "rx0", "xx[0]", "xi", "x_angle"])
def test_require_no_data_parameters_weight_name_is_accepted(name):
    assert require_no_data_parameters([Parameter(name)]) is None
