"""Files that are written whole or not at all, and checked when they are read."""

import contextlib
import errno
import io
import os
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import torch

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cache_folder() -> Path:
    """Where what can be computed again is kept. It may not exist yet."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "riconv_ext")
    return Path(os.environ.get("RICONV_EXT_CACHE") or usual)


@contextlib.contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is whole, so a kill leaves the old or the new."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")  # the name itself may be at the limit
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno in _NO_ROOM or error.filename == str(partial):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def serialize(contents: object) -> bytes:
    """In memory, since torch reports a full disk as a corrupt archive."""
    buffer = io.BytesIO()
    torch.save(contents, buffer)
    return buffer.getvalue()


def deserialize(data: bytes) -> Any:
    """Runs no pickled code, and checks the archive's checksums, which torch does not.

    Damage raises a ValueError, whichever layer meets it.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.infolist():
                if member.CRC:  # torch can be told to write none
                    archive.read(member)
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception as error:
        raise ValueError("the archive cannot be read") from error
