"""The custom strategy of the format-2 runs. Do not edit the class: its code is part of each stored run's identity."""

import qiskit_qcl as qcl


class Anchor(qcl.Strategy):
    def __init__(self, strength):
        self.strength = strength

    def remember(self, lesson, parameters, memory):
        memory["anchor"] = parameters

    def protect(self, lesson, parameters, memory):
        def transform_gradient(current_parameters, gradient, step):
            return gradient + self.strength * (current_parameters - memory["anchor"])

        return transform_gradient
