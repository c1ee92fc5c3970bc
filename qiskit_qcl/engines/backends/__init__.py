"""The interface of back ends, and the simulated ones."""
