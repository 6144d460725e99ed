"""The survey's searches: odd sizes, extreme batches and float64, far from the papers' cases."""

import compare
import peers
import plain
import pytest
import torch
from compare import SURVEY_TARGET as TARGET

import riconv_ext as rx

F32, F64 = torch.float32, torch.float64


def named(op, sizes, dtype):
    return f"{op} {sizes}{', float64' * (dtype == F64)}"


@pytest.mark.parametrize("contender", ["ours", "fpsample", "torch-fps"])
@pytest.mark.parametrize(
    ("batch", "size", "count", "dtype"),
    [
        (1, 777, 33, F32),
        (512, 300, 75, F32),
        (5, 3001, 3001, F32),
        (3, 9999, 17, F32),
        (7, 1531, 383, F64),
        (1, 70001, 20001, F32),
    ],
)
def test_sample(measure, data, contender, batch, size, count, dtype):
    if contender == "fpsample" and dtype == F64:
        pytest.skip("it works in float32")
    case = named("sample", f"{batch} x {size:,} to {count:,}", dtype)
    points = data.floor(size) if batch == 1 else data.shapes(batch, size)
    compare.sample(measure, "survey", case, contender, points.to(dtype), count, TARGET)


@pytest.mark.parametrize("contender", ["ours", "pykdtree", "scipy", "torch"])
@pytest.mark.parametrize(
    ("batch", "queries", "size", "k", "dtype"),
    [
        (1, 333, 999, 7, F32),
        (512, 61, 127, 5, F32),
        (9, 1777, 1777, 1, F32),
        (9, 2500, 625, 3, F32),
        (4, 1001, 3001, 47, F32),
        (2, 500, 5000, 333, F32),
        (1, 100, 5000, 4000, F32),
        (1, 9, 300_000, 11, F32),
        (1, 300_000, 90, 3, F32),
        (7, 700, 1400, 21, F64),
        (1, 60_000, 60_000, 9, F64),
    ],
)
def test_knn(measure, data, contender, batch, queries, size, k, dtype):
    cloud = data.floor(size + queries) if batch == 1 else data.shapes(batch, size + queries)
    pair = [part.to(dtype).contiguous() for part in (cloud[:, size:], cloud[:, :size])]
    case = named("knn", f"{batch} x {queries:,} in {size:,}, k {k}", dtype)
    compare.knn(measure, "survey", case, contender, *pair, k, TARGET)


@pytest.mark.parametrize("contender", ["ours", "pykdtree", "scipy", "torch"])
@pytest.mark.parametrize(
    ("batch", "n", "m", "dtype"),
    [
        (1, 501, 499, F32),
        (512, 101, 99, F32),
        (6, 5003, 251, F32),
        (3, 7001, 9001, F32),
        (11, 1300, 1700, F64),
    ],
)
def test_chamfer(measure, data, contender, batch, n, m, dtype):
    a, b = data.shapes(batch, n).to(dtype), data.shapes(batch, m, skip=batch % 50).to(dtype)
    case = named("Chamfer and gradient", f"{batch} x {n:,} and {m:,}", dtype)
    compare.chamfer(measure, "survey", case, contender, a, b, True, TARGET)


@pytest.mark.parametrize("contender", ["ours", "pykdtree", "torch"])
@pytest.mark.parametrize(("batch", "size", "k"), [(1, 999, 6), (9, 1777, 21)])
def test_knn_with_gradient(measure, data, contender, batch, size, k):
    points = data.shapes(batch, size).requires_grad_()
    find = None if contender == "ours" else peers.neighbors_by(contender, points, points, k)

    def gradient(distances):
        return torch.autograd.grad(distances.sum(), points)[0]

    def ours():
        return gradient(rx.knn(points, points, k)[0])

    def theirs():
        return gradient((plain.take(points, find()) - points[:, :, None]).square())

    case = f"knn and gradient {batch} x {size:,} in itself, k {k}"
    compare.against_torch(measure, case, contender, ours, theirs, tolerance=0.05)
