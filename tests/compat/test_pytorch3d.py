"""PyTorch3D's documented results and padding."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from riconv_ext.compat import pytorch3d as p3d


def lines(*clouds):
    return torch.tensor([[[float(x), 0] for x in cloud] for cloud in clouds])


P1, LENGTHS1 = lines([0, 4], [1, 99]), torch.tensor([2, 1])
P2, LENGTHS2 = lines([5, 1, 2], [7, 3, 99]), torch.tensor([3, 2])


def test_knn_points_pads_with_zeros():
    found = p3d.knn_points(P1, P2, LENGTHS1, LENGTHS2, K=3, return_nn=True)
    assert found.idx.tolist() == [[[1, 2, 0], [0, 2, 1]], [[1, 0, 0], [0, 0, 0]]]
    assert found.dists.tolist() == [[[1, 4, 25], [1, 4, 9]], [[4, 36, 0], [0, 0, 0]]]
    assert found.knn[1, 0, :, 0].tolist() == [3, 7, 0]
    assert torch.equal(found.knn, p3d.knn_gather(P2, found.idx, LENGTHS2))
    dists, idx, knn = p3d.knn_points(P1, P2, K=4)
    assert dists[0, 0].tolist() == [1, 4, 25, 0] and idx[0, 0, 3] == 0 and knn is None
    assert p3d.knn_points(P2, P2, None, LENGTHS2).dists[1, 2] == 92**2


def test_ball_query_takes_the_first_and_pads_with_minus_one():
    found = p3d.ball_query(P1, P2, LENGTHS1, LENGTHS2, K=2, radius=3.5)
    assert found.idx.tolist() == [[[1, 2], [0, 1]], [[1, -1], [-1, -1]]]
    assert found.dists.tolist() == [[[1, 4], [1, 9]], [[4, 0], [0, 0]]]
    assert found.knn[1, :, :, 0].tolist() == [[3, 0], [0, 0]]
    assert p3d.ball_query(P1, P2).idx.shape == (2, 2, 500)


@pytest.mark.parametrize("search", [p3d.knn_points, p3d.ball_query])
def test_padding_has_no_gradient(search):
    clouds = [each.double().requires_grad_() for each in (P1 / 32, P2 / 32)]
    assert torch.autograd.gradcheck(lambda *p: search(*p, LENGTHS1, LENGTHS2, K=4).dists, clouds)


def test_sample_farthest_points():
    points, idx = p3d.sample_farthest_points(P2, LENGTHS2, K=4)
    assert idx.tolist() == [[0, 1, 2, -1], [0, 1, -1, -1]]
    assert points[1, :, 0].tolist() == [7, 3, 0, 0]
    for counts in [1, 2], torch.tensor([1, 2]):
        assert p3d.sample_farthest_points(P2, K=counts)[1].tolist() == [[0, -1], [0, 2]]
    starts = p3d.sample_farthest_points(P2.repeat(50, 1, 1), LENGTHS2.repeat(50), 1, True)[1]
    assert starts[::2].unique().tolist() == [0, 1, 2] and starts[1::2].unique().tolist() == [0, 1]


def one_way(x, y, x_normals, y_normals, abs_cosine):
    distances, nearest = (x[:, None] - y).square().sum(2).min(1)
    cosines = F.cosine_similarity(x_normals, y_normals[nearest])
    return torch.stack([distances, 1 - (cosines.abs() if abs_cosine else cosines)])


@pytest.mark.parametrize("point_reduction", ["mean", "sum"])
@pytest.mark.parametrize("batch_reduction", ["mean", "sum", None])
@pytest.mark.parametrize("single", [False, True])
def test_chamfer_distance(point_reduction, batch_reduction, single):
    x, x_normals, y, y_normals = torch.randn(4, 3, 9, 3)
    lengths, weights = torch.tensor([[9, 4, 0], [5, 9, 0]]), torch.tensor([2.0, 0.5, 1])
    want = torch.zeros(2, 3)
    for b, (n, m) in enumerate(lengths.T[:2]):
        clouds = [(x[b, :n], x_normals[b, :n]), (y[b, :m], y_normals[b, :m])]
        for (p, p_normals), (q, q_normals) in [clouds, clouds[::-1]][: 2 - single]:
            terms = one_way(p, q, p_normals, q_normals, abs_cosine=single)
            want[:, b] += weights[b] * getattr(terms, point_reduction)(1)
    want = {"mean": want.sum(1) / 3.5, "sum": want.sum(1), None: want}[batch_reduction]
    reductions = batch_reduction, point_reduction
    x.requires_grad_()
    got = p3d.chamfer_distance(
        x, y, *lengths, x_normals, y_normals, weights, *reductions, 2, single, single
    )
    torch.testing.assert_close(torch.stack(got), want)
    assert torch.autograd.grad(got[0].sum(), x)[0].isfinite().all()


def test_chamfer_distance_unreduced_as_a_maximum_and_of_pointclouds():
    x, y = lines([0, 4]), lines([1])
    assert p3d.chamfer_distance(x, y) == (6, None)
    assert p3d.chamfer_distance(x, y, point_reduction="max") == (9, None)
    assert p3d.chamfer_distance(x, y, weights=torch.zeros(1)) == (0, None)
    (forward, backward), _ = p3d.chamfer_distance(x, y, batch_reduction=None, point_reduction=None)
    assert forward.tolist() == [[1, 9]] and backward.tolist() == [[1]]
    clouds = SimpleNamespace(
        points_padded=lambda: x,
        num_points_per_cloud=lambda: torch.tensor([1]),
        normals_padded=lambda: None,
    )
    assert p3d.chamfer_distance(clouds, y) == (2, None)
    with pytest.raises(ValueError, match="batch_reduction"):
        p3d.chamfer_distance(x, y, point_reduction=None)


@pytest.mark.parametrize("function", [p3d.knn_points, p3d.chamfer_distance])
def test_the_l1_norm_is_refused(function):
    with pytest.raises(NotImplementedError, match="norm=1"):
        function(P1, P2, norm=1)
