import pytest
import torch
from support import assert_matches_reference, lattice, surface, with_nan_padding

import riconv_ext as rx


def check(device, *args, **kwargs):
    assert_matches_reference("farthest_point_sample", device, *args, **kwargs)


@pytest.mark.parametrize("size", [1, 2, 31, 33, 255, 513, 1024, 1025, 2049, 4097, 8200])
def test_matches_reference_with_ties(device, dtype, size):
    check(device, lattice(2, size, 20, dtype), min(size, 40), start=size // 2)


def test_matches_reference_on_surfaces(device, dtype):
    check(device, surface(3, 300, dtype), 300, start=torch.tensor([0, 299, 17]))


@pytest.mark.parametrize("size", [600, 8200])
def test_distances_that_fall_through_many_orders_of_magnitude(device, dtype, size):
    points = torch.zeros(1, size, 3, dtype=dtype)  # the last samples are repeats of the origin
    points[0, torch.randperm(size)[:60]] = (
        surface(1, 60, dtype) * torch.logspace(-15, 15, 60)[:, None]
    )
    got = rx.farthest_point_sample(points.to(device), 80, start=7)
    assert torch.equal(got.cpu(), rx.reference.farthest_point_sample(points, 80, start=7))


def test_a_sample_is_sampled_again_in_its_own_order(device, dtype):
    points = surface(2, 700, dtype).to(device)
    ordered = rx.gather(points, rx.farthest_point_sample(points, 700))
    assert rx.farthest_point_sample(ordered, 700).tolist() == [list(range(700))] * 2


@pytest.mark.parametrize(
    ("sizes", "counts"),
    [([2500, 0, 33, 700, 1, 5], [50, 2, 40, 9, 1, 0]), ([9000, 70, 0, 9001], [60, 75, 1, 30])],
    ids=["one far above the mean", "large"],
)
def test_packed_clouds_of_very_different_sizes(device, dtype, sizes, counts):
    ptr = torch.tensor([0, *sizes]).cumsum(0)
    check(
        device,
        lattice(1, sum(sizes), 20, dtype)[0],
        counts,
        ptr=ptr,
        start=torch.arange(len(sizes)),
    )


def test_equal_points_give_distinct_indices(device):
    assert rx.farthest_point_sample(torch.ones(1, 4, 3, device=device), 4).tolist() == [
        [0, 1, 2, 3]
    ]


def test_prefix_is_the_smaller_sample(device):
    points = surface(2, 200, torch.float32).to(device)
    assert torch.equal(
        rx.farthest_point_sample(points, 64)[:, :9], rx.farthest_point_sample(points, 9)
    )


def test_lengths_and_starts_are_clamped(device):
    lengths = torch.tensor([50, 3, 0, -1, 51])
    points = with_nan_padding(surface(5, 50), lengths)
    check(device, points, 60, lengths=lengths, start=torch.tensor([-4, 9, 0, 0, 99]))


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_point_that_is_not_finite_is_sampled_at_once(device, bad):
    points = surface(1, 100, torch.float32)
    points[0, 70, 1] = bad
    check(device, points, 100)
    assert rx.farthest_point_sample(points.to(device), 2).tolist() == [[0, 70]]
