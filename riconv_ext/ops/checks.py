"""Argument checks. Kernels check theirs too, but these explain a mistake in the caller's terms."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Literal

import torch
from torch import Tensor

from .. import native
from .precision import widen

MAX_POINTS = native.cpu_kernels.max_size
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def tensor(
    name: str,
    value: Tensor,
    shape: tuple[int | str, ...],
    like: Tensor | None = None,
    *,
    kind: Literal["floating-point", "integer", "int64", "real"] = "floating-point",
) -> None:
    """In `shape`, a number must match and a letter stands for any size."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(value).__name__}")
    if not _fits(value.shape, shape):
        swapped = value.dim() == 3 and _fits(value.transpose(1, 2).shape, shape)
        unbatched = value.dim() > 0 and _fits((1, *value.shape), shape)
        hint = f"; did you mean {name}.transpose(1, 2)?" if swapped else ""
        hint = f"; for one cloud, pass {name}[None]" if unbatched else hint
        hint += f", or for one channel, {name}[..., None]" * (unbatched and shape[-1] == "C")
        is_batch = value.dim() == 3 and len(shape) == 2 and shape[1] == "D"
        hint += f"; pack a batch as {name}.flatten(0, 1), with a ptr" * is_batch
        expected = ", ".join(map(str, shape))
        raise ValueError(f"{name} must have shape [{expected}], not {list(value.shape)}{hint}")
    if kind == "floating-point":
        suits = value.is_floating_point()
    elif kind == "real":
        suits = not value.is_complex()
    else:
        suits = value.dtype == torch.int64 or (kind == "integer" and value.dtype in _INTEGERS)
    if not suits:
        article = "an" if kind.startswith("int") else "a"
        raise TypeError(f"{name} must have {article} {kind} dtype, not {value.dtype}")
    if like is not None and value.device != like.device:
        raise ValueError(f"{name} must be on {like.device}, like the others, not {value.device}")


def _fits(actual: tuple[int, ...], shape: tuple[int | str, ...]) -> bool:
    if len(actual) != len(shape):
        return False
    for axis, wanted in enumerate(shape):
        if type(wanted) is not str and actual[axis] != wanted:
            return False
    return True


def alike(like: Tensor, **expected: tuple[Tensor, tuple[int, ...]]) -> None:
    """For an op whose tensors go to torch, which might broadcast or convert a wrong one."""
    for name, (value, shape) in expected.items():
        tensor(name, value, shape, like)
        if value.dtype != like.dtype:
            raise TypeError(f"{name} must be {like.dtype}, like the others, not {value.dtype}")


def same_batch(name: str, batch: int, like: Tensor) -> None:
    if batch != like.shape[0]:
        raise ValueError(f"the batch sizes differ: {name} has {batch}, the other {len(like)}")


def cloud(name: str, points: Tensor, like: Tensor | None = None) -> Tensor:
    """Returns the points in their working precision."""
    tensor(name, points, ("B", "N", 3), like)
    batch, size, _ = points.shape
    if like is not None:
        same_batch(name, batch, like)
    if size > MAX_POINTS:
        raise ValueError(f"{name} has {size} points a cloud; the most is {MAX_POINTS}")
    wide = widen(points)
    if like is not None and wide.dtype != like.dtype:
        raise TypeError(f"{name} must be {like.dtype}, like the other cloud, not {points.dtype}")
    return wide


def per_cloud(name: str, values: Tensor | None, like: Tensor) -> Tensor | None:
    """Lengths or starts, as int64."""
    if values is None:
        return None
    tensor(name, values, (like.shape[0],), like, kind="integer")
    return values.long()


def count(name: str, value: int, least: int, most: int = MAX_POINTS) -> int:
    """Returns NumPy's integers as Python's."""
    if not isinstance(value, (int, torch.SymInt)):
        if isinstance(value, Tensor) and torch.jit.is_tracing():  # a size, which must stay one
            return value
        if not isinstance(value, Integral):
            raise TypeError(f"{name} must be an int, not {type(value).__name__}")
        value = int(value)
    if value < least or value > most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
    return value


def length(name: str, value: float) -> float:
    """A radius or a size, as a float."""
    if not isinstance(value, (float, int, Real)):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not value >= 0:
        raise ValueError(f"{name} must be at least 0, not {value}")
    return float(value)


def choice(name: str, value: object, options: Collection[object]) -> None:
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
