"""The model families. On a line topology, each couples neighbouring qubits and reads out from the middle qubits."""
