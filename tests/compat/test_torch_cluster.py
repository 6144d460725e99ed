"""torch-cluster's documented results, and its own where it is installed."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from riconv_ext.compat import torch_cluster as ours

SQUARE = torch.tensor([[-1.0, -1], [-1, 1], [1, -1], [1, 1]])
SIDES = torch.tensor([[-1.0, 0], [1, 0]])


def pairs(edges):
    assert edges.dtype == torch.int64
    return sorted(map(tuple, edges.T.tolist()))


def draw(sizes, dimensions=3):
    batch = torch.repeat_interleave(torch.tensor(sizes))
    return torch.rand(len(batch), dimensions, dtype=torch.float64), batch


def test_the_square():
    halves = [(0, 0), (0, 1), (1, 2), (1, 3)]
    assert pairs(ours.knn(SQUARE, SIDES, 2)) == pairs(ours.radius(SQUARE, SIDES, 1.5)) == halves
    assert ours.nearest(SQUARE, SIDES).tolist() == [0, 0, 1, 1]
    assert ours.fps(SQUARE, random_start=False).tolist() == [0, 3]
    ring = [[1, 2, 0, 3, 0, 3, 1, 2], [0, 0, 1, 1, 2, 2, 3, 3]]
    assert ours.knn_graph(SQUARE, 2).tolist() == ours.radius_graph(SQUARE, 2.5).tolist() == ring
    assert ours.knn_graph(SQUARE, 2, flow="target_to_source").tolist() == ring[::-1]
    assert ours.knn_graph(SQUARE, 1, loop=True).tolist() == [[0, 1, 2, 3]] * 2
    assert ours.radius_graph(SQUARE, 2).shape == (2, 0)  # the edge of a ball is outside it


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1), st.integers(1, 5))
def test_searches_keep_to_their_cloud(sizes, dimensions):
    (x, batch_x), (y, batch_y) = (draw(each, dimensions) for each in zip(*sizes, strict=True))
    nearest, first = [], []
    for i in range(len(y)):
        own = {j: (x[j] - y[i]).norm() for j in range(len(x)) if batch_x[j] == batch_y[i]}
        nearest += [[i, j] for j in sorted(own, key=own.get)[:3]]
        first += [[i, j] for j in own if own[j] < 0.6][:3]
    assert ours.knn(x, y, 3, batch_x, batch_y).T.tolist() == nearest
    assert ours.radius(x, y, 0.6, batch_x, batch_y, 3).T.tolist() == first


def test_limits_on_neighbours_hold_among_equal_points():
    x = torch.zeros(600)
    for edges in ours.knn_graph(x, 4), ours.radius_graph(x, 1, max_num_neighbors=4):
        assert (edges[1].bincount() == 4).all() and (edges[0] != edges[1]).all()
    assert ours.radius_graph(x, 1, max_num_neighbors=10**9).shape == (2, 600 * 599)


def test_cosine():
    x, y = torch.tensor([[9.0, 0], [1, 1]]), torch.tensor([[1.0, 0.1]])
    assert ours.knn(x, y, 1)[1] == 1 and ours.knn(x, y, 1, cosine=True)[1] == 0


def test_fps_rounds_up_for_each_cloud():
    x, batch = draw([5, 0, 10])
    found = ours.fps(x, batch, 0.3, random_start=False)
    assert batch[found].tolist() == [0, 0, 2, 2, 2] and found[[0, 2]].tolist() == [0, 5]
    assert torch.equal(ours.fps(x, ratio=0.3, random_start=False, ptr=[0, 5, 5, 15]), found)
    assert batch[ours.fps(x, batch, torch.tensor([1, 1, 0.1]))].tolist() == [0] * 5 + [2]
    assert {int(ours.fps(x, batch)[0]) for _ in range(60)} == set(range(5))


def test_grid_cluster():
    pos, size = torch.tensor([[0.0, 0], [11, 9], [2, 8], [2, 2], [8, 3]]), torch.tensor([5.0, 5])
    assert ours.grid_cluster(pos, size).tolist() == [0, 5, 3, 0, 1]
    assert ours.grid_cluster(pos, size, -size, 4 * size).tolist() == [7, 15, 13, 7, 8]


def test_errors():
    with pytest.raises(ValueError, match="batch must be sorted"):
        ours.knn_graph(SQUARE, 1, torch.tensor([0, 1, 0, 1]))
    with pytest.raises(ValueError, match="none in y"):
        ours.nearest(SQUARE, SIDES, torch.tensor([0, 0, 1, 1]), torch.tensor([0, 0]))
    with pytest.raises(ValueError, match="ratio"):
        ours.fps(SQUARE, ratio=2.0)
    with pytest.raises(ValueError, match="flow"):
        ours.radius_graph(SQUARE, 1, flow="up")


@pytest.mark.parametrize("dimensions", [2, 3, 16])
def test_beside_the_peer(dimensions):
    peer = pytest.importorskip("torch_cluster")
    (x, batch_x), (y, batch_y) = draw([90, 3, 200], dimensions), draw([20, 9, 1], dimensions)
    r = 0.25 * dimensions**0.5
    for name, *arguments in [
        ("knn", x, y, 7, batch_x, batch_y),
        ("knn_graph", x, 7, batch_x),
        ("radius", x, y, r, batch_x, batch_y, 999),
        ("radius_graph", x, r, batch_x, False, 999, "target_to_source"),
    ]:
        assert pairs(getattr(ours, name)(*arguments)) == pairs(getattr(peer, name)(*arguments))
    for name, *arguments in [
        ("fps", x, batch_x, 0.3, False),
        ("nearest", x, y, batch_x, batch_y),
        ("grid_cluster", x, torch.full_like(x[0], 0.3)),
    ]:
        assert torch.equal(getattr(ours, name)(*arguments), getattr(peer, name)(*arguments))
