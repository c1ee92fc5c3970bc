"""Every setting, declared once for Python, the command line, config files and the run record."""
