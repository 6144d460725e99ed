"""The ops' targets: each is the least ratio to the fastest peer, on a CPU and on a GPU."""

import compare
import peers
import pytest
import torch
from compare import pick_target

import riconv_ext as rx

sample_peers = pytest.mark.parametrize("contender", peers.SAMPLE)
knn_peers = pytest.mark.parametrize("contender", peers.KNN)


@sample_peers
@pytest.mark.parametrize(
    ("batch", "size", "count", "targets"),
    [(32, 1024, 256, (6, 4)), (16, 2048, 512, (None, 4)), (8, 16384, 2048, (None, 4))],
)
def test_sample(measure, data, contender, batch, size, count, targets):
    case = f"sample {batch} x {size:,} to {count:,}"
    compare.sample(
        measure,
        "batches",
        case,
        contender,
        data.shapes(batch, size),
        count,
        pick_target(data, *targets),
    )


@knn_peers
@pytest.mark.parametrize(
    ("batch", "queries", "size", "k", "targets"),
    [(32, 256, 1024, 64, (5, 20)), (32, 1024, 1024, 16, (3, 6)), (16, 2048, 512, 32, (None, 6))],
)
def test_knn(measure, data, contender, batch, queries, size, k, targets):
    cloud = data.shapes(batch, max(size, queries))
    sample = rx.gather(cloud, rx.farthest_point_sample(cloud, min(size, queries)))
    pair = (sample if queries < size else cloud), (sample if size < queries else cloud)
    case = f"knn {batch} x {queries:,} in {size:,}, k {k}"
    compare.knn(measure, "batches", case, contender, *pair, k, pick_target(data, *targets))


@knn_peers
@pytest.mark.parametrize(
    ("batch", "size", "gradient", "targets"),
    [(32, 2048, False, (4, None)), (32, 2048, True, (4, 4)), (8, 16384, True, (None, 5))],
)
def test_chamfer(measure, data, contender, batch, size, gradient, targets):
    case = f"Chamfer{' and gradient' * gradient} {batch} x {size:,}"
    clouds = data.shapes(batch, size), data.shapes(batch, size, skip=batch)
    compare.chamfer(
        measure, "batches", case, contender, *clouds, gradient, pick_target(data, *targets)
    )


@pytest.fixture(params=[(0, 1), (1, 1), (2, 1), (0, 10), (1, 10), (2, 10)], ids=str)
def scan(request, data):
    name, points = data.scan(*request.param)
    if points is None:
        pytest.skip("no such --scan")
    times = request.param[1]
    return (
        f"{name}{f' x {times}' * (times > 1)}, {points.shape[1]:,}",
        points,
        2 if request.param == (0, 1) else None,
    )


@sample_peers
def test_sample_scan(measure, data, contender, scan):
    name, points, target = scan
    compare.sample(
        measure,
        "scans",
        f"sample {name} to 4,096",
        contender,
        points,
        4096,
        pick_target(data, target, 10),
    )


@knn_peers
def test_knn_scan(measure, data, contender, scan):
    name, points, target = scan
    compare.knn(
        measure,
        "scans",
        f"knn {name} in itself, k 16",
        contender,
        points,
        points,
        16,
        pick_target(data, target, 3),
    )


@knn_peers
def test_chamfer_scan(measure, data, contender, scan):
    name, points, _ = scan
    moved = rx.rotations.rotate(points, rx.rotations.about("z", points.new_tensor(0.02)))
    case = f"Chamfer and gradient {name}"
    compare.chamfer(
        measure, "scans", case, contender, points, moved, True, pick_target(data, None, 3)
    )


@pytest.mark.parametrize("contender", ["ours", "pykdtree"])
@pytest.mark.parametrize("size", [25_000, 250_000])
@pytest.mark.parametrize(
    "kind", ["100 distinct points", "far outliers", "half in a speck", "two clouds far apart"]
)
def test_awkward_clouds(measure, data, contender, kind, size):
    queries = points = data.floor(size)
    if kind == "100 distinct points":
        queries = points = points[:, torch.arange(size) % 100]
    elif kind == "far outliers":
        points[:, :20] *= 1e8
    elif kind == "half in a speck":
        points[:, ::2] *= 1e-5
    else:
        queries = data.floor(size, skip=1) + 1e3
    compare.knn(measure, "awkward", f"knn {size:,}, k 16, {kind}", contender, queries, points, 16)
