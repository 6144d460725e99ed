"""A packed batch gives what its clouds give one by one."""

import itertools

import pytest
import torch
from every_op import Neighborhoods
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, assert_matches_reference, flatten, lattice, scrambled, surface

import riconv_ext as rx

PTR, QUERY_PTR = torch.tensor([0, 70, 70, 73, 200, 240]), torch.tensor([0, 9, 12, 20, 20, 53])
BOTH = dict(ptr=PTR, query_ptr=QUERY_PTR)


def ptr_of(sizes):
    return torch.tensor([0, *itertools.accumulate(sizes)])


def clouds(dtype=torch.float64):
    return surface(1, 53, dtype)[0], surface(1, 240, dtype)[0]


@pytest.mark.parametrize("dimensions", [3, 6])
def test_searches(device, dtype, dimensions):
    queries, points = (x.repeat(1, dimensions // 3) for x in clouds(dtype))
    assert_matches_reference("knn", device, queries, points, 5, **BOTH)
    assert_matches_reference("ball_query", device, queries, points, 0.4, 5, **BOTH)
    assert_matches_reference("radius_search", device, queries, points, 0.4, **BOTH)
    assert_matches_reference("interpolate", device, points.sin(), points, queries, **BOTH)


@pytest.mark.parametrize("count", [6, [9, 2, 5, 0, 40], torch.tensor([70, 0, 1, 3, 2])], ids=str)
@pytest.mark.parametrize("dimensions", [3, 6])
def test_sampling(device, count, dimensions):
    points, start = clouds()[1].repeat(1, dimensions // 3), torch.tensor([5, 0, 9, 1, 39])
    assert_matches_reference("farthest_point_sample", device, points, count, start=start, ptr=PTR)


@pytest.mark.parametrize("geometry", ["paper", "principal", "coordinates"])
def test_group(device, geometry):
    queries, points = clouds()
    options = dict(k=6, bins=2, geometry=geometry, ptr=ptr_of([70, 0, 5, 125, 40]))
    assert_matches_reference("group", device, points, queries, query_ptr=QUERY_PTR, **options)


@pytest.mark.parametrize("point_reduction", ["mean", "max", "none"])
@pytest.mark.parametrize("dimensions", [3, 6])
def test_chamfer(device, point_reduction, dimensions):
    a, b = (x.repeat(1, dimensions // 3) for x in clouds())
    options = dict(a_ptr=ptr_of([1, 40, 12]), b_ptr=ptr_of([200, 1, 39]), return_indices=True)
    options.update(point_reduction=point_reduction, batch_reduction="none")
    assert_matches_reference("chamfer_distance", device, a, b, **options)


def test_chamfer_of_an_empty_cloud_is_nan(device):
    a, b = (x.to(device) for x in clouds())
    options = dict(a_ptr=QUERY_PTR.to(device), b_ptr=PTR.to(device), batch_reduction="none")
    assert rx.chamfer_distance(a, b, **options).isnan().tolist() == [
        False,
        True,
        False,
        True,
        False,
    ]


def test_centroid_frame_and_normals(device):
    points, ptr = surface(1, 1500)[0].to(device), ptr_of([513, 0, 900, 87]).to(device)
    assert_matches_reference("centroid", device, points, ptr=ptr)
    frames, boxes = rx.principal_frame(points, ptr=ptr), rx.box_frame(points, k=3, ptr=ptr)
    for b in 0, 2, 3:
        cloud = points[ptr[b] : ptr[b + 1]]
        assert_close(frames[b], rx.principal_frame(cloud))
        assert_close(boxes[b], rx.box_frame(cloud, k=3))
    options = dict(toward=torch.randn(2, 3, dtype=torch.float64), ptr=ptr_of([25, 35]))
    assert_matches_reference("estimate_normals", device, points[:60], 7, **options)


def test_one_cloud_1000_times_the_others(device):
    sizes = [17, 17000, 0, 17]
    points, ptr = lattice(1, sum(sizes), 60)[0].to(device), ptr_of(sizes).to(device)
    queries, asked = lattice(1, 200, 60)[0].to(device), ptr_of([3, 190, 2, 5]).to(device)
    distances, indices = rx.knn(queries, points, 4, ptr=ptr, query_ptr=asked)
    picks = rx.farthest_point_sample(points, [3, 190, 2, 5], ptr=ptr)
    for b in 0, 1, 3:
        cloud, rows = points[ptr[b] : ptr[b + 1]], slice(asked[b], asked[b + 1])
        want = rx.knn(queries[rows], cloud, 4)
        assert torch.equal(distances[rows], want[0]) and torch.equal(
            indices[rows], want[1] + ptr[b]
        )
        assert torch.equal(picks[rows], rx.farthest_point_sample(cloud, len(want[0])) + ptr[b])


@given(st.lists(st.tuples(st.integers(0, 90), st.integers(0, 40)), max_size=6), st.integers(1, 40))
def test_any_sizes(sizes, k):
    ptr, query_ptr = (ptr_of(pair[side] for pair in sizes) for side in range(2))
    points, queries = lattice(1, ptr[-1])[0], lattice(1, query_ptr[-1])[0]
    assert_matches_reference("knn", "cpu", queries, points, k, ptr=ptr, query_ptr=query_ptr)
    assert_matches_reference(
        "ball_query", "cpu", queries, points, 2, k, ptr=ptr, query_ptr=query_ptr
    )


def test_no_ptr_is_one_cloud(fast_device):
    queries, points = (x.to(fast_device) for x in clouds(torch.float32))
    layer, dense = rx.nn.RIConv(3, 8, 6, 2).to(fast_device), rx.nn.Dense(3, 8).to(fast_device)
    for op in (
        lambda q, p: rx.knn(q, p, 3)[1],
        lambda q, p: rx.gather(p, rx.farthest_point_sample(p, 9)),
        lambda q, p: rx.bin_pool(p, rx.group(p, q, k=5, bins=2)),
        lambda q, p: rx.lift_pool(rx.group(p, q, k=5, bins=2), layer.lift),
        lambda q, p: rx.chamfer_distance(q, p, point_reduction="none")[1],
        lambda q, p: rx.centroid(p),
        lambda q, p: rx.principal_frame(p),
        lambda q, p: rx.dense_max(p, dense),
        lambda q, p: dense(p),
        lambda q, p: layer(p, p, q),
    ):
        assert_close(op(queries, points), op(queries[None], points[None])[0])


@pytest.mark.parametrize("radius", [None, 0.3])
def test_layers(device, radius):
    queries, points = clouds()
    lift, weight = scrambled(rx.nn.Lift()).double(), torch.randn(5, 67, 2, dtype=torch.float64)
    options = dict(k=6, lift=lift, radius=radius, **BOTH)
    assert_matches_reference("riconv", device, points, points.cos(), queries, weight, **options)
    dense = scrambled(rx.nn.Dense(3, 20)).double().train(radius is None)
    assert_matches_reference("dense_max", device, points, dense, ptr=PTR)


def test_a_layer_gives_what_it_gives_padded(fast_device):
    points, ptr = clouds()[1].to(fast_device), PTR.to(fast_device)
    padded = torch.nn.utils.rnn.pad_sequence(points.split(PTR.diff().tolist()), batch_first=True)
    layer = rx.nn.RIConv(3, 8, 6, 2, radius=0.3).to(fast_device, torch.float64)
    want = layer(padded, padded, lengths=ptr.diff())
    want = torch.cat([rows[:size] for rows, size in zip(want, PTR.diff(), strict=True)])
    assert_close(layer(points, points, ptr=ptr), want)


@pytest.mark.parametrize(
    ("ptr", "words"),
    [([0, 9, 5, 20], "falls to 5"), ([0, 9, 21], "ends at 21"), ([-3, 9, 20], "starts at -3")],
)
@pytest.mark.parametrize(
    "op",
    [
        lambda p, ptr: rx.knn(p, p, 2, ptr=ptr),
        lambda p, ptr: rx.knn(p.repeat(1, 2), p.repeat(1, 2), 2, ptr=ptr.sort()[0], query_ptr=ptr),
        lambda p, ptr: rx.radius_search(p, p, 1, ptr=ptr),
        lambda p, ptr: rx.farthest_point_sample(p, 2, ptr=ptr),
        lambda p, ptr: rx.chamfer_distance(p, p, a_ptr=ptr, b_ptr=ptr),
        lambda p, ptr: rx.voxel_downsample(p, 1, ptr=ptr),
        lambda p, ptr: rx.centroid(p, ptr=ptr),
        lambda p, ptr: rx.Index(p, ptr=ptr),
        lambda p, ptr: rx.dense_max(p, rx.nn.Dense(3, 4), ptr=ptr),
    ],
)
def test_a_bad_ptr_is_an_error(op, ptr, words):
    with pytest.raises(ValueError, match=f"from 0 to the number of points, 20.*{words}"):
        op(torch.rand(20, 3), torch.tensor(ptr))


def test_dense_max_over_several_slabs(fast_device, monkeypatch):
    for budget in "_CPU_ELEMENTS", "_GPU_ELEMENTS":
        monkeypatch.setattr(f"riconv_ext.ops.slabs.{budget}", 20 * 33)
    dense = scrambled(rx.nn.Dense(3, 20)).double()
    assert_matches_reference("dense_max", fast_device, clouds()[1], dense, ptr=PTR)
    dense.register_forward_hook(lambda *_: None)  # which it cannot fuse
    points = clouds()[1]
    want = rx.reference.dense_max(points, dense, ptr=PTR)
    assert_close(rx.dense_max(points, dense, ptr=PTR), want)


def test_compiles_whole():
    layer, dense = rx.nn.RIConv(3, 4, 6, 2, radius=0.5).eval(), rx.nn.Dense(4, 4).eval()

    def network(queries, points):
        pooled = rx.dense_max(layer(points, points, queries, **BOTH), dense, ptr=QUERY_PTR)
        picks = rx.farthest_point_sample(points, [3, 0, 2, 5, 1], ptr=PTR)
        balls = rx.ball_query(queries, points, 0.3, 4, **BOTH)
        return pooled, picks, *balls, extra(points[None])

    extra, inputs = Neighborhoods(), clouds(torch.float32)
    got, want = (
        torch.compile(network, backend="aot_eager", fullgraph=True)(*inputs),
        network(*inputs),
    )
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours, theirs)
    gradients = (torch.autograd.grad(found[-1].sum(), extra.shift)[0] for found in (got, want))
    assert_close(*gradients)


def test_a_device_without_kernels(monkeypatch):
    (queries, points), layer = clouds(), rx.nn.RIConv(3, 4, 6, 2, radius=0.5).double().eval()
    dense, ptr = rx.nn.Dense(3, 4).double().eval(), ptr_of([100, 140])

    def run():
        return flatten(
            [
                rx.knn(queries, rx.Index(points, ptr=PTR), 4, radius=0.3, query_ptr=QUERY_PTR),
                rx.ball_query(queries[:, :2], points[:, :2], 0.3, 4),
                rx.radius_search(queries, points, 0.3, **BOTH),
                rx.farthest_point_sample(points, [3, 0, 2, 5, 1], ptr=PTR),
                rx.interpolate(points, points, queries, **BOTH),
                rx.voxel_downsample(points, 0.3, ptr=PTR),
                rx.estimate_normals(points, 8, toward=(1, 2, 3), ptr=ptr),
                rx.chamfer_distance(queries, points, a_ptr=ptr_of([3, 50]), b_ptr=ptr),
                rx.dense_max(points, dense, ptr=PTR),
                layer(points, points, queries, **BOTH),
            ]
        )

    want = run()
    monkeypatch.setattr("riconv_ext.native.has_kernels", lambda tensor: False)
    for ours, theirs in zip(run(), want, strict=True):
        assert_close(ours, theirs)
