import pytest
import torch
from support import assert_close, assert_matches_reference, lattice, surface, with_nan_padding

import riconv_ext as rx


@pytest.mark.parametrize(
    ("size", "radius", "k"), [(1, 9, 3), (65, 2, 7), (700, 3, 300), (90, 0, 2)]
)
def test_the_first_by_index(device, dtype, size, radius, k):
    queries, points = lattice(2, 13, 7, dtype), lattice(2, size, 7, dtype)
    assert_matches_reference("ball_query", device, queries, points, radius, k)
    assert_matches_reference("radius_search", device, queries[0], points[0], radius)


def test_an_edge_an_empty_ball_and_a_full_one(device):
    points = torch.tensor([[5.0, 0, 0], [3, 4, 0], [1, 0, 0], [0, 0, 0]], device=device)
    query = points[3:]
    for radius, want in (5, [2, 3, -1]), (5.001, [0, 1, 2]), (torch.inf, [0, 1, 2]):
        assert rx.ball_query(query, points, radius, 3)[1].tolist() == [want]
    assert rx.knn(query, points, 3, radius=5)[1].tolist() == [[3, 2, -1]]
    distances, indices = rx.ball_query(query + 99, points, 5, 2)
    assert indices.tolist() == [[-1, -1]] and distances.isposinf().all()
    found = rx.radius_search(torch.cat([query + 99, query]), points, 5)
    assert [part.tolist() for part in found] == [[1, 0], [2, 3], [0, 0, 2]]


def test_padding(device, dtype):
    lengths, asked = torch.tensor([40, 5, 0, -1, 41]), torch.tensor([2, 9, 4, 0, 10])
    points = with_nan_padding(surface(5, 40, dtype), lengths)
    queries = with_nan_padding(surface(5, 9, dtype), asked)
    options = dict(lengths=lengths, query_lengths=asked)
    assert_matches_reference("ball_query", device, queries, points, 0.4, 8, **options)
    assert_matches_reference("knn", device, queries, points, 8, radius=0.4, **options)
    assert_matches_reference("group", device, points, queries, k=8, bins=2, radius=0.4, **options)


@pytest.mark.parametrize("order", ["random", "swept"])
@pytest.mark.parametrize(("radius", "k"), [(1, 4), (4, 16), (17, 5), (17, 600), (1e3, 9)])
def test_large_clouds(device, order, radius, k):
    points = lattice(1, 17000, 40)[0]
    points[:3000] //= 8
    points[5:90, 1], points[95, 0] = torch.nan, torch.inf
    if order == "swept":
        points = points[points[:, 2].argsort()]
    queries = torch.cat([points[::170], points[9000:9030], points[:5] + 99])
    got = rx.ball_query(queries.repeat(3, 1).to(device), points.to(device), radius, k)
    for ours, theirs in zip(got, rx.reference.ball_query(queries, points, radius, k), strict=True):
        assert_close(ours, theirs.repeat(3, 1))


@pytest.mark.parametrize("radius", [3, 14])
def test_everything_within_a_radius_of_a_large_cloud(fast_device, dtype, radius):
    points = lattice(1, 17000, 40, dtype)[0]
    points[7] = torch.nan
    got = rx.radius_search(points[:200].to(fast_device), points.to(fast_device), radius)
    for ours, theirs in zip(
        got, rx.reference.radius_search(points[:200], points, radius), strict=True
    ):
        assert_close(ours, theirs)


def test_no_queries_and_no_points(device):
    some, none = torch.rand(4, 3, device=device), torch.rand(0, 3, device=device)
    assert [part.tolist() for part in rx.radius_search(none, some, 1)] == [[], [], [0]]
    assert [part.tolist() for part in rx.radius_search(some, none, 1)] == [[], [], [0] * 5]
    assert rx.ball_query(some, none, 1, 2)[1].tolist() == [[-1, -1]] * 4
