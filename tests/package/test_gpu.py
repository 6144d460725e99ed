"""What only a real GPU can show."""

import copy
import gc

import pytest
import torch
from pipeline.generated import generate
from pipeline.recipes import Recipe
from pipeline.step import Step
from support import MODELS, assert_close, surface

import riconv_ext as rx

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_cuda_graph(build):
    model, points = build().cuda().eval(), surface(3, 300, torch.float32).cuda()
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        want = model(points * 0.9)
        with torch.cuda.graph(graph):
            got = model(points)
    points *= 0.9
    graph.replay()
    assert_close(got, want)


def test_capturing_the_training_step_changes_nothing_and_replays_it():
    shapes = generate(64, 1, 1).train.to(torch.device("cuda"))
    layer = rx.nn.RIConv(0, 8, 8, 2).cuda()
    layers = layer, copy.deepcopy(layer)
    steps = [
        Step(each, lambda model, batch: model(batch.points).square().mean(), shapes, Recipe())
        for each in layers
    ]
    steps[0].prepare(4)
    for step in steps:
        for first in range(3):
            step(torch.arange(first, first + 4, device="cuda"), 1e-3 / (1 + first))
    for got, want in zip(*(each.state_dict().values() for each in layers), strict=True):
        assert_close(got, want, 1e-3)


def test_garbage_is_not_collected_during_the_capture():
    def loss(model, batch):
        if torch.cuda.is_current_stream_capturing():
            collecting.append(gc.isenabled())
        return model(batch.points).square().mean()

    collecting, shapes = [], generate(64, 1, 1).train.to(torch.device("cuda"))
    Step(rx.nn.RIConv(0, 8, 8, 2).cuda(), loss, shapes, Recipe()).prepare(4)
    assert collecting == [False] and gc.isenabled()


def test_a_side_stream():
    points, stream = surface(2, 500, torch.float32).cuda(), torch.cuda.Stream()
    want = rx.knn(points * 2, points, 4)[1]
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)
        got = rx.knn(points * 2, points, 4)[1]
    stream.synchronize()
    assert torch.equal(got, want)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_second_gpu():
    points = surface(2, 500, torch.float32)
    assert torch.equal(
        rx.farthest_point_sample(points.cuda(1), 9).cpu(), rx.farthest_point_sample(points, 9)
    )
    assert torch.cuda.current_device() == 0
