"""Checkpoints that carry a model's settings, and load without running pickled code."""

import contextlib
import os
import pickle
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import nn

from . import models

FORMAT_VERSION = 1


@contextlib.contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is whole, so a kill leaves the old or the new."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_checkpoint(path: str | os.PathLike[str], model: nn.Module, **extra: Any) -> None:
    """Saves one of `riconv_ext.models`. `extra` may hold tensors and plain Python values."""
    name = type(model).__name__
    if type(model) is not getattr(models, name, None):
        raise TypeError(f"model must be one of {', '.join(models.__all__)}, not {name}")
    contents = dict(
        format_version=FORMAT_VERSION,
        model=name,
        settings=model.settings,
        state=model.state_dict(),
        extra=extra,
    )
    with atomic_writer(Path(path)) as file:
        torch.save(contents, file)
        file.flush()
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(file.name):
            raise TypeError(f"a checkpoint holds tensors and plain Python values, not {unsafe[0]}")


def load_checkpoint(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    """The saved model, on the CPU and in evaluation mode, and its extras."""
    with open(path, "rb") as file:
        try:
            contents = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
            raise ValueError(f"{path} is damaged, or is not a riconv_ext checkpoint") from error
    if not isinstance(contents, dict) or contents.get("model") not in models.__all__:
        raise ValueError(f"{path} is not a riconv_ext checkpoint")
    if contents.get("format_version") != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {contents.get('format_version')}, and this riconv_ext "
            f"reads version {FORMAT_VERSION}: upgrade riconv_ext"
        )
    state = contents["state"]
    model = getattr(models, contents["model"])(**contents["settings"])
    model.to(next(value.dtype for value in state.values() if value.is_floating_point()))
    model.load_state_dict(state)
    return model.eval(), contents["extra"]
