"""Exact noisy simulation of density matrices, held as real *Pauli vectors*: Tr(rho P) for every Pauli string P.

Each qubit is a digit of the vector's index, in the order I, Z, X, Y. Tracing a qubit out keeps the first value of its
digit, and measuring it keeps the first two. A channel is its Pauli transfer matrix R, and an observable is the vector
o of its Pauli coefficients, so an expectation value is o . R_m ... R_1 rho.
"""
