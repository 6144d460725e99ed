import pytest
import torch
from support import assert_close, surface, with_nan_padding

import riconv_ext as rx


def same_axes(got, want):
    """The least agreement of an axis with its best match, whatever their order and signs."""
    return (got.cpu().double() @ want.cpu().double().mT).abs().amax(2).min()


@pytest.mark.parametrize("k", [3, 16])
def test_equals_the_reference(device, dtype, k):
    lengths = torch.tensor([150, 77, 9], device=device)
    points = with_nan_padding(surface(3, 150, dtype).to(device), lengths)
    got, want = (op(points, k=k, lengths=lengths) for op in (rx.box_frame, rx.reference.box_frame))
    assert same_axes(got, want) > 1 - (1e-12 if dtype == torch.float64 else 1e-5)


def test_finds_a_cubes_axes_which_the_principal_frame_cannot(fast_device):
    rays = torch.rand(4, 2000, 3) * 2 - 1
    rotations = rx.rotations.random(4)
    cubes = rx.rotations.rotate(rays / rays.abs().amax(2, keepdim=True), rotations) * 40 + 9
    assert same_axes(rx.box_frame(cubes.to(fast_device)), rotations.mT) > 0.998
    assert same_axes(rx.principal_frame(cubes), rotations.mT) < 0.95


def test_degenerate_clouds_get_orthonormal_axes(device):
    keep = torch.tensor([[1, 1, 0], [1, 0, 0], [0, 0, 0], [1, 1, 1], [1, 1, 1]])
    points = (torch.rand(5, 12, 3) * keep[:, None]).to(device).requires_grad_()
    frame = rx.box_frame(points, lengths=torch.tensor([12, 12, 12, 1, 0], device=device))
    assert_close(frame @ frame.mT, torch.eye(3).expand(5, 3, 3))
    assert not frame.requires_grad and rx.box_frame(points[:0]).shape == (0, 3, 3)
