"""The `qcl` entry point. Commands import the library only when they run, so that help is instant."""

import atexit
import gc
import os
from typing import Any

import click

from qiskit_qcl.errors import QclError, UsageError

from .devices import devices
from .jobs import jobs
from .studies import noise, reproduce, sweep
from .training import continual, train
from .using import evaluate, predict, transpile


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """A user's mistake gets one line, and exit status 2 for bad usage or 1 for anything else."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (QclError, OSError, MemoryError) as error:
            click.echo(f"Error: {str(error) or 'out of memory'}", err=True)
            ctx.exit(2 if isinstance(error, UsageError) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="qiskit-qcl", prog_name="qcl")
def qcl() -> None:
    """Train quantum image classifiers, keep them from forgetting, and run them on IBM hardware.

    \b
    Example:
      qcl continual --strategy ewc --strategy none
    \b
    Shell completion (also zsh_source, fish_source):
      eval "$(_QCL_COMPLETE=bash_source qcl)"
    """


for command in (train, continual, evaluate, predict, transpile, noise, reproduce, sweep, jobs, devices):
    qcl.add_command(command)


def main() -> None:
    """The installed command."""
    # The kernels bring their own threads, and idle BLAS threads would spin on the same cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many lasting objects. Searching them for cycles, also on exit, is a third of a short command.
    gc.set_threshold(5000, 100)
    atexit.register(gc.freeze)
    # Click expands wildcards, which Windows shells do not, only if it reads sys.argv itself.
    qcl(prog_name="qcl")
