"""The papers' experiments, transpile reports, noise studies and sweeps."""
