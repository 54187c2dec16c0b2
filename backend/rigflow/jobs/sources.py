"""The input of Lift and Fit: a path or an array."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from numpy.typing import ArrayLike

from rigflow.errors import prefix_errors

Source: TypeAlias = str | Path | ArrayLike


@contextmanager
def name_source(source: Source) -> Iterator[Path | ArrayLike]:
    """Yield `source` as a Path or an array. A path is prefixed to the errors that the block raises."""
    if isinstance(source, str | Path):
        with prefix_errors(path := Path(source)):
            yield path
    else:
        yield source
