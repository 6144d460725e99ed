"""Neighbours to features and bins."""

import math

import torch
from torch import Tensor

from ..groups import Axis, Groups
from .gather import gather
from .knn import knn
from .packing import packings_of_search
from .padding import real_counts, zero_padding
from .principal_frame import centroid, exact_product, principal_frame

NEGLIGIBLE = 1e-4  # under this fraction of a neighbourhood's radius, a length counts as zero


def group(
    points: Tensor,
    queries: Tensor | None = None,
    *,
    k: int,
    bins: int,
    radius: float | None = None,
    axis: Axis = "center",
    center: Tensor | None = None,
    geometry: str = "paper",
    frame: Tensor | None = None,
    lengths: Tensor | None = None,
    query_lengths: Tensor | None = None,
    ptr: Tensor | None = None,
    query_ptr: Tensor | None = None,
) -> Groups:
    queries = points if queries is None else queries
    asking, searched = packings_of_search(queries, points, query_lengths, lengths, query_ptr, ptr)
    queries, points, lengths = asking.pad(queries), searched.pad(points), searched.lengths
    if center is None:
        center = centroid(points, lengths=lengths)
    if frame is None and geometry == "principal":
        frame = principal_frame(points, lengths=lengths)
    center, frame = center.view(-1, 3), frame if frame is None else frame.reshape(-1, 3, 3)
    counts = real_counts(queries, asking.lengths)
    indices = knn(queries, points, k, radius=radius, query_lengths=counts, lengths=lengths)[1]
    groups = _describe(queries, points, center, frame, counts, indices, bins, axis == "local")
    features, indices, offsets = _choose_features(groups, geometry, queries, points, center)
    return Groups(*map(asking.unpad, (features, searched.renumber(indices), offsets)))


def _describe(
    queries: Tensor,
    points: Tensor,
    center: Tensor | None,
    frame: Tensor | None,
    query_lengths: Tensor | None,
    indices: Tensor,
    bins: int,
    local_axis: bool,
) -> Groups:
    """The paper's features, and with a frame the principal ones after them."""
    indices = indices.gather(2, (indices % (points.shape[1] + 1)).argsort(stable=True))
    real = (indices >= 0)[..., None]
    p = zero_padding(queries, query_lengths)[:, :, None]
    v = torch.where(real, gather(points, indices) - p, 0)

    squared = v.detach().square().sum(-1, keepdim=True)
    negligible = NEGLIGIBLE * squared.amax(2, keepdim=True).sqrt()

    def polar(vector: Tensor) -> tuple[Tensor, Tensor]:
        zero = vector.detach().norm(dim=-1, keepdim=True) <= negligible
        length = torch.where(zero, 1, vector).norm(dim=-1, keepdim=True)
        return torch.where(zero, 0, length), torch.where(zero, 0, vector / length)

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(-1, keepdim=True)

    mean = v.sum(2, keepdim=True) / real.sum(2, keepdim=True).clamp(min=1)
    farthest = v.gather(2, squared.argmax(2, keepdim=True).expand(-1, -1, -1, 3))
    to_mean = torch.where(polar(mean)[0] == 0, farthest, mean)
    axis = direction = polar(to_mean)[1]
    (v_length, v_unit), (w_length, w_unit) = polar(v), polar(v - to_mean)
    columns = [v_length, w_length, dot(v_unit, direction), dot(w_unit, direction)]
    if center is not None:
        outward = p - center[:, None, None]
        if not local_axis:
            distance, inward = polar(-outward)
            axis = torch.where(distance == 0, direction, inward)
        if frame is not None:
            x, own = (exact_product(u, frame.mT[:, None]).abs() for u in (outward + v, outward))
            columns += [x, x - own, polar(outward + v)[0], dot(v, direction)]

    along = dot(v, axis).detach()
    low = along.masked_fill(~real, math.inf).amin(2, keepdim=True)
    extent = along.masked_fill(~real, -math.inf).amax(2, keepdim=True) - low
    finite = (to_mean + axis + negligible).isfinite().all(-1, keepdim=True)
    position = torch.where(finite & (extent > negligible), (along - low) * (bins / extent), 0)
    which = torch.where(real, position.clamp(0, bins - 1).long(), bins)[..., 0]

    features = torch.where(real, torch.where(finite, torch.cat(columns, -1), math.nan), 0)
    order = which.argsort(stable=True)
    offsets = (which[..., None] < torch.arange(bins + 1, device=which.device)).sum(2).int()
    return Groups(
        features.gather(2, order[..., None].expand_as(features)), indices.gather(2, order), offsets
    )


def _choose_features(
    groups: Groups, geometry: str, queries: Tensor, points: Tensor, center: Tensor | None
) -> Groups:
    """Swaps in the features of an ablation."""
    features, indices, offsets = groups
    if geometry == "distances":
        features = features[..., :2]
    elif geometry == "angles":
        features = features[..., 2:]
    elif geometry == "coordinates":
        assert center is not None
        x = gather(points, indices)
        both = torch.cat([x - queries[:, :, None], x - center[:, None, None]], -1)
        features = torch.where(indices[..., None] >= 0, both, 0)
    return Groups(features, indices, offsets)
