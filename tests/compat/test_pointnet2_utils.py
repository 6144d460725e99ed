"""pointnet2_ops' documented layouts and padding. It builds only for CUDA, so it is not run here."""

import pytest
import torch

from riconv_ext.compat import pointnet2_utils as p2


def line(*xs, device=None):
    """One cloud along the x axis."""
    return torch.tensor([[[float(x), 1, 1] for x in xs]], device=device)


def test_sampling_starts_at_point_0_and_pads_with_it(fast_device):
    found = p2.furthest_point_sample(line(0, 1, 9, 4, device=fast_device), 6)
    assert found.dtype == torch.int32 and found.tolist() == [[0, 2, 3, 1, 0, 0]]


def test_a_ball_takes_the_first_inside_and_repeats_its_first(fast_device):
    cloud, centers = line(9, 1, 0, 2, 0.5, 0.1, device=fast_device), line(0, 2, 50)
    found = p2.ball_query(1.5, 3, cloud, centers.to(fast_device))
    assert found.dtype == torch.int32
    assert found.tolist() == [[[1, 2, 4], [1, 3, 1], [0, 0, 0]]]  # 0.5 is on the second's edge
    assert p2.ball_query(1.5, 8, line(0, 1), line(1)).tolist() == [[[0, 1] + [0] * 6]]


def test_gathering_and_grouping_are_channels_first():
    features = torch.rand(2, 5, 7, dtype=torch.float64, requires_grad=True)
    idx = torch.randint(7, (2, 4, 3), dtype=torch.int32)
    grouped = p2.grouping_operation(features, idx)
    assert grouped.is_contiguous()
    assert torch.equal(grouped, torch.stack([features[b][:, idx[b]] for b in range(2)]))
    assert torch.equal(p2.gather_operation(features, idx[..., 0]), grouped[..., 0])
    assert torch.autograd.gradcheck(lambda f: p2.grouping_operation(f, idx), features)


def test_three_nn_is_unsquared_and_has_no_gradient():
    distances, idx = p2.three_nn(line(0).requires_grad_(), line(7, 3, -2, 5))
    assert distances.tolist() == [[[2, 3, 5]]] and not distances.requires_grad
    assert idx.dtype == torch.int32 and idx.tolist() == [[[2, 1, 3]]]
    distances, idx = p2.three_nn(line(0), line(2))
    assert distances.tolist() == [[[2, torch.inf, torch.inf]]] and idx.tolist() == [[[0, 0, 0]]]


def test_three_interpolate():
    features = torch.tensor([[[1.0, 10, 100], [2, 20, 200]]], requires_grad=True)
    weight = torch.tensor([[[0.5, 0.25, 0.25]]], requires_grad=True)
    out = p2.three_interpolate(features, torch.tensor([[[2, 0, 0]]], dtype=torch.int32), weight)
    assert out.tolist() == [[[50.5], [101]]]
    out.sum().backward()
    assert features.grad.tolist() == [[[0.5, 0, 0.5]] * 2] and weight.grad is None


def test_the_grouping_modules():
    cloud, centers, features = line(0, 5, 6), line(5), torch.tensor([[[7.0, 8, 9]]])
    grouped = p2.QueryAndGroup(2, 2)(cloud, centers, features)
    assert grouped.tolist() == [[[[0, 1]], [[0, 0]], [[0, 0]], [[8, 9]]]]
    assert torch.equal(p2.QueryAndGroup(2, 2)(cloud, centers), grouped[:, :3])
    assert torch.equal(p2.QueryAndGroup(2, 2, False)(cloud, centers, features), grouped[:, 3:])
    with pytest.raises(ValueError, match="must be features"):
        p2.QueryAndGroup(2, 2, False)(cloud, centers)
    whole = p2.GroupAll()(cloud, None, features)
    assert whole.tolist() == [[[[0, 5, 6]], [[1, 1, 1]], [[1, 1, 1]], [[7, 8, 9]]]]
    assert torch.equal(p2.GroupAll(False)(cloud, None, features), whole[:, 3:])
    assert torch.equal(p2.GroupAll()(cloud, None), whole[:, :3])


def test_channels_first_clouds_are_refused():
    xyz = torch.rand(2, 3, 50)
    for call in (
        lambda: p2.furthest_point_sample(xyz, 8),
        lambda: p2.ball_query(0.2, 4, xyz, xyz),
        lambda: p2.three_nn(xyz, xyz),
    ):
        with pytest.raises(ValueError, match="transpose"):
            call()
