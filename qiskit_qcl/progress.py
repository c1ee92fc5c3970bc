"""How long work tells its caller where it stands, since the library never prints."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with what is being done, how much of it is done, and how much there is."""


def ignore_progress(stage: str, done: int, total: int) -> None:
    """The default `Progress`."""
