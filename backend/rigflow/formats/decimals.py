"""Vectorised formatting of numbers. Formatting one at a time, as NumPy does, takes a tenth as long as cleaning."""

import numpy as np

from rigflow.formats.bvh_hierarchy import MAX_MAGNITUDE

_DECIMALS = 6


def format_rows(table: np.ndarray) -> str:
    """Return lines of space-separated "%.6f". A value that could not be read back as a number is written as nan."""
    valid_mask = np.abs(table) < MAX_MAGNITUDE
    remaining = np.rint(np.abs(np.where(valid_mask, table, 0)) * 10**_DECIMALS).astype(np.int64)
    # One array per character position, from last to first, with 0 where a number has no character.
    characters = [np.full(table.shape, ord(" "), np.uint8)]
    characters[0][:, -1] = ord("\n")
    while len(characters) <= _DECIMALS + 2 or remaining.any():
        if len(characters) == _DECIMALS + 1:
            characters.append(np.full(table.shape, ord("."), np.uint8))
        needed, quotient = (remaining > 0) | (len(characters) <= _DECIMALS + 2), remaining // 10
        characters.append((remaining - 10 * quotient + ord("0")).astype(np.uint8) * needed)
        remaining = quotient
    text = np.stack([np.signbit(table) * np.uint8(ord("-")), *characters[::-1]], -1)
    text[~valid_mask, :-1] = np.frombuffer(b"nan".rjust(len(characters), b"\0"), np.uint8)
    return text.tobytes().translate(None, b"\0").decode()
