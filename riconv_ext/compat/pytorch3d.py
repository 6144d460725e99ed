"""The neighbour ops of `pytorch3d.ops`, and `pytorch3d.loss.chamfer_distance`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..ops import checks
from ..ops.chamfer_distance import chamfer_distance as _chamfer_distance
from ..ops.farthest_point_sample import farthest_point_sample
from ..ops.gather import gather
from ..ops.knn import ball_query as _ball_query
from ..ops.knn import knn
from ..padding import real_counts
from .padded import lengths_for


class KNN(NamedTuple):
    dists: Tensor  # [B, M, K], squared, and 0 in spare slots
    idx: Tensor  # [B, M, K]
    knn: Tensor | None  # [B, M, K, D], the neighbours themselves


def knn_points(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    norm: int = 2,
    K: int = 1,
    version: int = -1,
    return_nn: bool = False,
    return_sorted: bool = True,
) -> KNN:
    """The nearest of `p2` to each of `p1`, always sorted. Spare slots hold index 0."""
    _euclidean_only(norm)
    lengths1, lengths2 = _lengths(p1, p2, lengths1, lengths2, K)
    squared, found = knn(p1, p2, K, query_lengths=lengths1, lengths=lengths2)
    if lengths1 is not None:
        squared, found = squared.masked_fill(found < 0, 0), found.clamp(min=0)
    return KNN(squared, found, knn_gather(p2, found, lengths2) if return_nn else None)


def knn_gather(x: Tensor, idx: Tensor, lengths: Tensor | None = None) -> Tensor:
    """`[B, N, C]` at `[B, M, K]` to `[B, M, K, C]`, and 0 in slots past a cloud's length."""
    lengths = lengths_for(idx.shape[-1], x, lengths)
    if lengths is not None:
        slots = torch.arange(idx.shape[-1], device=idx.device)
        idx = idx.masked_fill(slots >= lengths[:, None, None], -1)
    return gather(x, idx)


def ball_query(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    K: int = 500,
    radius: float = 0.2,
    return_nn: bool = True,
    skip_points_outside_cube: bool = False,
) -> KNN:
    """The first `K` of `p2` within the radius of each of `p1`. Spare slots hold index -1."""
    lengths1, lengths2 = _lengths(p1, p2, lengths1, lengths2, K)
    squared, found = _ball_query(p1, p2, radius, K, query_lengths=lengths1, lengths=lengths2)
    return KNN(squared.masked_fill(found < 0, 0), found, gather(p2, found) if return_nn else None)


def sample_farthest_points(
    points: Tensor,
    lengths: Tensor | None = None,
    K: int | Sequence[int] | Tensor = 50,
    random_start_point: bool = False,
) -> tuple[Tensor, Tensor]:
    """The samples and their indices, padded with 0 and -1. `K` may give a count for each cloud."""
    checks.tensor("points", points, ("B", "N", "D"))
    counts = None if isinstance(K, int) else torch.as_tensor(K, device=points.device)
    counts = checks.per_cloud("K", counts, points)
    most = int(K if counts is None else counts.max())  # type: ignore[arg-type]
    start: int | Tensor = 0
    if random_start_point:
        sizes = points.shape[1] if lengths is None else lengths
        start = (torch.rand(len(points), device=points.device) * sizes).long()
    lengths = lengths_for(most, points, lengths)
    indices = farthest_point_sample(points, most, start=start, lengths=lengths)
    if counts is not None:
        indices.masked_fill_(torch.arange(most, device=points.device) >= counts[:, None], -1)
    return gather(points, indices), indices


def chamfer_distance(
    x: Any,
    y: Any,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_normals: Tensor | None = None,
    y_normals: Tensor | None = None,
    weights: Tensor | None = None,
    batch_reduction: str | None = "mean",
    point_reduction: str | None = "mean",
    norm: int = 2,
    single_directional: bool = False,
    abs_cosine: bool = True,
) -> tuple[Any, Any]:
    """The distance, and the normals' term or None. `x` and `y` are tensors or `Pointclouds`."""
    _euclidean_only(norm)
    checks.choice("batch_reduction", batch_reduction, ("mean", "sum", None))
    checks.choice("point_reduction", point_reduction, ("mean", "sum", "max", None))
    if point_reduction is None:
        checks.choice("with no point_reduction, batch_reduction", batch_reduction, (None,))
    x, x_lengths, x_normals = _unpack(x, x_lengths, x_normals)
    y, y_lengths, y_normals = _unpack(y, y_lengths, y_normals)
    has_normals = x_normals is not None and y_normals is not None
    both = "larger" if point_reduction == "max" else "both"
    options: dict[str, Any] = dict(
        direction="a_to_b" if single_directional else both,
        point_reduction=point_reduction or "none",
        batch_reduction="none",
        a_lengths=x_lengths,
        b_lengths=y_lengths,
        weights=weights,
    )
    if has_normals:
        options.update(a_normals=x_normals, b_normals=y_normals, abs_cosine=abs_cosine)

    def finish(term: Any) -> Any:
        if isinstance(term, tuple):
            return tuple(map(finish, term))
        for lengths in x_lengths, y_lengths:
            if lengths is not None:  # an empty cloud counts as 0 there, and as NaN here
                term = term.masked_fill((lengths == 0).view(-1, *[1] * (term.dim() - 1)), 0)
        if batch_reduction == "mean" and weights is not None:
            return term.sum() / torch.where(weights.sum() > 0, weights.sum(), 1)
        return term if batch_reduction is None else getattr(term, batch_reduction)()

    terms = finish(_chamfer_distance(x, y, **options))
    return terms if has_normals else (terms, None)


def _lengths(
    p1: Tensor, p2: Tensor, lengths1: Tensor | None, lengths2: Tensor | None, k: int
) -> tuple[Tensor | None, Tensor | None]:
    """Unlike ours, their queries never take the points' lengths, even where they are the points."""
    lengths2 = lengths_for(k, p2, lengths2)
    if lengths1 is None and lengths2 is not None:
        lengths1 = real_counts(p1, None)
    return lengths1, lengths2


def _unpack(
    clouds: Any, lengths: Tensor | None, normals: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    if hasattr(clouds, "points_padded"):
        return clouds.points_padded(), clouds.num_points_per_cloud(), clouds.normals_padded()
    return clouds, lengths, normals


def _euclidean_only(norm: int) -> None:
    if norm != 2:
        raise NotImplementedError(f"riconv_ext has only norm=2, the Euclidean, not norm={norm}")
