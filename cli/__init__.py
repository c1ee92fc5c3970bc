"""The qcl command: parse, call the library, print."""
