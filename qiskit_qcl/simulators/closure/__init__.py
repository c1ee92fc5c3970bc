"""Noiseless simulation of circuits whose observables stay among few Pauli strings."""
