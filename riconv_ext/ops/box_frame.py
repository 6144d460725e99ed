"""The axes that a cloud's faces and edges line up with."""

import torch
from torch import Tensor

from .. import native, reference
from . import checks
from .knn import knn
from .principal_frame import principal_frame
from .registry import op


def box_frame(points: Tensor, *, k: int = 16, lengths: Tensor | None = None) -> Tensor:
    """The orthonormal axes that each cloud's surface lines up with: `[B, 3, 3]`, an axis a row.

    They maximise the fourth powers of the unit offsets from each point to its `k` neighbours. Their
    order and signs are arbitrary, and they have no gradient. `lengths` is `[B]`, how many points of
    each padded cloud are real.
    """
    points = checks.cloud("points", points)
    lengths = checks.per_cloud("lengths", lengths, points)
    k = checks.count("k", k, 1)
    checks.count("the number of points", points.shape[1], 1)
    if not native.has_kernels(points):
        return reference.box_frame(points, k=k, lengths=lengths)
    points = points.detach()
    count = k + 1 if lengths is not None else torch.sym_min(k + 1, points.shape[1])
    neighbors = knn(points, points, count, lengths=lengths)[1]  # each point is its own first
    return _box_frame(points, lengths, neighbors, principal_frame(points, lengths=lengths))


@op()
def _box_frame(points: Tensor, lengths: Tensor | None, neighbors: Tensor, start: Tensor) -> Tensor:
    frame = points.new_empty(points.shape[0], 3, 3)
    native.launch(
        "box_frame", points,
        points=points, lengths=lengths, neighbors=neighbors, start=start, frame=frame,
    )  # fmt: skip
    return frame
