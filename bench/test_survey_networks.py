"""The survey's layers and models, in every mode. Peers are plain PyTorch on a library's search."""

import copy
from functools import partial

import compare
import peers
import plain
import pytest
import torch
from compare import SURVEY_TARGET as TARGET

import riconv_ext as rx

F32, F64 = torch.float32, torch.float64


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
def test_layer(measure, data, contender, batch, size, queries, channels, k, bins, mode):
    """Ragged, the peers get no padding."""
    dtype, real = F64 if mode == "float64" else F32, size * 2 // 3 if mode == "ragged" else size
    cloud = data.shapes(batch, max(size, queries)).to(dtype)
    cloud.requires_grad_(mode == "coordinate gradients")
    features = torch.rand(batch, size, channels).to(data.device, dtype).requires_grad_()
    layer = rx.nn.RIConv(channels, 96, k, bins).to(data.device, dtype).train(mode != "inference")
    lengths = torch.full((batch,), real, device=data.device) if mode == "ragged" else None
    compiled = torch.compile if mode == "compiled" else lambda function: function

    def ours(module):
        return module(
            cloud[:, :size], features if channels else None, cloud[:, :queries], lengths=lengths
        )

    forward = partial(ours, compiled(layer))
    if contender != "ours":
        find = peers.neighbors_by(contender, cloud[:, :queries], cloud[:, :real], k)
        convolve = compiled(plain.riconv)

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
        out = measure("survey", case, compare.label(contender), run, TARGET)
    finally:
        torch.use_deterministic_algorithms(False)
    want = ours(copy.deepcopy(layer))
    assert (out - want).norm() < (0.6 if mode == "autocast" else 0.05) * want.norm()


@pytest.mark.parametrize("contender", ["ours", "pykdtree", "torch"])
@pytest.mark.parametrize(
    ("name", "batch", "size", "mode"),
    [
        ("Classifier", 1, 1000, "inference"),
        ("Classifier", 19, 700, "inference"),
        ("Classifier", 1, 1300, "training"),
        ("Segmenter", 1, 3000, "inference"),
        ("Segmenter", 3, 1100, "training"),
    ],
)
def test_riconv_networks(measure, data, contender, name, batch, size, mode):
    model = getattr(rx.models, name)(40, points=None).to(data.device).train(mode == "training")
    model.head.training = model.encoder.training = False  # no dropout and a fixed start
    points = data.shapes_from_farthest(batch, size)
    ours = partial(model, points, votes=True) if name == "Classifier" else partial(model, points)
    theirs = (
        None if contender == "ours" else plain.by_peers(model, points, plain.network, contender)
    )
    case = f"{name} {mode} {batch} x {size:,}"
    compare.module_against_torch(measure, case, contender, model, ours, theirs)


@pytest.mark.parametrize("contender", ["ours", "torch"])
@pytest.mark.parametrize(("batch", "size", "mode"), [(1, 1500, "inference"), (7, 777, "training")])
def test_pointnet_networks(measure, data, contender, batch, size, mode):
    points = data.shapes(batch, size)
    model = rx.models.PointNet(40, points=None).to(data.device).train(mode == "training")
    model.head.training = False

    def theirs():
        return plain.head(model.head, plain.pointnet(model.encoder, points))

    case = f"PointNet {mode} {batch} x {size:,}"
    compare.module_against_torch(measure, case, contender, model, partial(model, points), theirs)


@pytest.mark.parametrize("contender", ["ours", "torch"])
def test_the_papers_autoencoder(measure, data, contender):
    points, model = (
        data.shapes(1, 900),
        rx.models.Autoencoder("paper", copies=3, points=None).to(data.device).eval(),
    )
    points -= points.mean(1, keepdim=True)
    thirds = torch.arange(3, device=data.device)[None] * 2 * torch.pi / 3
    ours, theirs = partial(model, points), partial(plain.autoencoder, model, points, thirds)
    case = "the paper's Autoencoder inference 1 x 900"
    compare.module_against_torch(measure, case, contender, model, ours, theirs)
