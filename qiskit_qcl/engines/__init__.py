"""The engine, which puts a back end, a gradient rule and error mitigation together."""
