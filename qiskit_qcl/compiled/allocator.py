"""Tuning of the C allocator. It affects the whole process, so it waits for the first large simulation."""

from functools import cache

import numpy as np

# Just below 32 MiB, the largest block whose release raises glibc's dynamic mmap threshold.
_BLOCK_BYTES = 2**25 - 2**16
MMAP_THRESHOLD_BYTES = 2**17
"""Initially, glibc maps fresh pages for every block of at least this size."""


@cache
def configure_allocator() -> None:
    """Make glibc retain up to 64 MiB of freed memory, so that a training step reuses the previous step's pages.

    glibc returns to the system the free memory that exceeds twice the largest block freed so far, and the page fault
    on a fresh page costs more than several gates. Allocating and freeing one untouched block raises that threshold
    for the rest of the process. Other allocators are unaffected.
    """
    np.empty(_BLOCK_BYTES, np.uint8)
