"""Balls, a built index, voxels, normals, features and packed batches, beside their peers."""

import itertools

import numpy as np
import peers
import pytest
import torch
from compare import pick_target, with_gradients

import riconv_ext as rx

SECTION = "neighborhoods"
THREADS = torch.get_num_threads()


@pytest.fixture(params=range(3))
def scan(request, data):
    name, points = data.scan(request.param)
    if points is None:
        pytest.skip("no such --scan")
    return f"{name}, {points.shape[1]:,}", points


@pytest.fixture(params=[None, 0, 1, 2], ids=["batch", "scan0", "scan1", "scan2"])
def clouds(request, data):
    if request.param is None:
        return "32 x 1,024", data.shapes(32, 1024)
    name, points = data.scan(request.param)
    if points is None:
        pytest.skip("no such --scan")
    return f"{name}, {points.shape[1]:,}", points


def typical_radius(points, k):
    return rx.knn(points, points, k)[0][..., -1].median().sqrt().item()


def packed(points):
    batch, size, _ = points.shape
    return points.flatten(0, 1), torch.arange(batch + 1, device=points.device) * size


@pytest.mark.parametrize("contender", ["ours", "scipy"])
def test_radius_search(measure, data, contender, clouds):
    name, points = clouds
    if len(points) == 1:  # the crowd at a sensor's feet would give scipy gigabytes of lists
        crowds = rx.knn(points, points, 200)[0][..., -1] < typical_radius(points, 16) ** 2
        points = points[~crowds][None]
        name = f"{name.split(',')[0]}, {points.shape[1]:,}"
    radius, (flat, ptr) = typical_radius(points, 16), packed(points)

    def ours():
        return rx.radius_search(flat, flat, radius, ptr=ptr)

    def scipy(workers):
        tree, options = peers.need("scipy.spatial", points).cKDTree, dict(return_sorted=False)
        return lambda: [
            tree(c, balanced_tree=False).query_ball_point(c, radius, workers=workers, **options)
            for c in points.numpy()
        ]

    function = ours if contender == "ours" else peers.fastest(scipy(1), scipy(THREADS))
    case = f"radius search {name}, about 16 in a ball"
    found = measure(SECTION, case, contender, function, pick_target(data, 3, None))
    count = len(found[1]) if contender == "ours" else sum(map(len, itertools.chain(*found)))
    assert count == pytest.approx(len(ours()[1]), rel=1e-3)


@pytest.mark.parametrize("contender", ["ours", "torch"])
def test_ball_query(measure, data, contender, clouds):
    name, points = clouds
    size, k = points.shape[1], 32
    queries = rx.gather(points, rx.farthest_point_sample(points, 512))
    radius = typical_radius(points, k)

    def ours():
        return rx.ball_query(queries, points, radius, k)[1]

    def plain():
        order = torch.arange(size, dtype=torch.int32, device=points.device)
        inside = torch.where(torch.cdist(queries, points) < radius, order, size)
        return inside.topk(k, largest=False).values

    function = ours if contender == "ours" else peers.without_tf32(plain)
    case = f"ball query 512 in {name}, k {k}"
    found = measure(SECTION, case, contender, function, pick_target(data, 5, None))
    assert (found % (size + 1) == ours() % (size + 1)).float().mean() > 0.98


@pytest.mark.parametrize("contender", ["ours", "pykdtree"])
@pytest.mark.parametrize(("count", "k"), [(100, 16), (10_000, 1)])
def test_built_index(measure, data, contender, scan, count, k):
    name, (points,) = scan
    order = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))
    queries = points[order[:count]] + typical_radius(points[None], 4)
    if contender == "ours":
        index = rx.Index(points)
        function = lambda: rx.knn(queries, index, k)  # noqa: E731
    else:
        tree, array = peers.need("pykdtree.kdtree", points).KDTree(points.numpy()), queries.numpy()
        function = lambda: tree.query(array, k, sqr_dists=True)  # noqa: E731
    case = f"{count:,} queries in an index of {name}, k {k}"
    found = measure(SECTION, case, contender, function, pick_target(data, 2, None))[0]
    assert found.mean().item() == pytest.approx(rx.knn(queries, points, k)[0].mean().item(), 1e-4)


@pytest.mark.parametrize("contender", ["ours", "small_gicp"])
def test_voxels(measure, data, contender, clouds):
    name, points = clouds
    size, (flat, ptr) = typical_radius(points, 16), packed(points)

    def ours():
        return rx.voxel_downsample(flat, size, ptr=ptr)[0]

    def theirs(threads):
        library = peers.need("small_gicp", points)
        ready = [library.PointCloud(cloud) for cloud in points.double().numpy()]
        return lambda: [library.voxelgrid_sampling(cloud, size, threads) for cloud in ready]

    function = ours if contender == "ours" else peers.fastest(theirs(1), theirs(THREADS))
    found = measure(SECTION, f"voxels {name}", contender, function, pick_target(data, 2, None))
    count = len(found) if contender == "ours" else sum(cloud.size() for cloud in found)
    assert count == pytest.approx(len(ours()), rel=0.02)


@pytest.mark.parametrize("contender", ["ours", "small_gicp"])
def test_normals(measure, data, contender, clouds):
    name, points = clouds

    def ours():
        return rx.estimate_normals(points, 20)

    def theirs(threads):
        library = peers.need("small_gicp", points)
        ready = [library.PointCloud(cloud) for cloud in points.double().numpy()]

        def run():
            for cloud in ready:
                library.estimate_normals(cloud, library.KdTree(cloud, threads), 20, threads)
            return ready

        return run

    function = ours if contender == "ours" else peers.fastest(theirs(1), theirs(THREADS))
    found = measure(
        SECTION, f"normals {name}, k 20", contender, function, pick_target(data, 3, None)
    )
    if contender != "ours":
        found = torch.from_numpy(np.stack([cloud.normals()[:, :3] for cloud in found]))
    assert ((found * ours()).sum(2).abs() > 0.999).float().mean() > 0.95


@pytest.mark.parametrize("contender", ["ours", "faiss", "torch"])
@pytest.mark.parametrize(("batch", "size"), [(32, 1024), (1, 16384)])
def test_features(measure, data, contender, batch, size):
    """The features are a random network's, of real shapes."""
    torch.manual_seed(0)
    network = torch.nn.Sequential(rx.nn.Dense(3, 64), rx.nn.Dense(64, 64)).to(data.device)
    with torch.no_grad():
        features, k = network(data.shapes(batch, size)), 20

    def ours():
        return rx.knn(features, features, k)

    def plain():
        norms = features.square().sum(2)
        scores = torch.baddbmm(norms[:, None], features, features.mT, alpha=-2)
        return scores.topk(k, largest=False)

    def faiss():
        library = peers.need("faiss", features)
        return lambda: [library.knn(cloud, cloud, k)[1] for cloud in features.numpy()]

    function = {"ours": ours, "torch": peers.without_tf32(plain)}.get(contender) or faiss()
    case = f"knn {batch} x {size:,} in itself, 64 dimensions, k {k}"
    found = measure(SECTION, case, contender, function, pick_target(data, 2, None))
    indices = torch.from_numpy(np.stack(found)) if contender == "faiss" else found[1]
    assert (indices == ours()[1]).float().mean() > 0.95


@pytest.mark.parametrize("contender", ["ours", "ours, padded evenly"])
@pytest.mark.parametrize("op", ["knn", "sample", "Chamfer"])
def test_packed_batch(measure, data, contender, op):
    """Clouds of 768 and 1,280 points, against as many points in clouds of 1,024."""
    points, other = data.shapes(32, 1024), data.shapes(32, 1024, skip=32)
    ptr = None
    if contender == "ours":
        sizes = [768, 1280] * 16
        ptr = torch.tensor([0, *itertools.accumulate(sizes)], device=data.device)
        points, other = (
            torch.cat(
                [c[:size] for c, size in zip(data.shapes(32, 1280, skip), sizes, strict=True)]
            )
            for skip in (0, 32)
        )
    function = {
        "knn": lambda: rx.knn(points, points, 16, ptr=ptr),
        "sample": lambda: rx.farthest_point_sample(points, 256, ptr=ptr),
        "Chamfer": lambda: rx.chamfer_distance(points, other, a_ptr=ptr, b_ptr=ptr),
    }[op]
    measure(
        SECTION,
        f"packed {op}, 32 clouds of about 1,024",
        contender,
        function,
        pick_target(data, None, 0.9),
    )


@pytest.mark.parametrize("contender", ["ours", "torch"])
def test_interpolate(measure, data, contender):
    queries = data.shapes(32, 1024)
    points = rx.gather(queries, rx.farthest_point_sample(queries, 256))
    values = torch.randn(32, 256, 128, device=data.device, requires_grad=True)
    clouds = torch.arange(32, device=data.device)[:, None, None]

    def ours():
        return rx.interpolate(values, points, queries)

    def plain():
        distances, indices = torch.cdist(queries, points).topk(3, largest=False)
        weights = 1 / (distances.square() + 1e-12)
        weights = weights / weights.sum(2, keepdim=True)
        return (values[clouds, indices] * weights[..., None]).sum(2)

    function = with_gradients(ours if contender == "ours" else peers.without_tf32(plain), values)
    case = "interpolate and gradient 32 x 256 to 1,024, C 128"
    found = measure(SECTION, case, contender, function)[0]
    assert (found - ours()).norm() < 0.01 * found.norm()
