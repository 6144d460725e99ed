"""Pointcept's `pointops`, and Point Transformer's older names for it.

Points are flat, `[N, 3]`; `offset` holds the end of each cloud; indices are int32.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ops.farthest_point_sample import farthest_point_sample
from ..ops.gather import gather
from ..ops.knn import knn
from ..ops.radius_search import radius_search

_SPARE_DISTANCE = 1e5
_COINCIDENT = 1e-5  # a squared distance that counts as within any shell


def offset2batch(offset: Tensor) -> Tensor:
    return torch.repeat_interleave(_ptr(offset).diff())


def batch2offset(batch: Tensor) -> Tensor:
    return batch.bincount().cumsum(0).int()


def farthest_point_sampling(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    """Flat indices. Each cloud starts at its first point, which also fills its spare slots."""
    ptr, counts = _ptr(offset), _ptr(new_offset).diff()
    found = farthest_point_sample(xyz, counts, ptr=ptr)
    firsts = ptr[:-1].repeat_interleave(counts, output_size=len(found))
    return torch.where(found < 0, firsts, found).int()


def knn_query(
    nsample: int,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Indices and unsquared distances, `[M, nsample]`. Spare slots hold -1 and 1e5."""
    if new_xyz is None or new_offset is None:
        new_xyz, new_offset = xyz, offset
    query_ptr, ptr = _ptr(new_offset), _ptr(offset)
    squared, found = knn(new_xyz.detach(), xyz.detach(), nsample, query_ptr=query_ptr, ptr=ptr)
    return found.int(), squared.sqrt().masked_fill_(found < 0, _SPARE_DISTANCE)


def ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """As `knn_query`, within a shell. From too many, it takes evenly spaced ranks of distance."""
    return _shell(nsample, max_radius, min_radius, xyz, offset, new_xyz, new_offset, False)


def random_ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """As `ball_query`, but it takes a random sample."""
    return _shell(nsample, max_radius, min_radius, xyz, offset, new_xyz, new_offset, True)


def _shell(
    count: int,
    outer: float,
    inner: float,
    points: Tensor,
    offset: Tensor,
    queries: Tensor | None,
    query_offset: Tensor | None,
    shuffle: bool,
) -> tuple[Tensor, Tensor]:
    if not inner < outer:
        raise ValueError(f"min_radius, {inner}, must be below max_radius, {outer}")
    if queries is None or query_offset is None:
        queries, query_offset = points, offset
    squared, found, ptr = radius_search(
        queries.detach(), points.detach(), outer, query_ptr=_ptr(query_offset), ptr=_ptr(offset)
    )
    owners = torch.repeat_interleave(ptr.diff())
    order = (torch.rand_like(squared) if shuffle else squared).argsort(stable=True)
    order = order[((squared >= inner**2) | (squared <= _COINCIDENT))[order]]
    order = order[owners[order].argsort(stable=True)]
    sizes = owners[order].bincount(minlength=len(queries))[:, None]
    slots = torch.arange(count, device=points.device)
    ranks = sizes.cumsum(0) - sizes + slots * sizes.clamp(min=count) // count
    chosen = ranks.masked_fill(slots >= sizes, -1)  # -1 reads the spare value appended below
    found = F.pad(found[order], (0, 1), value=-1)
    distances = F.pad(squared[order].sqrt(), (0, 1), value=_SPARE_DISTANCE)
    return found[chosen].int(), distances[chosen]


def grouping2(input: Tensor, idx: Tensor) -> Tensor:
    """`[N, C]` at `[M, k]` to `[M, k, C]`."""
    return gather(input[None], idx[None])[0]


def grouping(
    idx: Tensor,
    feat: Tensor,
    xyz: Tensor | None = None,
    new_xyz: Tensor | None = None,
    with_xyz: bool = False,
) -> Tensor:
    """`[M, k, C]`, or after the offsets `[M, k, 3 + C]`. Index -1 gives zeros.

    Point Transformer's `grouping(input, idx)` works too.
    """
    if xyz is None:
        return grouping2(idx, feat)
    if not with_xyz:
        return grouping2(feat, idx)
    offsets = grouping2(xyz, idx) - (xyz if new_xyz is None else new_xyz)[:, None]
    return torch.cat([offsets.masked_fill(idx[..., None] < 0, 0), grouping2(feat, idx)], 2)


def knn_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Tensor | None = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    nsample: int | None = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    if idx is None:
        if nsample is None or offset is None:
            raise ValueError("without idx, there must be nsample and offset")
        idx = knn_query(nsample, xyz, offset, new_xyz, new_offset)[0]
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def ball_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Tensor | None = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    max_radio: float | None = None,
    min_radio: float = 0,
    nsample: int | None = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    if idx is None:
        if nsample is None or offset is None or max_radio is None:
            raise ValueError("without idx, there must be nsample, offset and max_radio")
        idx = ball_query(nsample, max_radio, min_radio, xyz, offset, new_xyz, new_offset)[0]
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def query_and_group(
    nsample: int,
    xyz: Tensor,
    new_xyz: Tensor | None,
    feat: Tensor,
    idx: Tensor | None,
    offset: Tensor,
    new_offset: Tensor,
    dilation: int = 0,
    with_feat: bool = True,
    with_xyz: bool = True,
) -> Tensor | tuple[Tensor, Tensor]:
    if dilation:
        raise NotImplementedError("riconv_ext has no dilation: pass a slice of knn_query's as idx")
    if idx is None:
        idx = knn_query(nsample, xyz, offset, new_xyz, new_offset)[0]
    return (grouping(idx, feat, xyz, new_xyz, with_xyz), idx) if with_feat else idx


def interpolation(
    xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """`feat` at `new_xyz`, weighted by inverse distance, unsquared."""
    found, distances = knn_query(k, xyz, offset, new_xyz, new_offset)
    weights = F.normalize((found >= 0) / (distances + 1e-8), p=1)
    return (grouping2(feat, found) * weights[..., None]).sum(1)


def subtraction(input1: Tensor, input2: Tensor, idx: Tensor) -> Tensor:
    return input1[:, None] - grouping2(input2, idx)


def aggregation(input: Tensor, position: Tensor, weight: Tensor, idx: Tensor) -> Tensor:
    """Sums the neighbours' features plus `position`. The weights repeat along the channels."""
    values = (grouping2(input, idx) + position).unflatten(2, (-1, weight.shape[2]))
    return (values * weight[:, :, None]).sum(1).flatten(1)


def knnquery(
    nsample: int, xyz: Tensor, new_xyz: Tensor | None, offset: Tensor, new_offset: Tensor
) -> tuple[Tensor, Tensor]:
    """As `knn_query`, but spare slots hold the cloud's first point."""
    found, distances = knn_query(nsample, xyz, offset, new_xyz, new_offset)
    counts = _ptr(offset if new_xyz is None else new_offset).diff()
    firsts = _ptr(offset)[:-1].int().repeat_interleave(counts, output_size=len(found))
    return torch.where(found < 0, firsts[:, None], found), distances


def queryandgroup(
    nsample: int,
    xyz: Tensor,
    new_xyz: Tensor | None,
    feat: Tensor,
    idx: Tensor | None,
    offset: Tensor,
    new_offset: Tensor,
    use_xyz: bool = True,
) -> Tensor:
    idx = knnquery(nsample, xyz, new_xyz, offset, new_offset)[0] if idx is None else idx
    return grouping(idx, feat, xyz, new_xyz, use_xyz)


furthestsampling = farthest_point_sampling
interpolation2 = interpolation


def _ptr(offset: Tensor) -> Tensor:
    return F.pad(offset.long(), (1, 0))
