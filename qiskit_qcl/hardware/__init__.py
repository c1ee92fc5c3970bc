"""Devices, noise models, transpilation, qubit layouts and cost estimates."""
