"""Sizes and orders of points that take a GPU's searches down each of their paths."""

import itertools

import pytest
import torch
from support import assert_close, lattice, surface

import riconv_ext as rx

LARGE = 33000  # a tree of three levels, which pays on every card


def assert_knn_is_exact(device, queries, points, k, checked=slice(None)):
    on_device = points.to(device)
    got = rx.knn(on_device if queries is points else queries.to(device), on_device, k)
    for ours, theirs in zip(got, rx.reference.knn(queries[:, checked], points, k), strict=True):
        assert torch.equal(ours[:, checked].cpu(), theirs)


def in_order(points, order):
    """A scanner leaves near points together, and sorted ones bring each query ever nearer ones."""
    return points if order == "random" else points[:, points[0, :, 0].argsort(stable=True)]


@pytest.mark.parametrize("order", ["random", "sorted"])
@pytest.mark.parametrize("side", [4, 1000], ids=["ties", "distinct"])
@pytest.mark.parametrize(
    ("size", "k"), [(1024, 48), (1025, 3), (2048, 112), (2049, 20), (2500, 113), (4200, 80)]
)
def test_clouds_that_are_scanned_in_parts(device, size, k, side, order):
    points = in_order(lattice(1, size, side), order)
    assert_knn_is_exact(device, lattice(1, 19, side), points, k)


@pytest.mark.parametrize("k", [1, 33, 112, 130])
@pytest.mark.parametrize("side", [12, 1000], ids=["ties", "distinct"])
def test_a_few_queries_in_a_large_cloud(device, dtype, side, k):
    points, queries = lattice(1, LARGE, side, dtype), lattice(1, 9, side, dtype)
    points[0, 7:90, 1] = queries[0, 0, 2] = torch.nan
    queries[0, 1, 0] = torch.inf
    got = rx.knn(queries.to(device), points.to(device), k)
    want = rx.reference.knn(queries, points, k)
    torch.testing.assert_close([x.cpu() for x in got], list(want), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("is_own", [True, False])
def test_queries_that_take_their_bounds_from_each_other(device, is_own):
    size = 11000  # several for each warp of the largest card
    points = lattice(1, size, 150) * torch.tensor([1, 1, 0])
    queries = points if is_own else lattice(1, size, 150) // torch.tensor([1, 1, 50])
    assert_knn_is_exact(device, queries, points, 6, slice(0, None, size // 150))


def test_groups_do_not_depend_on_the_method(device, dtype):
    points = torch.rand(2, LARGE, 3, dtype=dtype, device=device)
    lengths, center = torch.tensor([900, 1500], device=device), points[:, 0]
    for k in 20, 70:
        options = dict(k=k, bins=3, center=center, lengths=lengths)
        indexed = rx.group(points, points[:, :9], **options)
        scanned = rx.group(points[:, :1500], points[:, :9], **options)
        assert all(map(torch.equal, indexed, scanned, strict=True))


@pytest.mark.parametrize("sizes", [(6000, 5000), (LARGE, 900)], ids=str)
def test_chamfer_in_double_precision(device, sizes):
    a, b = (lattice(1, size, 60, torch.float64) for size in sizes)
    distances, indices = rx.chamfer_distance(
        a.to(device), b.to(device), point_reduction="none", return_indices=True
    )
    for side, (own, other) in enumerate([(a, b), (b, a)]):
        want = rx.reference.knn(own[:, ::37], other, 1)
        assert_close(distances[side][:, ::37], want[0][..., 0])
        assert_close(indices[side][:, ::37], want[1][..., 0])


@pytest.mark.parametrize(("size", "k"), [(4000, 40), (300, 130)])
def test_normals_in_a_tree_and_from_long_lists(device, size, k):
    points = surface(1, size, torch.float32)
    got = rx.estimate_normals(rx.Index(points.to(device)), k).cpu()
    neighbors = points[0, rx.reference.knn(points[:, ::50], points, k)[1][0]].double()
    centered = neighbors - neighbors.mean(1, keepdim=True)
    want = torch.linalg.eigh(centered.mT @ centered).eigenvectors[..., 0]
    assert (got[0, ::50] * want).sum(1).abs().min() > 0.9999


@pytest.mark.parametrize("radius", [3, 14])
def test_balls_are_counted_and_listed_in_a_tree(device, dtype, radius):
    points = lattice(1, 5000, 40, dtype)[0]
    got = rx.radius_search(points[:30].to(device), rx.Index(points.to(device)), radius)
    want = rx.reference.radius_search(points[:30], points, radius)
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours, theirs)


def test_packed_clouds_in_trees(device):
    """Their sizes leave the trees with up to three levels, and blocks that span several."""
    ptr = torch.tensor([0, 0, 20, 1300, 1301, 40000])
    a, b = lattice(2, 40000, 80).to(device)
    asked = torch.tensor([0, 2, 5, 9, 10, 21])
    starts = ptr.to(device)
    got = rx.knn(b[:21], rx.Index(a, ptr=starts), 25, query_ptr=asked.to(device))
    want = rx.reference.knn(b[:21].cpu(), a.cpu(), 25, query_ptr=asked, ptr=ptr)
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours, theirs)

    options = dict(direction="a_to_b", point_reduction="none", return_indices=True)
    _, nearest = rx.chamfer_distance(b, a, a_ptr=starts, b_ptr=starts, **options)
    for start, end in itertools.pairwise(ptr[1:].tolist()):
        want = rx.reference.knn(b[start:end:97].cpu(), a[start:end].cpu(), 1)[1][:, 0]
        assert_close(nearest[start:end:97], start + want)
