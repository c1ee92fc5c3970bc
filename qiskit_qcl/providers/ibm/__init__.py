"""All that is particular to IBM Quantum."""
