"""Whole training steps: forward, backward and AdamW. On a GPU, also replayed as a CUDA graph."""

from functools import partial

import plain
import pytest
import torch
import torch.nn.functional as F
from compare import pick_target
from pipeline.recipes import Recipe
from pipeline.shapes import Split
from pipeline.step import Step

import riconv_ext as rx

pytestmark = [
    pytest.mark.parametrize("contender", ["ours", "torch", "torch.compile"]),
    pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"]),
]


@pytest.fixture
def measure_step(measure, data, contender, graph):
    if graph and data.device.type != "cuda":
        pytest.skip("needs a GPU")
    torch.compiler.reset()

    def run(case, model, loss, shapes, targets):
        step = Step(model.train(), loss, shapes, Recipe())
        rows = torch.arange(len(shapes.points), device=data.device)
        if graph:
            step.prepare(len(rows))
        target = pick_target(data, targets[0], targets[1 + graph])
        measure("steps", case + " in a graph" * graph, contender, lambda: step(rows, 1e-3), target)
        assert step.total_loss.isfinite()

    return run


def compiled_if_asked(function, contender):
    return torch.compile(function, fullgraph=True) if contender == "torch.compile" else function


@pytest.mark.parametrize(
    ("name", "batch", "size", "targets"),
    [("Classifier", 32, 1024, (6, 3, 5)), ("Segmenter", 16, 2048, (5, None, 5))],
)
def test_riconv_networks(measure_step, data, contender, name, batch, size, targets):
    points = data.shapes_from_farthest(batch, size)
    model = getattr(rx.models, name)(40, points=None).to(data.device)
    labels = torch.randint(40, (batch, 64 if name == "Classifier" else size), device=data.device)
    forward = ours = (
        partial(model, points, votes=True) if name == "Classifier" else partial(model, points)
    )
    if contender != "ours":
        forward = plain.by_peers(
            model, points, compiled_if_asked(plain.network, contender), "torch"
        )
        with torch.no_grad():
            model.head.training = model.encoder.training = False  # no dropout and a fixed start
            want = ours()
            assert (
                plain.by_peers(model, points, plain.network, "torch")() - want
            ).norm() < 0.05 * want.norm()

    def loss(model, shapes):
        return F.cross_entropy(forward().flatten(0, 1), shapes.labels.flatten())

    measure_step(f"{name} step {batch} x {size:,}", model, loss, Split(points, labels), targets)


def test_embeddings_papers_model(measure_step, data, contender):
    points, model = (
        data.shapes(32, 1024),
        rx.models.Autoencoder("paper", copies=3, points=None).to(data.device),
    )

    def plain_loss(model, points, angles):
        return plain.chamfer(plain.autoencoder(model, points, angles), points)

    with torch.no_grad():
        thirds = torch.arange(3, device=data.device).expand(4, 3) * 2 * torch.pi / 3
        want = rx.chamfer_distance(model.eval()(points[:4]), points[:4]).item()
        assert plain_loss(model, points[:4], thirds).item() == pytest.approx(want, rel=1e-2)
    theirs = compiled_if_asked(plain_loss, contender)

    def loss(model, shapes):
        if contender == "ours":
            return rx.chamfer_distance(model(shapes.points), shapes.points)
        return theirs(model, shapes.points, 2 * torch.pi * torch.rand(32, 3, device=data.device))

    measure_step(
        "embeddings paper's step 32 x 1,024",
        model,
        loss,
        Split(points, points[:, 0, 0]),
        (2, None, 3),
    )
