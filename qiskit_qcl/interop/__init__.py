"""Adapters for scikit-learn and qiskit-machine-learning."""
