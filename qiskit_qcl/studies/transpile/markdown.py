"""Rendering of a transpile report as Markdown."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from qiskit_qcl.hardware.cost import NO_SIGNAL, REFERENCE_SHOTS

_PARTS = ("loader", "ansatz", "routing", "total")


def render_markdown(report: dict[str, Any]) -> str:
    """Render the dictionary that `transpile_report` returns as a Markdown page."""
    circuits = report["circuits"]
    blocks = [
        f"# {_escape_markdown(report['name'])} on {_escape_markdown(report['device'])}",
        f"**{report['verdict']}**",
        _escape_markdown(report["snapshot"] or "Live calibration data."),
        _render_summary(report),
    ]
    for index, circuit in enumerate(circuits):
        title = "Circuit" if len(circuits) == 1 else f"Circuit for measurement basis {index + 1}"
        blocks += [f"## {title}", *_render_circuit(circuit)]
        if index == report["pictured_circuit"]:
            blocks.append(f"![The qubits and couplers in use]({report['files']['picture']})")
    blocks += ["## QPU time for one sample", *_render_cost(report), "## Checks", _render_checks(report["checks"])]
    if exported := [name for kind, name in report["files"].items() if kind not in ("json", "markdown", "picture")]:
        neutral = "inputs of zero" if report["inputs"] else "the uniform superposition"
        state = "the first sample, which it gives away" if report["holds_a_sample"] else neutral
        blocks += [
            "## Files",
            "\n".join(f"- [`{name}`]({name})" for name in exported),
            f"They hold one copy. QPY leaves the loader's angles free. OpenQASM 3 has them bound for {state}.",
        ]
    return "\n\n".join(blocks) + "\n"


def _render_summary(report: dict[str, Any]) -> str:
    shots = f"{report['shots_needed']:,}"
    if report["estimated_signal"] < NO_SIGNAL:
        shots = f"over {shots}"
    infidelity = f"mean infidelity {report['loader_infidelity']:.2g} over {report['states']:,} states"
    circuit_count_prefix = f"{report['model_circuits']} circuits of " if report["model_circuits"] > 1 else ""
    rows = [
        ("Model", f"{circuit_count_prefix}{report['qubits']} qubits, {report['parameters']:,} parameters"),
        ("Copies side by side", f"{report['copies']}, on {report['qubits_used']} qubits"),
        ("Loader", f"{report['loader']}, {infidelity}"),
        ("Two-qubit gates", f"{report['two_qubit_gates']:,}"),
        ("Duration", f"{report['duration_seconds'] * 1e6:,.1f} µs"),
        ("Estimated success probability", _format_percentage(report["success_probability"])),
        ("Estimated signal retained", _format_percentage(report["estimated_signal"])),
        (f"Shots to match {REFERENCE_SHOTS:,} noiseless ones", shots),
    ]
    return _render_table(["Summary", ""], rows, "---")


def _render_circuit(circuit: dict[str, Any]) -> list[str]:
    counts = [
        [label, *(f"{circuit[key][part]:,}" for part in _PARTS)]
        for label, key in (("Two-qubit gates", "two_qubit_gates"), ("Two-qubit depth", "two_qubit_depth"))
    ]
    start, end = circuit["initial_layout"], circuit["final_layout"]
    readout = dict(zip(circuit["measured_qubits"], circuit["readout_errors"], strict=True))
    layout_rows = [["Physical qubit", *start]] if start == end else [["Starts on", *start], ["Ends on", *end]]
    layout_rows.append(["Readout error", *(f"{readout[qubit]:.1%}" if qubit in readout else "" for qubit in end)])
    instructions = ", ".join(f"{count:,} `{name}`" for name, count in circuit["instructions"].items())
    copies = [
        [number, " ".join(map(str, sorted(replica_layout))), _format_percentage(signal)]
        for number, (replica_layout, signal) in enumerate(zip(circuit["places"], circuit["signals"], strict=True), 1)
    ]
    return [
        _render_table(["", *map(str.capitalize, _PARTS)], counts),
        f"Instructions on {len(circuit['active_qubits'])} active qubits: {instructions}. "
        "The ansatz is counted without the gates outside the readout's light cone.",
        _render_table(["Logical qubit", *range(len(start))], layout_rows),
        "These are the figures of one copy at the best place. Side by side, the copies take these places:",
        _render_table(["Copy", "Qubits", "Estimated signal"], copies),
    ]


def _render_cost(report: dict[str, Any]) -> list[str]:
    costs = report["qpu_seconds"][: 1 if report["estimated_signal"] < NO_SIGNAL else None]
    rows = [
        [f"{row['shots']:,}", *(f"{row[key]:,.1f} s" for key in ("prediction", "spsa_gradient", "shift_gradient"))]
        for row in costs
    ]
    angles = sum(circuit["trained_angles"] for circuit in report["circuits"])
    return [
        _render_table(["Shots", "Prediction", "SPSA gradient", "Parameter-shift gradient"], rows),
        f"With the copies sharing the shots, {report['rep_delay_seconds'] * 1e6:,.0f} µs between shots, "
        f"{angles:,} angles to shift, and a fixed charge per job, which a batch of samples shares.",
    ]


def _render_checks(checks: dict[str, Any]) -> str:
    values = checks["expectations"]
    if values["status"] == "passed":
        outcome = f"passed on {values['states']} states, largest difference {values['largest_difference']:.0e}"
    else:
        outcome = f"**not checked**, since {values['reason']}"
    return (
        f"- In the device's instruction set: {checks['instruction_set']['status']}.\n"
        f"- Same expectation values as the logical circuit: {outcome}."
    )


def _format_percentage(fraction: float) -> str:
    return f"{fraction:.1%}" if fraction >= NO_SIGNAL else f"under {NO_SIGNAL:.1%}"


def _render_table(header: Sequence[object], rows: Iterable[Sequence[object]], alignment: str = "--:") -> str:
    lines = [header, ["---", *[alignment] * (len(header) - 1)], *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def _escape_markdown(text: str) -> str:
    """Escape `text`, except for underscores inside a word (as in fake_fez), which Markdown does not interpret."""
    return re.sub(r"[\\`*\[\]<>|#&~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
