"""Data sets and users' files, as labelled arrays."""
