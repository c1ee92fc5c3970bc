"""Notebook representations of results, and their plots."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import Statevector

import qiskit_qcl as qcl
from qiskit_qcl.runs.inspection import map_to_circuit_layout
from tests.small import QUICK, make_blob_dataset, make_blobs


def test_result_reprs_are_short_tables():
    x, y = make_blobs()
    run = qcl.train((x, np.array(["<b>", "$a$"])[y]), **QUICK)
    comparison = qcl.compare([make_blob_dataset(seed) for seed in range(10)], **QUICK | {"steps": 1})
    study = qcl.noise_study(run, vary={"readout": np.linspace(0, 0.4, 30)}, test_size=2, workers=1)
    plan = qcl.Plan("ibm_fez", "live", jobs=1, executions=1000, qpu_seconds=2.3)
    predictions = qcl.predict(run, x)
    results_by_text = {
        "commonest class": run,
        "blobs 9": comparison.runs["ewc"][0],
        "ewc": comparison,
        "readout": study,
    }
    for expected_text, result in (results_by_text | {"2.3": plan, "p($a$)": predictions}).items():
        assert expected_text in repr(result) and len(repr(result)) < 3000
        assert expected_text in result._repr_html_() and "<table" in result._repr_html_()
    assert "p(&lt;b&gt;)" in predictions._repr_html_()


@pytest.mark.parametrize("settings", [{}, {"readout": "linear"}, {"circuits": 3}])
def test_bound_circuit_reproduces_predicted_expectations(settings):
    run = qcl.train(make_blob_dataset(), **QUICK | {"steps": 2}, **settings)
    x, last_circuit_index = run.tasks[0].test.x[:1], run.settings.circuits - 1
    final = Statevector(run.tasks[0].encoder(x)[0]).evolve(run.bound_circuit(last_circuit_index))
    expected = qcl.predict(run, x).outputs.expectations[0, -1]
    assert final.expectation_value(run.ansatz.observables[-1]).real == pytest.approx(expected)


@pytest.mark.parametrize("strategy", ["none", "ewc-full", "ewc-online"])
def test_fisher_information_recomputed_equals_stored(strategy):
    tasks, settings = [make_blob_dataset(), make_blob_dataset(1)], QUICK | {"readout": "linear"}
    stored, other = (qcl.train_continual(tasks, strategy=name, **settings) for name in ("ewc", strategy))
    table = other.fisher_information()
    assert table.shape == (2, other.ansatz.num_parameters) and table.columns[0] == "theta[0]"
    np.testing.assert_allclose(table.iloc[0], stored.state.memory["fisher/0"][: table.shape[1]], atol=1e-12)


def test_parameter_values_map_to_their_rotations_qubits():
    circuit, theta = QuantumCircuit(3), ParameterVector("theta", 3)
    circuit.rx(theta[0], 0)
    circuit.cx(0, 1)
    circuit.rzz(theta[1], 1, 2)
    circuit.ry(theta[2] + theta[0], 0)
    value_grid = map_to_circuit_layout(qcl.Ansatz(circuit, "ZZZ"), np.array([1.0, 2, 4]))
    np.testing.assert_array_equal(value_grid, [[1, 5], [np.nan, 2], [np.nan, 2]])


def test_plot_encoding_shows_the_loader_error():
    x, y = make_blobs(shape=(8, 8))
    run = qcl.train((np.abs(x), y), model="reqnn", image_size=8, layers=1, steps=0)

    def get_panel_images(**loader):
        return [panel.images[0].get_array() for panel in run.plot_encoding(1, **loader).axes]

    sample, encoded, exact = get_panel_images()
    np.testing.assert_allclose([encoded, exact], [sample, sample], atol=1e-9)
    assert np.abs(get_panel_images(loader_cnots=2)[2] - sample).max() > 0.2
    assert run.plot_fisher()._repr_png_().startswith(b"\x89PNG")


def test_plot_of_ten_tasks_has_clear_legend_and_unit_axis():
    tasks = [make_blob_dataset(seed) for seed in range(10)]
    comparison = qcl.compare(tasks, seeds=2, early_stopping=True, **QUICK | {"steps": 6})
    for figure in (comparison.plot(), comparison.runs["ewc"][0].plot()):
        figure.draw_without_rendering()
        (legend,) = figure.legends
        assert not any(legend.get_window_extent().overlaps(panel.get_tightbbox()) for panel in figure.axes)
        assert (figure.axes[-1].get_ylim(), figure.axes[-1].get_ylabel()) == ((0, 1), "validation accuracy")
    assert [panel.get_title() for panel in comparison.plot().axes] == ["ewc", "none"]


def test_noise_plot_overlays_channels_and_shot_noise_floor():
    run = qcl.train(make_blob_dataset(), **QUICK | {"model": "reqnn"})
    vary, names = {"readout": [0, 0.1], "damping": [0, 0.3]}, {"damping": "T1 decay"}
    study = qcl.noise_study(run, vary=vary, shots=50, overlay=True, names=names, workers=1)
    figure = study.plot()
    assert [text.get_text() for text in figure.legends[0].texts] == ["readout", "T1 decay", "shot-noise floor"]
    assert len(figure.axes) == 3 and all(0 <= end <= 1 for end in figure.axes[0].get_ylim())
    noiseless = study.rows[0]
    assert noiseless["asymmetry_floor"] == pytest.approx(noiseless["asymmetry"], rel=0.7) and noiseless["asymmetry"] > 0
    with pytest.raises(qcl.UsageError, match="the legend has no 'thermal'"):
        qcl.noise_study(run, vary=vary, overlay=True, names={"thermal": "T"})
