"""The layouts that ops take, as the one that kernels take.

`[N, C]` with `ptr` is a packed batch, and without it one cloud. Both become `[1, N, C]`, so to
everything after a search they are one cloud whose indices count through the batch.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from . import checks
from .precision import widen

_WIDE = torch.float32, torch.float64


class Clouds(NamedTuple):
    points: Tensor  # [B, N, D] in the working precision, where D is at least 3
    lengths: Tensor | None = None
    ptr: Tensor | None = None
    is_flat: bool = False  # the caller's tensor had no batch axis
    dimensions: int = 3  # the caller's
    trees: Tensor | None = None  # an Index's

    @property
    def batch(self) -> int:
        return self.points.shape[0] if self.ptr is None else self.ptr.shape[0] - 1

    def as_given(self, rows: Tensor) -> Tensor:
        """`[B, N, ...]` in the caller's layout."""
        return rows.squeeze(0) if self.is_flat else rows

    def per_cloud(self, values: Tensor) -> Tensor:
        """`[B, ...]`, without that axis if the caller gave one cloud."""
        return values.squeeze(0) if self.is_flat and self.ptr is None else values

    def spread(self, values: Tensor) -> Tensor:
        """`[B, ...]`, to broadcast over the points."""
        if self.ptr is None:
            return values[:, None]
        return values[owners(self.ptr, self.points.shape[1])][None]

    def read_rows(self, name: str, rows: Tensor, channels: int | str) -> Tensor:
        """Checks a tensor that has a row for each point, and gives it the batch axis."""
        checks.tensor(name, rows, (*self.points.shape[self.is_flat : 2], channels), self.points)
        return rows[None] if self.is_flat else rows

    def read_per_cloud(self, name: str, values: Tensor, *shape: int) -> Tensor:
        """Checks a tensor that has an entry for each cloud. One cloud's needs no batch axis."""
        if self.is_flat and self.ptr is None and getattr(values, "shape", None) == shape:
            values = values[None]
        checks.tensor(name, values, (self.batch, *shape), self.points)
        return values


def owners(ptr: Tensor, size: int) -> Tensor:
    """Which run of `ptr` each of `size` rows is in."""
    return torch.searchsorted(ptr[1:-1], torch.arange(size, device=ptr.device), right=True)


def is_plain(points: Tensor, rank: int = 3) -> bool:
    """Whether these are 3D points that need no conversion. Most calls' checks end here."""
    if type(points) is not Tensor or points.dtype not in _WIDE:
        return False
    shape = points.shape
    return len(shape) == rank and shape[-1] == 3 and shape[-2] <= checks.MAX_POINTS


def is_plain_pair(first: Any, second: Any) -> bool:
    """The same for two batches that are searched together, and are alike."""
    if type(first) is not Tensor or type(second) is not Tensor:
        return False
    one, other, dtype = first.shape, second.shape, first.dtype
    return (
        len(one) == len(other) == 3
        and one[2] == other[2] == 3
        and one[0] == other[0]
        and one[1] <= checks.MAX_POINTS >= other[1]
        and dtype in _WIDE
        and dtype == second.dtype
        and first.device == second.device
    )


def read_layout(
    name: str,
    rows: Tensor,
    channels: int | str,
    lengths: Tensor | None,
    ptr: Tensor | None,
    prefix: str = "",
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """`rows` as `[B, N, C]`, and int64 `lengths` and `ptr`, whose names have that prefix."""
    if lengths is not None and ptr is not None:
        raise ValueError(f"pass {prefix}lengths or {prefix}ptr, not both")
    is_flat = ptr is not None or (lengths is None and getattr(rows, "ndim", 3) == 2)
    checks.tensor(name, rows, ("N", channels) if is_flat else ("B", "N", channels))
    rows = rows[None] if is_flat else rows
    if ptr is not None:
        checks.tensor(f"{prefix}ptr", ptr, ("B + 1",), rows, kind="integer")
        if ptr.shape[0] == 0:
            raise ValueError(f"{prefix}ptr must start at 0, but is empty")
        ptr = ptr.long()
    return rows, checks.per_cloud(f"{prefix}lengths", lengths, rows), ptr


def read(
    name: str,
    points: Tensor,
    lengths: Tensor | None,
    ptr: Tensor | None,
    dimensions: int | str = 3,
    prefix: str = "",
) -> Clouds:
    """Checks a batch of clouds. A letter for `dimensions` allows any number."""
    if lengths is None and ptr is None:
        if is_plain(points):
            return Clouds(points)
        if is_plain(points, 2):
            return Clouds(points[None], None, None, True)
    rows, lengths, ptr = read_layout(name, points, dimensions, lengths, ptr, prefix)
    _, size, given = rows.shape
    if size > checks.MAX_POINTS:
        raise ValueError(f"{name} has {size} points a cloud; the most is {checks.MAX_POINTS}")
    if given == 0:
        raise ValueError(f"{name} has no coordinates: its shape is {list(points.shape)}")
    rows = widen(rows) if given >= 3 else F.pad(widen(rows), (0, 3 - given))
    return Clouds(rows, lengths, ptr, points.dim() == 2, given)


def refuse_transposed(name: str, clouds: Clouds) -> None:
    """Three points of many dimensions are almost always channels-first coordinates."""
    if clouds.dimensions <= 3 or clouds.lengths is not None or clouds.ptr is not None:
        return
    if clouds.points.shape[1] == 3:
        shape, fix = ("[N, 3]", "T") if clouds.is_flat else ("[B, N, 3]", "transpose(1, 2)")
        raise ValueError(
            f"{name} has shape {list(clouds.as_given(clouds.points).shape)}: for {shape}, did you "
            f"mean {name}.{fix}? If each cloud is 3 points of {clouds.dimensions} dimensions, say "
            f"so with {'ptr' if clouds.is_flat else 'lengths'}"
        )


def require_alike(name: str, clouds: Clouds, other_name: str, other: Clouds) -> None:
    """Two batches that are searched together."""
    points, like = clouds.points, other.points
    if clouds.dimensions != other.dimensions or clouds.is_flat != other.is_flat:
        refuse_transposed(other_name, other)
        shape = ("M", other.dimensions) if other.is_flat else ("B", "M", other.dimensions)
        checks.tensor(name, clouds.as_given(points[..., : clouds.dimensions]), shape)
    if (clouds.ptr is None) != (other.ptr is None):
        raise ValueError(f"{name} and {other_name} must each have a ptr, or neither")
    is_one_cloud = clouds.is_flat and clouds.ptr is None
    if not is_one_cloud and clouds.batch != other.batch:
        raise ValueError(
            f"the batch sizes differ: {name} has {clouds.batch}, the other {other.batch}"
        )
    if points.dtype != like.dtype:
        raise TypeError(f"{name} must be {like.dtype}, like the other cloud, not {points.dtype}")
    if points.device != like.device:
        raise ValueError(f"{name} must be on {like.device}, like the others, not {points.device}")


def require_enough(name: str, count: int, clouds: Clouds) -> None:
    """Only a batch whose clouds may differ in size has spare slots."""
    size = clouds.points.shape[1]
    if clouds.lengths is None and clouds.ptr is None and count > size:
        raise ValueError(f"{name} is {count}, but each cloud has only {size} points")
