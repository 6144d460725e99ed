import pytest
import torch
from support import assert_matches_reference, lattice, surface, with_nan_padding

import riconv_ext as rx


def check(device, *args, **kwargs):
    assert_matches_reference("chamfer_distance", device, *args, return_indices=True, **kwargs)


@pytest.mark.parametrize(
    ("n", "m"), [(1, 1), (1, 200), (31, 33), (129, 64), (513, 1025), (1030, 255)]
)
def test_matches_reference_with_ties(device, dtype, n, m):
    check(device, lattice(2, n, 9, dtype), lattice(2, m, 9, dtype), point_reduction="none")


@pytest.mark.parametrize("squared", [True, False])
@pytest.mark.parametrize("direction", ["both", "larger", "a_to_b"])
@pytest.mark.parametrize(
    ("points", "batch"),
    [("mean", "mean"), ("sum", "max"), ("max", "sum"), ("mean", "none"), ("none", "mean")],
)
def test_options_on_ragged_batches(device, squared, direction, points, batch):
    a_lengths, b_lengths = torch.tensor([70, 1, 99]), torch.tensor([20, 50, 3])
    a, b = with_nan_padding(surface(3, 70), a_lengths), with_nan_padding(surface(3, 50), b_lengths)
    options = dict(
        squared=squared, direction=direction, point_reduction=points, batch_reduction=batch
    )
    check(device, a, b, a_lengths=a_lengths, b_lengths=b_lengths, **options)


def test_one_point_against_one(device):
    a, b = torch.zeros(1, 1, 3, device=device), torch.tensor([[[0.0, 3, 0]]], device=device)
    assert rx.chamfer_distance(a, b) == 18
    assert rx.chamfer_distance(a, b, squared=False) == 6
    assert rx.chamfer_distance(a, b, squared=False, direction="larger") == 3


def test_equal_points_have_no_gradient_unsquared(device):
    a = surface(1, 20).to(device).requires_grad_()
    distance = rx.chamfer_distance(a, a.detach().clone(), squared=False)
    assert distance == 0 and not torch.autograd.grad(distance, a)[0].any()


@pytest.mark.parametrize("direction", ["both", "larger", "a_to_b"])
@pytest.mark.parametrize("reduction", ["mean", "sum", "max"])
def test_empty_and_broken_clouds_give_nan(device, direction, reduction):
    a, b = surface(6, 9, torch.float32).to(device), surface(6, 12, torch.float32).to(device)
    a[3, 4, 0], b[4, 11, 2] = torch.nan, torch.inf
    a.requires_grad_()
    distances, indices = rx.chamfer_distance(
        a,
        b,
        a_lengths=torch.tensor([0, 9, -1, 9, 9, 9], device=device),
        b_lengths=torch.tensor([12, 0, 0, 12, 12, 12], device=device),
        direction=direction,
        point_reduction=reduction,
        batch_reduction="none",
        return_indices=True,
    )
    assert distances.isnan().tolist() == [True] * 5 + [False]
    assert all(found.min() >= -1 and found.max() < 12 for found in indices)
    grad = torch.autograd.grad(distances.sum(), a)[0]
    assert grad[4].isnan().any() and grad[5].isfinite().all()


def test_distances_that_overflow_keep_real_indices(device):
    a, b = surface(1, 5, torch.float32).to(device), surface(1, 5, torch.float32).to(device) + 1e30
    distance, indices = rx.chamfer_distance(a, b, return_indices=True)
    assert distance.isposinf() and not indices[0].any() and not indices[1].any()


@pytest.mark.parametrize("direction", ["both", "larger"])
def test_equal_maxima_share_the_gradient(device, direction):
    a = torch.tensor([0.0, 1, 0]).view(3, 1, 1).repeat(24, 1, 3).double()
    check(device, a, torch.full_like(a, 3), direction=direction, batch_reduction="max")


def test_normals_and_weights_by_hand(fast_device):
    a, b = torch.zeros(2, 1, 3, device=fast_device), torch.ones(2, 1, 3, device=fast_device)
    b[1] = 2
    normals = dict(a_normals=b, b_normals=b.new_tensor([[[0, 0, -5]], [[1, -1, 0]]]))
    distance, term = rx.chamfer_distance(a, b, weights=b.new_tensor([1, 3]), **normals)
    assert distance.item() == pytest.approx((6 + 3 * 24) / 4)
    assert term.item() == pytest.approx((2 * (1 - 3**-0.5) + 3 * 2) / 4)
    term = rx.chamfer_distance(a, b, abs_cosine=False, batch_reduction="none", **normals)[1]
    assert term.tolist() == pytest.approx([2 * (1 + 3**-0.5), 2])
    assert rx.chamfer_distance(a, b, weights=b.new_zeros(2)) == 0


@pytest.mark.parametrize("point_reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("packed", [False, True])
def test_normals_and_weights(fast_device, point_reduction, packed):
    a, a_normals, b, b_normals = torch.randn(4, 3, 20, 3, dtype=torch.float64)
    options = dict(a_lengths=torch.tensor([20, 3, 9]), b_lengths=torch.tensor([1, 20, 7]))
    a_normals[1, 3:] = b_normals[2, 7:] = torch.nan if not packed else 1
    if packed:
        a, a_normals, b, b_normals = (x.flatten(0, 1) for x in (a, a_normals, b, b_normals))
        options = dict(a_ptr=torch.tensor([0, 7, 9, 60]), b_ptr=torch.tensor([0, 30, 59, 60]))
    options.update(
        a_normals=a_normals, b_normals=b_normals, weights=torch.tensor([0.5, 0, 2]).double()
    )
    options.update(point_reduction=point_reduction, return_indices=True)
    assert_matches_reference("chamfer_distance", fast_device, a, b, **options)
