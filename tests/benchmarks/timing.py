"""Timing and table helpers shared by the benchmarks."""

import time


def measure_best_time(function, seconds=2.0, runs=3):
    """Return the result of `function` and its shortest time over at least `runs` calls and `seconds` in total.

    If the first call, which may compile, takes over five times `seconds`, one further call suffices.
    """
    start = time.perf_counter()
    result = function()
    first_seconds = time.perf_counter() - start
    times = []
    while len(times) < (1 if first_seconds > 5 * seconds else runs) or sum(times) < seconds:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return result, min(first_seconds, *times)


def print_table(header, rows):
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
