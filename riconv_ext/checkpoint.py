"""Checkpoints that carry a model's settings, and load without running pickled code."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from . import models
from .storage import atomic_writer, deserialize, serialize

FORMAT_VERSION = 3


def save_checkpoint(path: str | os.PathLike[str], model: nn.Module, **extra: Any) -> None:
    """Saves one of `riconv_ext.models`. `extra` may hold tensors and plain Python values.

    What could not be loaded again is refused, and the file at `path` is then left as it was.
    """
    name = type(model).__name__
    if type(model) is not getattr(models, name, None):
        raise TypeError(f"model must be one of {', '.join(models.__all__)}, not {name}")
    settings: Any = model.settings
    contents = dict(
        format_version=FORMAT_VERSION,
        model=name,
        settings={k: v.item() if isinstance(v, np.generic) else v for k, v in settings.items()},
        state=model.state_dict(),
        extra=extra,
    )
    data = serialize(contents)
    if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data)):
        raise TypeError(f"a checkpoint holds tensors and plain Python values, not {unsafe[0]}")
    try:
        _build(deserialize(data))
    except RuntimeError as error:
        raise ValueError(
            f"this {name}'s layers are not those that its settings describe, so it could not be "
            f"loaded again: build it with the sizes that you want, or save its state_dict. {error}"
        ) from error
    with atomic_writer(Path(path)) as file:
        file.write(data)


def load_checkpoint(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    """The saved model, on the CPU and in evaluation mode, and its extras."""
    data = Path(path).read_bytes()
    try:
        contents = deserialize(data)
    except ValueError as error:
        raise ValueError(f"{path} is damaged, or is not a riconv_ext checkpoint") from error
    if not isinstance(contents, dict) or "format_version" not in contents:
        raise ValueError(f"{path} is not a riconv_ext checkpoint")
    version = contents["format_version"]
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} has format version {version}, and this riconv_ext reads up to version "
            f"{FORMAT_VERSION}: upgrade riconv_ext"
        )
    if contents.get("model") not in models.__all__:
        raise ValueError(f"{path} holds no model that this riconv_ext knows")
    try:
        for migrate in (_migrate_from_1, _migrate_from_2)[version - 1 :]:
            contents = migrate(contents)
        return _build(contents), contents["extra"]
    except (RuntimeError, TypeError, KeyError) as error:
        raise ValueError(f"{path} has weights that do not fit its settings: {error}") from error


def _migrate_from_1(contents: dict[str, Any]) -> dict[str, Any]:
    """Those models took their input as it came, and a rotation set pooled one copy more."""
    settings: dict[str, Any] = dict(contents["settings"], points=None)
    if settings.get("encoder") == "rotation_set":
        settings["copies"] += 1
    return dict(contents, settings=settings)


def _migrate_from_2(contents: dict[str, Any]) -> dict[str, Any]:
    """A SixWaysUp saw no normals, and its embeddings were not whitened."""
    if contents["model"] != "SixWaysUp":
        return contents
    unwhitened = dict(embedding_mean=torch.zeros(1408), damping=torch.zeros(64, 1408))
    settings = dict(contents["settings"], normals=False)
    return dict(contents, settings=settings, state=contents["state"] | unwhitened)


def _build(contents: dict[str, Any]) -> nn.Module:
    state = contents["state"]
    with torch.random.fork_rng(devices=[]):  # saving must not change a seeded run
        model = getattr(models, contents["model"])(**contents["settings"])
    model.to(next(value.dtype for value in state.values() if value.is_floating_point()))
    model.load_state_dict(state)
    return model.eval()
