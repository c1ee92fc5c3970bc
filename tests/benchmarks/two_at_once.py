"""Two commands at once, against one after the other."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.timing import measure_best_time, print_table

QCL = str(Path(sys.executable).with_name("qcl"))
COMMANDS = ["continual --strategy ewc --strategy none", "train --steps 5000", "train --model generic --steps 300"]


def build_row(command, directory):
    def start_command(name):
        arguments = [QCL, *command.split(), "--overwrite", "--out", f"{directory}/{name}"]
        return subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    sequential_exit_codes, sequential_seconds = measure_best_time(
        lambda: [start_command(name).wait() for name in "ab"], 5, 2
    )
    concurrent_exit_codes, concurrent_seconds = measure_best_time(
        lambda: [process.wait() for process in [start_command("a"), start_command("b")]], 5, 2
    )
    assert not any(sequential_exit_codes + concurrent_exit_codes)
    return f"`qcl {command}`", f"{sequential_seconds:.1f}", f"{concurrent_seconds:.1f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        rows = (build_row(command, f"{temporary_directory}/{number}") for number, command in enumerate(COMMANDS))
        print_table(["Twice", "One after the other, s", "At once, s"], rows)
