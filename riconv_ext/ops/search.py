"""The arguments that every neighbour search shares."""

from typing import Any

from torch import Tensor

from ..padding import is_alias
from . import checks, clouds
from .clouds import Clouds, is_plain_pair
from .index import Index


def read_points(
    points: Tensor | Index, lengths: Tensor | None, ptr: Tensor | None, dimensions: int | str
) -> Clouds:
    if not isinstance(points, Index):
        searched = clouds.read("points", points, lengths, ptr, dimensions)
        clouds.refuse_transposed("points", searched)
        return searched
    if lengths is not None or ptr is not None:
        raise ValueError("an Index has its own lengths and ptr: give them when you build it")
    searched = points.clouds()
    if dimensions == 3 and searched.dimensions != 3:
        raise ValueError(f"points must have 3 dimensions, not {searched.dimensions}")
    return searched


def read(
    queries: Tensor | Index,
    points: Tensor | Index,
    query_lengths: Tensor | None,
    lengths: Tensor | None,
    query_ptr: Tensor | None,
    ptr: Tensor | None,
    dimensions: int | str = "D",
) -> tuple[Clouds, Clouds]:
    """The queries and the points. Queries that are the points themselves have their layout."""
    has_own_layout = query_lengths is not None or query_ptr is not None
    if not has_own_layout and lengths is None and ptr is None and is_plain_pair(queries, points):
        return Clouds(queries), Clouds(points)  # type: ignore[arg-type]
    searched = read_points(points, lengths, ptr, dimensions)
    if queries is points and not has_own_layout:
        return searched, searched
    if isinstance(queries, Index):
        if not has_own_layout:
            query_lengths, query_ptr = queries.lengths, queries.ptr
        queries = queries.points
    elif not has_own_layout and (searched.lengths is not None or searched.ptr is not None):
        source = points.points if isinstance(points, Index) else points
        if is_alias(queries, source):
            query_lengths, query_ptr = searched.lengths, searched.ptr
    asked = clouds.read("queries", queries, query_lengths, query_ptr, "D", "query_")
    clouds.require_alike("queries", asked, "points", searched)
    return asked, searched


def read_reach(k: int, radius: float | None, searched: Clouds) -> tuple[int, float | None]:
    k = checks.count("k", k, 1)
    if radius is not None:
        return k, checks.length("radius", radius)
    clouds.require_enough("k", k, searched)
    return k, None


def layout_of(asked: Clouds, searched: Clouds) -> dict[str, Any]:
    """As the references take it."""
    return dict(
        query_lengths=asked.lengths, lengths=searched.lengths, query_ptr=asked.ptr, ptr=searched.ptr
    )
