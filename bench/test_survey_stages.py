"""The survey's other ops, beside the fastest plain PyTorch that we know for each."""

from functools import partial

import compare
import peers
import plain
import pytest
import torch

import riconv_ext as rx

pytestmark = pytest.mark.parametrize("contender", ["ours", "torch"])


@pytest.mark.parametrize(
    ("batch", "size", "channels", "picks", "gradient"),
    [
        (1, 999, 3, (111,), False),
        (512, 300, 3, (75, 5), False),
        (9, 1500, 67, (301, 21), False),
        (9, 1500, 67, (301, 21), True),
        (4, 700, 1000, (175, 5), True),
    ],
)
def test_gather(measure, data, contender, batch, size, channels, picks, gradient):
    values = torch.rand(batch, size, channels, device=data.device, requires_grad=gradient)
    indices = torch.randint(size, (batch, *picks), device=data.device)

    def by_gather():
        return values.gather(1, indices.flatten(1)[..., None].expand(-1, -1, channels))

    ways = [partial(rx.gather, values, indices), partial(plain.take, values, indices), by_gather]
    ours, *theirs = (compare.with_gradients(way, values) if gradient else way for way in ways)
    rows = f"{indices[0].numel():,} of {size:,}, C {channels}"
    case = f"gather{' and gradient' * gradient} {batch} x {rows}"
    compare.against_torch(measure, case, contender, ours, peers.fastest(*theirs))


def test_group_and_bin_pool(measure, data, contender):
    points, bins = data.shapes(5, 1100), 3
    queries, features = points[:, :333].contiguous(), torch.rand(5, 1100, 35, device=data.device)
    find = peers.neighbors_by("pykdtree" if points.is_cpu else "torch", queries, points, 13)

    def ours():
        return rx.bin_pool(features, rx.group(points, queries, k=13, bins=bins))

    def theirs():
        neighbors = find()
        _, which = plain.describe(points, queries, neighbors, points.mean(1), bins)
        return plain.pool(plain.take(features, neighbors), which, bins).mT

    case = "group and bin_pool 5 x 1,100 to 333, C 35, k 13, 3 bins"
    compare.against_torch(measure, case, contender, ours, theirs, tolerance=0.02)


@pytest.mark.parametrize(
    ("batch", "size", "channels", "mode"),
    [(1, 111, 96, "training"), (19, 701, 67, "training"), (7, 3001, 500, "inference")],
)
def test_norm_relu(measure, data, contender, batch, size, channels, mode):
    values = torch.rand(batch, size, channels, device=data.device, requires_grad=True)
    norm = torch.nn.BatchNorm1d(channels).to(data.device).train(mode == "training")

    def theirs():
        return norm(values.flatten(0, 1)).relu_()

    case = f"norm_relu {batch} x {size:,}, C {channels}, {mode}"
    ours = partial(rx.norm_relu, values, norm)
    compare.module_against_torch(measure, case, contender, norm, ours, theirs, values)


@pytest.mark.parametrize(
    ("batch", "size", "width", "channels", "mode"),
    [
        (1, 999, 128, 1000, "inference"),
        (19, 701, 67, 333, "training"),
        (512, 99, 64, 130, "training"),
    ],
)
def test_dense_max(measure, data, contender, batch, size, width, channels, mode):
    values = torch.rand(batch, size, width, device=data.device, requires_grad=True)
    layer = rx.nn.Dense(width, channels).to(data.device).train(mode == "training")

    def theirs():
        return plain.largest(plain.dense(layer, values), 1)

    case = f"dense_max {batch} x {size:,}, C {width} to {channels}, {mode}"
    ours = partial(rx.dense_max, values, layer)
    compare.module_against_torch(measure, case, contender, layer, ours, theirs, values)


@pytest.mark.parametrize(("batch", "size"), [(1, 999), (512, 301)])
def test_principal_frame(measure, data, contender, batch, size):
    points = data.shapes(batch, size)

    def ours():
        return rx.principal_frame(points).abs()

    def theirs():
        offsets = points - points.mean(1, keepdim=True)
        return torch.linalg.eigh(offsets.mT @ offsets).eigenvectors.mT.flip(1).abs()

    compare.against_torch(
        measure, f"principal_frame {batch} x {size}", contender, ours, theirs, 0.01
    )
