import pytest
import torch
from support import assert_matches_reference, surface

import riconv_ext as rx


@pytest.mark.parametrize(("count", "size"), [(0, 1), (1, 1), (333, 0.1), (333, 9), (20000, 0.03)])
def test_matches_reference(device, dtype, count, size):
    assert_matches_reference("voxel_downsample", device, surface(1, count, dtype)[0], size)


def test_clouds_share_no_voxel(device):
    points, ptr = surface(1, 90)[0].repeat(2, 1), torch.tensor([0, 0, 90, 90, 91, 180])
    assert_matches_reference("voxel_downsample", device, points, 0.3, ptr=ptr)
    assert_matches_reference("voxel_downsample", device, points[:, :2], 0.3, ptr=ptr)


def test_cells_are_floors_in_order_of_their_first_points(device):
    points = torch.tensor([[0.5], [-0.5], [-0.0], [-1.0], [1.0]], device=device)
    centroids, voxels, ptr = rx.voxel_downsample(points, 1)
    assert centroids.tolist() == [[0.25], [-0.75], [1.0]]
    assert voxels.tolist() == [0, 1, 0, 1, 2] and ptr.tolist() == [0, 3]


def test_millimetres_over_100_km(device, dtype):
    spacing = 2.0**-7  # float32's, at this distance
    points = (1e5 + spacing * torch.cartesian_prod(*[torch.arange(6.0)] * 3)).to(device, dtype)
    points = torch.cat([points, -points])
    centroids, voxels, _ = rx.voxel_downsample(points.repeat(2, 1), 1e-3)
    assert torch.equal(centroids, points)
    assert voxels.tolist() == list(range(len(points))) * 2


def test_points_that_are_not_finite_spoil_one_voxel(device):
    points = torch.rand(5, 3, device=device)
    points[1, 0], points[3, 2] = torch.nan, -torch.inf
    centroids, voxels, _ = rx.voxel_downsample(points, 1)
    assert voxels.tolist() == [0, 1, 0, 1, 0]
    assert centroids.isfinite().all(1).tolist() == [True, False]


def test_the_number_of_threads_changes_nothing():
    points, before = torch.randn(50000, 3), torch.get_num_threads()
    results = []
    for threads in 1, 3, before:
        torch.set_num_threads(threads)
        results.append(rx.voxel_downsample(points, 0.2))
    assert all(map(torch.equal, results[0], results[1], strict=True))


def test_deterministic_mode(device, dtype, deterministic):
    points = torch.randn(3000, 3, dtype=dtype)
    assert_matches_reference("voxel_downsample", device, points, 0.7)
