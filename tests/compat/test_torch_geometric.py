"""PyTorch Geometric's own functions and layers, with no other extension."""

import pytest
import torch
from support import HAS_TORCHSCRIPT

import riconv_ext as rx

if not HAS_TORCHSCRIPT:
    pytest.skip("PyTorch Geometric cannot be imported without TorchScript", allow_module_level=True)
gnn = pytest.importorskip("torch_geometric.nn")

BATCH = torch.repeat_interleave(torch.tensor([40, 25]))


@pytest.fixture(autouse=True)
def _on_our_ops():
    rx.compat.use_in_torch_geometric()


def distances(x):
    """Infinite between clouds."""
    return (x[:, None] - x).norm(dim=2).masked_fill(BATCH[:, None] != BATCH, torch.inf)


def test_functions():
    x = torch.rand(65, 3)
    samples = gnn.fps(x, BATCH, 0.2, random_start=False)
    assert BATCH[samples].tolist() == [0] * 8 + [1] * 5
    assert samples[1] == distances(x)[0, :40].argmax()
    inside = distances(x) < 0.3
    balls = gnn.radius(x, x[samples], 0.3, BATCH, BATCH[samples])
    assert torch.equal(balls, inside[samples].nonzero().T)
    inside.fill_diagonal_(False)
    assert torch.equal(gnn.radius_graph(x, 0.3, BATCH), inside.nonzero().T.flip(0))
    order = distances(x).argsort()
    assert torch.equal(gnn.knn_graph(x, 4, BATCH)[0], order[:, 1:5].flatten())
    assert torch.equal(gnn.knn(x, x, 4, BATCH, BATCH)[1], order[:, :4].flatten())
    nearest = gnn.nearest(x, x[samples], BATCH, BATCH[samples])
    assert torch.equal(nearest, distances(x)[:, samples].argmin(1))
    assert torch.equal(gnn.voxel_grid(x, 9.0, BATCH), BATCH)
    torch.testing.assert_close(gnn.knn_interpolate(x, x, x, BATCH, BATCH), x)


def test_dynamic_edge_conv_searches_feature_space():
    x, linear = torch.rand(65, 16, requires_grad=True), torch.nn.Linear(32, 8)
    got = gnn.DynamicEdgeConv(linear, k=5)(x, BATCH)
    neighbours = x[distances(x).argsort()[:, :5]]
    own = x[:, None].expand_as(neighbours)
    want = linear(torch.cat([own, neighbours - own], 2)).amax(1)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), x) for out in (got, want)))


def test_other_layers_that_search():
    x = torch.rand(65, 3)
    assert gnn.XConv(3, 8, dim=3, kernel_size=4, hidden_channels=4)(x, x, BATCH).shape == (65, 8)
    assert gnn.GravNetConv(3, 8, 4, 6, k=4)(x, BATCH).shape == (65, 8)
