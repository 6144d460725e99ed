"""PointNet++ and DGCNN on plain PyTorch and on our ops: their searches alone, and a whole step."""

import functools
from types import SimpleNamespace

import peers
import pytest
import torch
import torch.nn.functional as F
from user_networks import DGCNN, OPS, PointNet2

BATCH, SIZE = 8, 1024
NETWORKS = {"PointNet++": (PointNet2, 5), "DGCNN": (DGCNN, 2)}  # with their searches' targets
pytestmark = pytest.mark.parametrize("name", NETWORKS)


def build(name, data):
    torch.manual_seed(0)
    return NETWORKS[name][0]().to(data.device)


def test_the_outputs_agree_in_float64(name, data):
    model, points = build(name, data).double(), data.shapes(2, SIZE).double()
    points = points + 1e-6 * torch.randn_like(points)  # stored shapes have ties
    with torch.no_grad():
        ours, theirs = (model(points, ops) for ops in OPS.values())
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-12)


@pytest.mark.parametrize("contender", OPS)
def test_searches(name, contender, measure, data):
    """The calls that a forward pass makes, replayed."""
    calls = []

    def record(op, *arguments):
        calls.append(functools.partial(getattr(OPS[contender], op), *arguments))
        return getattr(OPS["ours"], op)(*arguments)

    recorder = SimpleNamespace(**{op: functools.partial(record, op) for op in vars(OPS["ours"])})
    with torch.no_grad():
        build(name, data)(data.shapes(BATCH, SIZE), recorder)
    replay = peers.without_tf32(lambda: [call() for call in calls])
    case = f"{name}'s searches {BATCH} x {SIZE:,}"
    assert len(measure("user networks", case, contender, replay, NETWORKS[name][1])) == 4


@pytest.mark.parametrize("contender", OPS)
def test_step(name, contender, measure, data):
    model, points = build(name, data), data.shapes(BATCH, SIZE)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    labels = torch.arange(BATCH, device=data.device)

    def step():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(points, OPS[contender]), labels)
        loss.backward()
        optimizer.step()
        return loss

    assert measure("user networks", f"{name} step {BATCH} x {SIZE:,}", contender, step).isfinite()
