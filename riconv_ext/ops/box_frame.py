"""The axes that a cloud's faces and edges line up with."""

from torch import Tensor

from .. import native, reference
from . import checks, clouds
from .knn import find_neighbors
from .principal_frame import frames_of
from .registry import op


def box_frame(
    points: Tensor, *, k: int = 16, lengths: Tensor | None = None, ptr: Tensor | None = None
) -> Tensor:
    """The orthonormal axes that each cloud's surface lines up with: `[B, 3, 3]`, an axis a row.

    They maximise the fourth powers of the unit offsets from each point to its `k` neighbours. Their
    order and signs are arbitrary, and they have no gradient. `lengths` and `ptr` are as for `knn`.
    """
    read = clouds.read("points", points, lengths, ptr)
    k = checks.count("k", k, 1)
    checks.count("the number of points", read.points.shape[1], 1)
    if not native.has_kernels(points):
        return reference.box_frame(read.as_given(read.points), k=k, lengths=lengths, ptr=ptr)
    read = read._replace(points=read.points.detach())
    neighbors = find_neighbors(read, read, k + 1, None)[1]  # each point is its own first
    return read.per_cloud(
        _box_frame(read.points, read.lengths, read.ptr, neighbors, frames_of(read))
    )


@op()
def _box_frame(
    points: Tensor, lengths: Tensor | None, ptr: Tensor | None, neighbors: Tensor, start: Tensor
) -> Tensor:
    frame = points.new_empty(start.shape[0], 3, 3)
    native.launch(
        "box_frame", points,
        ptr=ptr, points=points, lengths=lengths, neighbors=neighbors, start=start, frame=frame,
    )  # fmt: skip
    return frame
