"""Decoding of text files."""

import io
import json

from rigflow.errors import RigFlowError


def decode_text(data: bytes) -> str:
    """Return UTF-8, UTF-16 or UTF-32 `data` as text, with no byte order mark and with LF line endings.

    The bytes of a legacy encoding become surrogates, which `errors="surrogateescape"` writes back unchanged.
    """
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "surrogateescape").read()
    except UnicodeError as error:
        raise RigFlowError(f"it is truncated or is not text ({error}); export it again") from error
