"""Encoding of samples as amplitudes or angles, and the loader circuits that prepare amplitudes."""
