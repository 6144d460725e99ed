"""Coordinates that are not finite, such as a depth image's holes, in clouds of any size."""

import time

import pytest
import torch
from support import assert_close, lattice

import riconv_ext as rx

NAN, INF = torch.nan, torch.inf
HOLES = {
    "NaN": [[NAN, NAN, NAN]],
    "NaN depth": [[0, 0, NAN]],
    "infinite": [[INF, INF, INF]],
    "mixed": [[INF, 0, 0], [0, -INF, INF], [-INF, NAN, 0], [0, 0, -INF], [INF, INF, -INF]],
}


def with_holes(points, kind, kept):
    """All but about the fraction `kept` of the points become holes."""
    patterns = torch.tensor(HOLES[kind])
    holes = patterns[torch.randint(len(patterns), points.shape[:-1])]
    return torch.where(torch.rand(*points.shape[:-1], 1) < kept, points, points + holes)


@pytest.mark.parametrize("kind", HOLES)
@pytest.mark.parametrize(("size", "kept"), [(300, 0.5), (300, 0.02), (4000, 0.5), (4000, 0.002)])
def test_neighbours_are_those_of_brute_force(fast_device, kind, size, kept):
    points = with_holes(lattice(1, size, 30), kind, kept)
    queries = with_holes(lattice(1, 40, 30), kind, 0.5)
    for k in 1, 12, 40:
        got = rx.knn(queries.repeat(1, 20, 1).to(fast_device), points.to(fast_device), k)
        for ours, theirs in zip(got, rx.reference.knn(queries, points, k), strict=True):
            assert_close(ours, theirs.repeat(1, 20, 1))


@pytest.mark.parametrize("kind", HOLES)
@pytest.mark.parametrize("kept", [0.5, 0])
@pytest.mark.parametrize(
    "search",
    [
        lambda whole, holed: rx.knn(holed, holed, 8),
        lambda whole, holed: rx.knn(holed, whole, 32),
        lambda whole, holed: rx.knn(whole, holed, 8),
        lambda whole, holed: rx.knn(whole, holed, 32),
        lambda whole, holed: rx.ball_query(holed, holed, 0.05, 16),
        lambda whole, holed: rx.farthest_point_sample(holed, 20000),
    ],
    ids=["itself", "queries", "points", "points, many", "ball_query", "sampling"],
)
def test_holes_are_not_quadratic(kind, kept, search):
    """Quadratic work would take a hundred times as long, so this is no close call."""

    def cost(points):
        began = time.process_time()
        search(whole, points)
        return time.process_time() - began

    whole = torch.rand(1, 30000, 3)
    holed = with_holes(whole, kind, kept)
    assert any(cost(holed) < 10 * cost(whole) for _ in range(3))
