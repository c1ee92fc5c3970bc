"""Noiseless simulation of state vectors, on the CPU or a GPU, with gradients by the adjoint method.

For a loss sum_o w_o <O_o>, the *adjoint state* is sum_o w_o O_o |final state>. Both states are propagated backward
through the circuit. Just after a rotation exp(-i a P / 2), the loss's derivative with respect to a is the *overlap*
Im <adjoint| P |state>. So one backward pass gives all derivatives.

`su2` fuses gates, `stages` partitions them into cache-sized stages, and `cpu` and `cuda` run those. `layers` is a
second representation of a circuit, which the CPU uses when it needs fewer operations.
"""
