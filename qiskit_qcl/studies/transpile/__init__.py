"""The checks, file formats and run support of `transpile_report`."""
