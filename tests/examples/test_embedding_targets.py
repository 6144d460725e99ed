import pytest
import torch
from pipeline.embedding_targets import embedding_targets
from pipeline.generated import generate

import riconv_ext as rx


@pytest.fixture(scope="module")
def shapes():
    return generate(256, 16, 1).train


def faced_at_random(points):
    return rx.rotations.rotate(points, rx.rotations.random(len(points), "y"))


def test_shapes_of_a_kind_get_like_targets(shapes):
    targets = embedding_targets(faced_at_random(shapes.points), "y", 64)
    similarity, same_kind = targets @ targets.T, shapes.labels[:, None] == shapes.labels
    assert similarity[same_kind].mean() > 0.8 and similarity[~same_kind].mean() < 0.05
    assert torch.allclose(targets.norm(dim=1), torch.ones(160))


@pytest.mark.parametrize(("up", "shift"), [("y", 0), ("z", 1), ("x", 2)])
def test_neither_heading_nor_up_axis_matters(shapes, up, shift):
    want = embedding_targets(shapes.points, "y", 64)
    got = embedding_targets(faced_at_random(shapes.points).roll(shift, 2), up, 64)
    assert (got @ got.T - want @ want.T).abs().mean() < 0.01


@pytest.mark.parametrize(
    "points", [torch.rand(2, 5, 3), torch.zeros(3, 20, 3), torch.rand(9, 1, 3)]
)
def test_tiny_and_degenerate_sets_have_finite_targets(points):
    targets = embedding_targets(points, "y", 7)
    assert targets.shape == (len(points), 7) and targets.isfinite().all()
