"""A spatial index that outlives one search."""

from typing import Any

import torch
from torch import Tensor

from .. import native, torch_internals
from . import clouds
from .clouds import Clouds

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_WATCHED_POINTS = 64


class Index:
    """Points whose tree is built once. Pass it wherever `points` are searched.

    `points`, `lengths` and `ptr` are as for `knn`. Gradients reach the points, which must not be
    changed in place afterwards: searching is then an error.
    """

    def __init__(
        self, points: Tensor, *, lengths: Tensor | None = None, ptr: Tensor | None = None
    ) -> None:
        read = clouds.read("points", points, lengths, ptr, "D")
        clouds.refuse_transposed("points", read)
        self.points = points
        self.lengths, self.ptr = (x if x is None else x.clone() for x in (read.lengths, read.ptr))
        self._built: Clouds | None = None
        if not can_build(read):
            return
        dense = read.points.detach().contiguous()
        self._built = with_trees(read._replace(points=dense, lengths=self.lengths, ptr=self.ptr))
        # torch counts no write to an inference tensor, and none through NumPy or `.data`.
        self._stamp = self._stamp_now()
        step = 1 if points.is_inference() else 1 + points.shape[-2] // _WATCHED_POINTS
        self._watched = points.detach()[..., ::step, :].view(_BITS[points.itemsize])
        self._seen = self._watched.clone()

    def clouds(self) -> Clouds:
        """The points, ready for a kernel. A traced program keeps no tree, and builds its own."""
        if _is_traced() or self._built is None:
            return clouds.read("points", self.points, self.lengths, self.ptr, "D")
        self._require_unchanged()
        if not self.points.requires_grad:
            return self._built
        tracked = clouds.read("points", self.points, self.lengths, self.ptr, "D")
        return tracked._replace(trees=self._built.trees)

    def _stamp_now(self) -> tuple[int, int]:
        return self.points.data_ptr(), torch_internals.version_of(self.points)

    def _require_unchanged(self) -> None:
        message = "this Index's points were changed in place since it was built: build a new one"
        on_cpu = self.points.is_cpu
        if self._stamp != self._stamp_now() or (on_cpu and not self._watched.equal(self._seen)):
            raise RuntimeError(message)
        if not on_cpu and self.points.is_inference():
            torch_internals.assert_on_device((self._watched == self._seen).all(), message)

    def __reduce__(self) -> tuple[Any, ...]:
        """A tree suits only the processor that built it, so a copy builds its own."""
        return _rebuild, (self.points, self.lengths, self.ptr)


def _rebuild(points: Tensor, lengths: Tensor | None, ptr: Tensor | None) -> Index:
    return Index(points, lengths=lengths, ptr=ptr)


def _is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def can_build(searched: Clouds) -> bool:
    points = searched.points
    if _is_traced() or points.shape[2] > 3 or not native.has_kernels(points):
        return False
    return torch_internals.has_own_memory(points)


def with_trees(searched: Clouds) -> Clouds:
    points = searched.points.detach().contiguous()
    given = dict(points=points, lengths=searched.lengths, ptr=searched.ptr)
    kernels = native.cpu_kernels if points.is_cpu else native.back_end("cuda")
    trees = native.empty(points, (kernels.index_bytes(points, given),), torch.uint8)
    native.launch("build_index", points, **given, trees=trees)
    return searched._replace(trees=trees)
