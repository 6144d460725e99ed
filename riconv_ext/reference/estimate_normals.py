"""Surface normals."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .gather import gather
from .knn import knn
from .packing import Packing
from .padding import is_real
from .principal_frame import principal_frame


def estimate_normals(
    points: Tensor,
    k: int,
    *,
    radius: float | None = None,
    toward: Tensor | Sequence[float] | None = None,
    lengths: Tensor | None = None,
    ptr: Tensor | None = None,
) -> Tensor:
    packing = Packing(points, lengths, ptr)
    padded = packing.pad(points)
    indices = knn(padded, padded, k, radius=radius, lengths=packing.lengths)[1]
    neighbors, real = gather(padded, indices), is_real(padded, packing.lengths)
    sound = real & neighbors.isfinite().flatten(2).all(2) & padded.isfinite().all(2)
    frames = principal_frame(neighbors[sound], lengths=(indices[sound] >= 0).sum(1))
    normals = torch.zeros_like(padded).masked_fill(real[..., None], math.nan)
    normals = normals.index_put((sound,), frames[:, 2])
    if toward is not None:
        places = torch.as_tensor(toward, dtype=points.dtype, device=points.device)
        places = packing.pad(places) if places.shape == points.shape else places.view(-1, 1, 3)
        away = (normals * (places - padded)).sum(2, keepdim=True) < 0
        normals = torch.where(away, -normals, normals)
    return packing.unpad(normals)
