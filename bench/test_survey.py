"""A fixed list of cases away from the papers' sizes: odd ones, extreme batches, and every mode."""

import copy
from functools import partial

import peers
import plain
import pytest
import races
import torch

import riconv_ext as rx

TARGET = 2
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
def test_sample(race, data, contender, batch, size, count, dtype):
    if contender == "fpsample" and dtype == F64:
        pytest.skip("it works in float32")
    case = named("sample", f"{batch} x {size:,} to {count:,}", dtype)
    points = data.floor(size) if batch == 1 else data.shapes(batch, size)
    races.sample(race, "survey", case, contender, points.to(dtype), count, TARGET)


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
def test_knn(race, data, contender, batch, queries, size, k, dtype):
    cloud = (data.floor(size + queries) if batch == 1 else data.shapes(batch, size + queries)).to(
        dtype
    )
    case = named("knn", f"{batch} x {queries:,} in {size:,}, k {k}", dtype)
    races.knn(
        race,
        "survey",
        case,
        contender,
        cloud[:, size:].contiguous(),
        cloud[:, :size].contiguous(),
        k,
        TARGET,
    )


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
def test_chamfer(race, data, contender, batch, n, m, dtype):
    a, b = data.shapes(batch, n).to(dtype), data.shapes(batch, m, skip=batch % 50).to(dtype)
    case = named("Chamfer and gradient", f"{batch} x {n:,} and {m:,}", dtype)
    races.chamfer(race, "survey", case, contender, a, b, True, TARGET)


def neighbors_by(contender, queries, points, k):
    search = peers.KNN[contender](queries.detach(), points.detach(), k)
    return lambda: peers.indices_of(search(), queries)


@pytest.mark.parametrize("contender", ["ours", "pykdtree", "torch"])
@pytest.mark.parametrize(
    ("batch", "size", "queries", "channels", "k", "bins", "mode"),
    [
        (1, 999, 111, 0, 23, 3, "inference"),
        (1, 999, 111, 0, 23, 3, "training"),
        (512, 99, 13, 6, 9, 2, "training"),
        (4, 1500, 301, 35, 41, 7, "inference"),
        (4, 700, 175, 1000, 19, 2, "training"),
        (6, 150, 900, 96, 5, 1, "training"),
        (2, 2000, 50, 16, 200, 5, "training"),
        (2, 2000, 50, 16, 300, 5, "training"),
        (5, 900, 225, 48, 27, 3, "float64"),
        (5, 900, 225, 48, 27, 3, "deterministic"),
        (5, 900, 225, 48, 27, 3, "coordinate gradients"),
        (5, 900, 225, 48, 27, 3, "autocast"),
        (5, 900, 225, 48, 27, 3, "compiled"),
        (5, 900, 225, 48, 27, 3, "ragged"),
    ],
)
def test_layer(race, data, contender, batch, size, queries, channels, k, bins, mode):
    """The peers are plain PyTorch on a library's neighbours. Ragged, they get no padding."""
    dtype, real = F64 if mode == "float64" else F32, size * 2 // 3 if mode == "ragged" else size
    cloud = (
        data.shapes(batch, max(size, queries))
        .to(dtype)
        .requires_grad_(mode == "coordinate gradients")
    )
    features = torch.rand(
        batch, size, channels, dtype=dtype, device=data.device, requires_grad=True
    )
    layer = rx.nn.RIConv(channels, 96, k, bins).to(data.device, dtype).train(mode != "inference")
    lengths = torch.full((batch,), real, device=data.device) if mode == "ragged" else None
    compiled = torch.compile if mode == "compiled" else lambda function: function

    def ours(module):
        return module(
            cloud[:, :size], features if channels else None, cloud[:, :queries], lengths=lengths
        )

    forward = partial(ours, compiled(layer))
    if contender != "ours":
        find, convolve = (
            neighbors_by(contender, cloud[:, :queries], cloud[:, :real], k),
            compiled(plain.riconv),
        )

        def forward():
            points, rows = cloud[:, :real], features[:, :real] if channels else None
            return convolve(layer, points, rows, cloud[:, :queries], find(), points.mean(1))

    def run():
        with (
            torch.set_grad_enabled(layer.training),
            torch.autocast(data.device.type, enabled=mode == "autocast"),
        ):
            out = forward()
        if layer.training:
            out.sum().backward()
        return out

    case = f"RIConv {batch} x {size:,} to {queries}, C {channels}, k {k}, {bins} bins, {mode}"
    torch.use_deterministic_algorithms(mode == "deterministic")
    try:
        out = race("survey", case, label(contender), run, TARGET)
    finally:
        torch.use_deterministic_algorithms(False)
    want = ours(copy.deepcopy(layer))
    assert (out - want).norm() < (0.6 if mode == "autocast" else 0.05) * want.norm()


def label(contender):
    return "torch and pykdtree" if contender == "pykdtree" else contender


@pytest.mark.parametrize("contender", ["ours", "pykdtree", "torch"])
@pytest.mark.parametrize(
    ("name", "batch", "size"),
    [("Classifier", 1, 1000), ("Classifier", 19, 700), ("Segmenter", 1, 3000)],
)
@torch.inference_mode()
def test_inference(race, data, contender, name, batch, size):
    model, points = (
        getattr(rx.models, name)(40).to(data.device).eval(),
        data.shapes_from_farthest(batch, size),
    )
    ours = partial(model, points, votes=True) if name == "Classifier" else partial(model, points)
    forward = (
        ours if contender == "ours" else plain.by_peers(model, points, plain.network, contender)
    )
    out = race("survey", f"{name} inference {batch} x {size:,}", label(contender), forward, TARGET)
    assert (out - ours()).norm() < 0.01 * out.norm()
