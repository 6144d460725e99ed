"""Search, sampling and the Chamfer distance in other dimensions than three."""

import pytest
import torch
from support import assert_close, assert_matches_reference, with_nan_padding

import riconv_ext as rx
from riconv_ext import native


def features(batch, size, dimensions, dtype=torch.float32, side=5):
    """Whole numbers, whose distances are the same in every precision and often tie."""
    return torch.randint(side, (batch, size, dimensions)).to(dtype)


@pytest.mark.parametrize("dimensions", [1, 2, 4, 9, 64])
def test_every_op(device, dtype, dimensions):
    queries, points = features(2, 13, dimensions, dtype), features(2, 70, dimensions, dtype)
    radius = 1.9 * dimensions**0.5
    assert_matches_reference("knn", device, queries, points, 6)
    assert_matches_reference("knn", device, queries, points, 30, radius=radius)
    assert_matches_reference("ball_query", device, queries, points, radius, 9)
    assert_matches_reference("radius_search", device, queries[0], points[0], radius)
    assert_matches_reference("farthest_point_sample", device, points, 20, start=3)
    assert_matches_reference("chamfer_distance", device, queries, points, return_indices=True)


@pytest.mark.parametrize("kind", ["far away", "repeated", "outlier", "tiny", "two clusters"])
@pytest.mark.parametrize("k", [1, 20, 1100])
def test_64_dimensions_are_exact(device, kind, k):
    points = features(1, 1200, 64, side=40)
    if kind == "far away":
        points += 2.0**23
    elif kind == "repeated":
        points = points[:, torch.randint(30, (1200,))]
    elif kind == "outlier":
        points[0, 500, 7] = 2.0**30
    elif kind == "tiny":
        points *= 2.0**-50
    else:
        points[:, ::2] += 20000
    queries = points[:, :20:2]
    got = rx.knn(queries.to(device), points.to(device), min(k, 600 if "two" in kind else k))
    want = rx.reference.knn(queries.double(), points.double(), got[1].shape[2])
    assert_close(got[1], want[1])


def test_distances_agree_to_the_bit_with_few_queries_or_many(device):
    points = torch.randn(1, 300, 37, device=device)
    for few, many in zip(
        rx.knn(points[:, :2], points, 300), rx.knn(points, points, 9), strict=True
    ):
        assert torch.equal(few[..., :9], many[:, :2])


def test_padding_and_values_that_are_not_finite(device):
    lengths, asked = torch.tensor([70, 5, 0]), torch.tensor([9, 12, 4])
    points, queries = features(3, 70, 10), features(3, 12, 10)
    points[0, 3, 2], points[0, 9, 0] = torch.nan, torch.inf
    queries[0, 1, 4], queries[0, 2, 0] = torch.nan, torch.inf
    points, queries = with_nan_padding(points, lengths), with_nan_padding(queries, asked)
    for k in 8, 70:
        options = dict(lengths=lengths.to(device), query_lengths=asked.to(device))
        got = rx.knn(queries.to(device), points.to(device), k, **options)
        want = rx.reference.knn(queries, points, k, lengths=lengths, query_lengths=asked)
        torch.testing.assert_close([x.cpu() for x in got], list(want), equal_nan=True)


@pytest.mark.parametrize("point_reduction", ["mean", "sum", "max", "none"])
@pytest.mark.parametrize(
    ("direction", "batch_reduction"), [("both", "mean"), ("larger", "none"), ("a_to_b", "max")]
)
def test_chamfer_options(fast_device, point_reduction, direction, batch_reduction):
    a_lengths, b_lengths = torch.tensor([30, 7, 12]), torch.tensor([1, 20, 11])
    a = with_nan_padding(torch.randn(3, 30, 5, dtype=torch.float64), a_lengths)
    b = with_nan_padding(torch.randn(3, 20, 5, dtype=torch.float64), b_lengths)
    a[2, 0] = b[2, 0]
    options = dict(squared=False, direction=direction, a_lengths=a_lengths, b_lengths=b_lengths)
    options.update(point_reduction=point_reduction, batch_reduction=batch_reduction)
    assert_matches_reference("chamfer_distance", fast_device, a, b, **options)


def test_chamfer_hides_no_fault(fast_device):
    a, b = torch.rand(2, 3, 9, 5, device=fast_device)
    b[0, 4, 1] = torch.nan
    lengths = torch.tensor([9, 0, 9], device=fast_device)
    found = rx.chamfer_distance(a, b, direction="a_to_b", batch_reduction="none", a_lengths=lengths)
    assert found.isnan().tolist() == [True, True, False]


@pytest.mark.parametrize("k", [3, 40])
def test_few_queries_among_many_points(device, dtype, k):
    assert_matches_reference(
        "knn", device, features(1, 3, 5, dtype), features(1, 3000, 5, dtype), k
    )


def test_packed_batches(device):
    queries, points = features(1, 80, 33)[0], features(1, 300, 33)[0]
    options = dict(
        query_ptr=torch.tensor([0, 37, 40, 40, 80]), ptr=torch.tensor([0, 130, 130, 200, 300])
    )
    assert_matches_reference("knn", device, queries, points, 7, **options)
    assert_matches_reference("ball_query", device, queries, points, 10, 7, **options)
    assert_matches_reference("radius_search", device, queries, points, 10, **options)


@pytest.mark.parametrize("dimensions", [6, 37])
def test_every_back_end_rounds_alike(device, monkeypatch, dimensions):
    def run(points):
        return *rx.knn(points, points, 5), rx.farthest_point_sample(points, 200)

    points = torch.randn(1, 300, dimensions)
    got = run(points.to(device))
    monkeypatch.setattr(native, "cpu_kernels", native.back_end(native.instruction_sets()[0]))
    for ours, theirs in zip(got, run(points), strict=True):
        assert torch.equal(ours.cpu(), theirs)
