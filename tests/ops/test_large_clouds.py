"""The spatial methods give what brute force gives, ties included."""

import pytest
import torch
from support import assert_close, lattice

import riconv_ext as rx

SIZE = 17000  # past every back end's switch


def awkward_cloud(kind, size, dtype):
    """Whole numbers, so that the reference breaks ties as the kernels do."""
    points = lattice(1, size, 200, dtype)
    if kind == "uneven":
        points[:, ::2] //= 16
    elif kind == "duplicates":
        points = points[:, torch.randint(7, (size,))]
    elif kind == "outliers":
        points[0, 5], points[0, 77, 1] = 2.0**40, -(2.0**30)
    elif kind == "flat":
        points[..., 1] = 0
    elif kind == "broken":
        points[0, 3:200, 0], points[0, 300, 2], points[0, 301] = torch.nan, torch.inf, -torch.inf
    return points


KINDS = ["uneven", "duplicates", "outliers", "flat", "broken"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("k", "dtype"), [(1, torch.float64), (16, torch.float32), (70, torch.float64)]
)
def test_knn(device, kind, k, dtype):
    points = awkward_cloud(kind, SIZE, dtype)
    queries = torch.cat([points[:, 180:320], lattice(1, 60, 200, dtype) + 600], 1)
    got = rx.knn(queries.repeat(1, 3, 1).to(device), points.to(device), k)
    for ours, theirs in zip(got, rx.reference.knn(queries, points, k), strict=True):
        assert_close(ours, theirs.repeat(1, 3, 1))


@pytest.mark.parametrize("kind", KINDS)
def test_farthest_point_sample(device, dtype, kind):
    points = awkward_cloud(kind, SIZE, dtype)
    got = rx.farthest_point_sample(points.to(device), 300, start=1000)
    assert_close(got, rx.reference.farthest_point_sample(points, 300, start=1000))


@pytest.mark.parametrize(("kind", "shift"), [("uneven", 0), ("duplicates", 0), ("flat", 2000)])
def test_chamfer(device, kind, shift):
    a = awkward_cloud(kind, SIZE, torch.float32)
    b = awkward_cloud(kind, 9000, torch.float32) + shift
    distances, indices = rx.chamfer_distance(
        a.to(device), b.to(device), point_reduction="none", return_indices=True
    )
    for side, (own, other) in enumerate([(a, b), (b, a)]):
        want = rx.reference.knn(own[:, ::61], other, 1)
        assert_close(distances[side][:, ::61], want[0][..., 0])
        assert_close(indices[side][:, ::61], want[1][..., 0])


def test_ragged_groups_equal_those_of_a_scan(device):
    points = torch.rand(3, SIZE, 3).to(device)
    lengths = torch.tensor([SIZE - 9, 5, 0], device=device)
    asked = torch.tensor([590, 600, 600], device=device)
    options = dict(k=20, bins=3, lengths=lengths)
    indexed = rx.group(points, points[:, :600], query_lengths=asked, **options)
    scanned = rx.group(points, points[:, :4], **options)  # too few queries to pay for an index
    for ours, theirs in zip(indexed, scanned, strict=True):
        assert torch.equal(ours[:, :4], theirs)
    assert (indexed.indices[0, 590:] == -1).all() and (indexed.indices[0, :590] >= 0).all()


def test_ragged_sampling_and_chamfer(device):
    a, lengths = lattice(3, SIZE, 200), torch.tensor([SIZE - 9, 40, 0])
    got = rx.farthest_point_sample(a.to(device), 200, lengths=lengths.to(device))
    assert_close(got, rx.reference.farthest_point_sample(a, 200, lengths=lengths))
    a, lengths = a[1:].to(device), lengths[1:].to(device)
    got = rx.chamfer_distance(
        a, a + 1, a_lengths=lengths, b_lengths=lengths, batch_reduction="none"
    )
    assert_close(got[0], rx.reference.chamfer_distance(a[:1, :40], a[:1, :40] + 1))
    assert got[1].isnan()


def test_five_million_points(fast_device):
    points = torch.rand(1, 5_000_000, 3, device=fast_device)
    distances, indices = rx.knn(points, points, 2)
    some = slice(0, None, 1_000_003)
    nearest = torch.cat(
        [
            (points - query).square().sum(2).topk(2, largest=False).indices
            for query in points[0, some]
        ]
    )
    assert torch.equal(indices[0, some], nearest) and not distances[..., 0].any()
