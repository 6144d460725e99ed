import pytest
import torch
import torch.nn.functional as F
from support import assert_close, assert_matches_reference, surface, with_nan_padding

import riconv_ext as rx


@pytest.mark.parametrize("toward", [(3,), (2, 3), (2, 61, 3)])
def test_matches_reference_with_gradients(device, toward):
    toward = torch.randn(toward, dtype=torch.float64)
    assert_matches_reference("estimate_normals", device, surface(2, 61), 9, toward=toward)


@pytest.mark.parametrize("radius", [None, 0.6])
def test_padding_and_a_radius(device, dtype, radius):
    lengths, toward = torch.tensor([150, 101, 0]), torch.tensor([1.0, 2, 3])
    points = with_nan_padding(surface(3, 150, dtype), lengths)
    options = dict(radius=radius, lengths=lengths.to(device), toward=toward.to(device))
    found = rx.estimate_normals(points.to(device), 70, **options)
    options.update(lengths=lengths, toward=toward.double())
    assert_close(found, rx.reference.estimate_normals(points.double(), 70, **options))


def test_a_sphere_at_survey_coordinates(fast_device):
    radial = F.normalize(torch.randn(20000, 3, dtype=torch.float64, device=fast_device))
    found = rx.estimate_normals(5e6 + radial, 16, toward=(5e6, 5e6, 5e6))
    assert (found * radial).sum(1).max() < -0.998


def test_asking_for_a_gradient_keeps_the_signs(fast_device):
    points = surface(1, 200).to(fast_device)
    assert_close(
        rx.estimate_normals(points.clone().requires_grad_(), 8), rx.estimate_normals(points, 8)
    )


@pytest.mark.parametrize("spread", [(1, 1, 0), (1, 0, 0), (0, 0, 0)], ids=["flat", "line", "point"])
def test_degenerate_neighbourhoods(device, spread):
    spread = torch.tensor(spread, device=device)
    points = (torch.rand(30, 3, device=device) * spread).requires_grad_()
    normals = rx.estimate_normals(points, 5)
    assert_close(normals.norm(dim=1), torch.ones(30))
    assert not (normals * spread).any()
    assert torch.autograd.grad(normals.sum(), points)[0].isfinite().all()


@pytest.mark.parametrize("radius", [None, 1])
def test_a_hole_has_no_normal_and_spoils_no_other(device, radius):
    points = surface(1, 40, torch.float32)[0].to(device)
    points[7, 1] = torch.nan
    spoiled = rx.estimate_normals(points, 6, radius=radius).isnan().any(1)
    assert spoiled.nonzero().tolist() == [[7]]
