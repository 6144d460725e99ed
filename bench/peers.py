"""Each op by each library, called the fastest way that we know, on `[B, N, 3]` tensors.

A contender takes the inputs and returns the function to time. Trees are built inside it. One whose
library is missing, or that cannot take the input, skips.
"""

import functools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from report import timed

import riconv_ext as rx

_POOL = ThreadPoolExecutor(torch.get_num_threads())


def need(module, points=None):
    """The library, if it is installed; with `points`, only if they are on the CPU."""
    if points is not None and not points.is_cpu:
        pytest.skip("a CPU library")
    return sys.modules.get(module) or pytest.importorskip(module)


def at_most(work, limit, points):
    if work > limit * (100 if points.is_cuda else 1):
        pytest.skip("quadratic, and far behind at this size")


def fastest(*functions):
    """A peer's best setting for this input."""
    return min(functions, key=lambda function: min(timed(function)[1] for _ in range(2)))


def without_tf32(function):
    """For geometry done by matrix products. TF32 would change which neighbours are found."""

    def run():
        precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("highest")
        try:
            return function()
        finally:
            torch.set_float32_matmul_precision(precision)

    return run


def _flat(points):
    """torch-cluster's layout: all the points, and the cloud of each."""
    clouds = torch.arange(len(points), device=points.device)
    return points.flatten(0, 1), clouds.repeat_interleave(points.shape[1])


def sample_fpsample(points, count):
    sample, clouds = need("fpsample", points).bucket_fps_kdline_sampling, points.numpy()

    def run(height):
        return [sample(cloud, count, h=height, start_idx=0) for cloud in clouds]

    near = min(9, max(2, points.shape[1].bit_length() - 9))
    return fastest(*(functools.partial(run, height) for height in (near - 1, near, near + 1)))


def sample_torch_fps(points, count):
    at_most(points.numel() * count, 3e9, points)
    mask = torch.ones(points.shape[:2], dtype=torch.bool, device=points.device)
    options = dict(random_start=False, validate=False, assume_finite=True, precision=points.dtype)
    return functools.partial(
        need("torch_fps").farthest_point_sampling, points, mask, count, **options
    )


def sample_pytorch3d(points, count):
    at_most(points.numel() * count, 3e8, points)
    sample = need("pytorch3d.ops").sample_farthest_points
    return lambda: sample(points, K=count)[1]


def sample_torch_cluster(points, count):
    at_most(points.numel() * count, 1e8, points)
    sample, flat, (batch, size, _) = need("torch_cluster").fps, _flat(points), points.shape
    return lambda: sample(*flat, (count - 0.5) / size, random_start=False).view(batch, -1) % size


def sample_torch(points, count, compiled=False):
    at_most(points.numel() * count, 3e7, points)

    def step(nearest, pick):
        nearest = nearest.minimum(
            (points - points.gather(1, pick[:, None, None].expand(-1, 1, 3))).square().sum(2)
        )
        return nearest, nearest.argmax(1)

    step = torch.compile(step, dynamic=True) if compiled else step

    def run():
        nearest = torch.full_like(points[..., 0], torch.inf)
        picks = [points.new_zeros(len(points), dtype=torch.int64)]
        for _ in range(count - 1):
            nearest, pick = step(nearest, picks[-1])
            picks.append(pick)
        return torch.stack(picks, 1)

    return run


SAMPLE = {
    "ours": lambda points, count: lambda: rx.farthest_point_sample(points, count),
    "fpsample": sample_fpsample,
    "torch-fps": sample_torch_fps,
    "PyTorch3D": sample_pytorch3d,
    "torch-cluster": sample_torch_cluster,
    "torch": sample_torch,
    "torch.compile": functools.partial(sample_torch, compiled=True),
}


# These return something whose item 1 holds the indices, or a list of such with one for each cloud.
def knn_pykdtree(queries, points, k):
    tree = need("pykdtree.kdtree", points).KDTree
    pairs = list(zip(queries.numpy(), points.numpy(), strict=True))
    return lambda: [tree(cloud).query(some, k, sqr_dists=True) for some, cloud in pairs]


def knn_scipy(queries, points, k):
    tree = need("scipy.spatial", points).KDTree
    pairs = list(zip(queries.numpy(), points.numpy(), strict=True))

    def search(pair, workers=1):
        return tree(pair[1], balanced_tree=False).query(pair[0], k, workers=workers)

    if len(pairs) > 1:
        return lambda: list(_POOL.map(search, pairs))
    return lambda: [search(pairs[0], torch.get_num_threads() if len(pairs[0][0]) > 1000 else 1)]


def knn_keops(queries, points, k):
    at_most(queries.numel() * points.shape[1], 5e8, points)
    lazy = need("pykeops.torch").LazyTensor
    return lambda: lazy(queries[:, :, None]).sqdist(lazy(points[:, None])).Kmin_argKmin(k, dim=2)


def knn_pytorch3d(queries, points, k):
    at_most(queries.numel() * points.shape[1], 5e8, points)
    return functools.partial(
        need("pytorch3d.ops").knn_points, queries, points, K=k, return_sorted=False
    )


def knn_torch_cluster(queries, points, k):
    at_most(queries.numel() * k, 2e7, points)
    search, (x, x_batch), (y, y_batch) = need("torch_cluster").knn, _flat(points), _flat(queries)
    return lambda: (
        None,
        search(x, y, k, x_batch, y_batch)[1].view(len(points), -1, k) % points.shape[1],
    )


def nearest_by_cdist(queries, points, k):
    distances = torch.cdist(queries, points)
    return distances.min(2) if k == 1 else distances.topk(k, largest=False, sorted=False)


def knn_torch(queries, points, k, compiled=False):
    if queries.numel() * points.shape[1] > (6e9 if points.is_cuda else 5e8):
        pytest.skip("the distance matrix is too large")
    search = torch.compile(nearest_by_cdist, dynamic=True) if compiled else nearest_by_cdist
    return without_tf32(lambda: search(queries, points, k))


KNN = {
    "ours": lambda queries, points, k: lambda: rx.knn(queries, points, k),
    "pykdtree": knn_pykdtree,
    "scipy": knn_scipy,
    "KeOps": knn_keops,
    "PyTorch3D": knn_pytorch3d,
    "torch-cluster": knn_torch_cluster,
    "torch": knn_torch,
    "torch.compile": functools.partial(knn_torch, compiled=True),
}


def indices_of(found, queries):
    """`[B, M, k]`, from what a contender of KNN returned."""
    indices = (
        np.stack([each[1] for each in found]).astype(np.int64)
        if isinstance(found, list)
        else found[1]
    )
    return torch.as_tensor(indices, device=queries.device).view(*queries.shape[:2], -1)


def neighbors_by(contender, queries, points, k):
    search = KNN[contender](queries.detach(), points.detach(), k)
    return lambda: indices_of(search(), queries)


def chamfer(contender, a, b, gradient):
    """The loss, and with `gradient` its gradients. Peers search, and torch does the rest."""
    if gradient:
        a, b = (cloud.clone().requires_grad_() for cloud in (a, b))
    if contender == "ours":
        loss = functools.partial(rx.chamfer_distance, a, b)
    elif not gradient and contender in ("pykdtree", "scipy"):
        loss = _chamfer_from_distances(contender, a, b)
    else:
        loss = _chamfer_from_indices(contender, a, b)
    if not gradient:
        return lambda: (loss(),)
    return lambda: ((value := loss()).detach(), *torch.autograd.grad(value, (a, b)))


def _chamfer_from_distances(contender, a, b):
    searches, power = (KNN[contender](a, b, 1), KNN[contender](b, a, 1)), 1 + (contender == "scipy")
    return lambda: sum(np.mean(each[0] ** power) for find in searches for each in find()) / len(a)


def _chamfer_from_indices(contender, a, b):
    sides = [
        (own, other, neighbors_by(contender, own, other, 1)) for own, other in ((a, b), (b, a))
    ]
    return lambda: sum(
        (own - other.gather(1, find().expand(-1, -1, 3))).square().sum(2).mean()
        for own, other, find in sides
    )
