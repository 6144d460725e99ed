import math

import pytest
import torch
from support import (
    assert_close,
    assert_matches_reference,
    lattice,
    rotated,
    surface,
    with_nan_padding,
)

import riconv_ext as rx


@pytest.mark.parametrize("axis", ["center", "local"])
@pytest.mark.parametrize(
    ("size", "k", "bins"),
    [(1, 1, 1), (40, 2, 3), (100, 16, 1), (300, 33, 2), (1100, 64, 4), (400, 300, 40)],
)
def test_matches_reference(device, dtype, axis, size, k, bins):
    points = surface(2, size, dtype)
    assert_matches_reference("group", device, points, points[:, :7], k=k, bins=bins, axis=axis)


@pytest.mark.parametrize("geometry", ["principal", "distances", "angles", "coordinates"])
def test_other_geometries_on_ragged_batches(device, geometry):
    lengths, asked = torch.tensor([60, 7, 0]), torch.tensor([4, 9, 9])
    points = with_nan_padding(surface(3, 60), lengths)
    queries = with_nan_padding(surface(3, 9), asked)
    frame = rx.rotations.random(3).double() if geometry == "principal" else None
    options = dict(geometry=geometry, frame=frame, lengths=lengths, query_lengths=asked)
    assert_matches_reference("group", device, points, queries, k=12, bins=3, **options)


def test_gradient_reaches_the_default_frame(device):
    assert_matches_reference("group", device, surface(2, 30), k=8, bins=2, geometry="principal")


def test_features_worked_by_hand(device):
    points = torch.tensor([[[0.0, 0, 0], [3, 0, 0], [0, 3, 0]]], device=device)
    features, indices, offsets = rx.group(points, points[:, :1], k=3, bins=3, axis="local")
    side = [3, math.sqrt(5), math.sqrt(0.5), 1 / math.sqrt(10)]
    assert_close(features[0, 0], torch.tensor([[0, math.sqrt(2), 0, -1], side, side]))
    assert indices.tolist() == [[[0, 1, 2]]] and offsets.tolist() == [[[0, 1, 1, 3]]]


def test_balanced_neighbours_refer_to_the_farthest(device):
    points = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [-1, 0, 0], [0, 2, 0], [0, -2, 0]]]).double()
    assert_matches_reference("group", device, points, points[:, :1], k=5, bins=2)
    features, indices, _ = rx.group(points.to(device), points[:, :1].to(device), k=5, bins=1)
    assert indices[0, 0, 3] == 3 and features[0, 0, 3].tolist() == [2, 0, 1, 0]


def test_a_query_just_off_a_point_is_as_if_on_it(device):
    points = surface(1, 80, torch.float32).to(device)
    near = (points[:, :5] + 1e-7).requires_grad_()
    features = rx.group(points, near, k=16, bins=2).features
    assert_close(features, rx.group(points, points[:, :5], k=16, bins=2).features, 1e-4)
    assert torch.autograd.grad(features.sum(), near)[0].abs().max() < 1e4


@pytest.mark.parametrize("geometry", ["paper", "principal"])
@pytest.mark.parametrize("keep", [(1, 1, 1), (1, 1, 0), (1, 0, 0), (0, 0, 0)], ids=str)
def test_lattices_planes_lines_and_single_points_are_finite(device, keep, geometry):
    points = (lattice(1, 40, 3) * torch.tensor(keep)).to(device).requires_grad_()
    features = rx.group(points, k=9, bins=2, geometry=geometry).features
    assert features.isfinite().all()
    assert torch.autograd.grad(features.sum(), points)[0].isfinite().all()
    assert torch.equal(features, rx.group(points, k=9, bins=2, geometry=geometry).features)


def test_a_face_seen_square_on_is_one_bin_in_any_pose(device):
    face = torch.cat(
        [surface(8, 30, torch.float32) * torch.tensor([1, 1, 0]), torch.zeros(8, 1, 3)], 1
    )
    face[:, -1] = face[:, 0] + torch.tensor([0, 0, 5])
    face = rotated(face).to(device)
    offsets = rx.group(face, face[:, :1], k=30, bins=2, center=face[:, -1]).offsets
    assert offsets[:, 0].tolist() == [[0, 30, 30]] * 8


def test_a_centre_that_is_not_finite_shows(device):
    points = surface(2, 50, torch.float32)
    points[0, 49] = torch.nan
    got = rx.group(points.to(device), points[:, :4].to(device), k=8, bins=2)
    for ours, theirs in zip(
        got, rx.reference.group(points, points[:, :4], k=8, bins=2), strict=True
    ):
        assert_close(ours, theirs)
    assert got.features[0].isnan().all() and got.features[1].isfinite().all()


def test_principal_frame(device, dtype):
    points, lengths = rotated(surface(4, 50, dtype)), torch.tensor([50, 20, 1, 0])
    frame = rx.principal_frame(points.to(device), lengths=lengths.to(device)).cpu()
    want = rx.reference.principal_frame(points.double(), lengths=lengths)
    assert_close((frame.double() @ want.mT)[:2].abs().to(dtype), torch.eye(3).expand(2, 3, 3))
    assert_close(frame @ frame.mT, torch.eye(3).expand(4, 3, 3))


def test_the_centroid_clamps_its_lengths(fast_device):
    points = surface(4, 9)
    got = rx.centroid(points.to(fast_device), lengths=torch.tensor([10, 4, 0, -1]).to(fast_device))
    zero = torch.zeros(3).double()
    assert_close(got, torch.stack([points[0].mean(0), points[1, :4].mean(0), zero, zero]))
