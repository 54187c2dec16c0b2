"""The one exception type whose message every interface shows to the user unchanged."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class RigFlowError(ValueError):
    """Input that RigFlow cannot use. The message is one sentence with the cause and the remedy."""


@contextmanager
def prefix_errors(path: Path) -> Iterator[None]:
    """Prefix `path` to the message of any RigFlowError that the block raises."""
    try:
        yield
    except RigFlowError as error:
        raise RigFlowError(f"{path}: {error}") from None
