import copy
import pickle

import pytest
import torch
from support import assert_close, flatten, lattice

import riconv_ext as rx

SEARCHES = {
    "knn": lambda queries, points, **layout: rx.knn(queries, points, 5, **layout),
    "knn, many": lambda queries, points, **layout: rx.knn(queries, points, 40, radius=7, **layout),
    "ball_query": lambda queries, points, **layout: rx.ball_query(queries, points, 4, 6, **layout),
    "group": lambda queries, points, **layout: rx.group(points, queries, k=6, bins=2, **layout),
}


def assert_same(got, want):
    for ours, theirs in zip(flatten(got), flatten(want), strict=True):
        assert torch.equal(ours, theirs)


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_gives_what_its_points_give(device, dtype, search):
    points, queries = lattice(2, 4000, 50, dtype).to(device), lattice(2, 9, 60, dtype).to(device)
    lengths = torch.tensor([3999, 30], device=device)
    want = search(queries, points, lengths=lengths)
    assert_same(search(queries, rx.Index(points, lengths=lengths)), want)

    points, queries = points.flatten(0, 1), queries.flatten(0, 1)
    ptr = torch.tensor([0, 7, 7, 3500, 8000], device=device)
    asked = torch.tensor([0, 2, 3, 11, 18], device=device)
    want = search(queries, points, ptr=ptr, query_ptr=asked)
    assert_same(search(queries, rx.Index(points, ptr=ptr), query_ptr=asked), want)


@pytest.mark.parametrize("dimensions", [2, 3, 7])
def test_every_search_takes_one(fast_device, dimensions):
    points = torch.rand(5000, dimensions, device=fast_device)
    index, values = rx.Index(points), torch.rand(5000, 2, device=fast_device)
    assert_same(rx.knn(points, index, 3), rx.knn(points, points, 3))
    assert_same(rx.radius_search(points[:9], index, 0.2), rx.radius_search(points[:9], points, 0.2))
    assert_same(rx.interpolate(values, index, points[:9]), values[:9])
    if dimensions == 3:
        assert_same(rx.estimate_normals(index, 9), rx.estimate_normals(points, 9))


def test_gradients_reach_its_points_on_every_search(fast_device):
    points = torch.rand(5000, 3, device=fast_device, requires_grad=True)
    index, queries = rx.Index(points), torch.rand(9, 3, device=fast_device)
    want = torch.autograd.grad(rx.knn(queries, points, 4)[0].sum(), points)[0]
    for _ in range(2):
        assert_close(torch.autograd.grad(rx.knn(queries, index, 4)[0].sum(), points)[0], want)


@pytest.mark.parametrize(
    "how", ["in place", "through a view", "in inference mode", "data", "numpy"]
)
def test_changed_points_are_refused(how):
    with torch.inference_mode(how == "in inference mode"):
        points = torch.rand(5000, 3)
        points[0] = torch.nan
        index = rx.Index(points)
        rx.knn(points[:9], index, 2)
        if how == "data":
            points.data.mul_(2)
        elif how == "numpy":
            points.numpy()[:, 1] += 1
        else:
            (points.view(-1) if how == "through a view" else points)[4321] = 7
        with pytest.raises(RuntimeError, match="changed in place"):
            rx.knn(points[:9], index, 2)


def test_copies_and_compiles():
    points, queries = torch.rand(5000, 3), torch.rand(9, 3)
    index, want = rx.Index(points), rx.knn(queries, points, 4)
    for other in copy.deepcopy(index), pickle.loads(pickle.dumps(index)):
        assert_same(rx.knn(queries, other, 4), want)
    search = torch.compile(lambda q: rx.knn(q, index, 4), backend="aot_eager", fullgraph=True)
    assert_same(search(queries), want)
