"""Every fused batch norm follows its module's settings, and its ranks."""

import copy

import pytest
import torch
from support import assert_close, assert_matches_reference, evaluate, scrambled, surface

import riconv_ext as rx
from riconv_ext.ops import ranks


def inputs_of(name, dtype=torch.float64, copies=1):
    """An op's arguments, the module last. The copies of the batch are alike."""
    torch.manual_seed(1)
    values = (torch.randn(2, 30, 5, dtype=dtype) + 2).repeat(copies, 1, 1)
    if name == "norm_relu":
        return values, scrambled(torch.nn.BatchNorm1d(5)).to(dtype)
    if name == "dense_max":
        return values, scrambled(rx.nn.Dense(5, 7)).to(dtype)
    groups = rx.reference.group(surface(2, 20, dtype).repeat(copies, 1, 1), k=6, bins=2)
    return groups, scrambled(rx.nn.Lift()).to(dtype)


def norms_of(module):
    return [each for each in module.modules() if isinstance(each, torch.nn.BatchNorm1d)]


each_op = pytest.mark.parametrize("name", ["norm_relu", "dense_max", "lift_pool"])


@each_op
@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
def test_each_norm_has_its_own_eps_and_momentum(device, name, training):
    rows, module = inputs_of(name)
    for number, norm in enumerate(norms_of(module), 1):
        norm.eps, norm.momentum = 0.2 * number, 0.3 * number
    assert_matches_reference(name, device, rows, module.train(training))


@each_op
def test_a_norm_that_stops_tracking_keeps_its_statistics(device, name):
    rows, module = inputs_of(name)
    for norm in norms_of(module):
        norm.track_running_stats = False
    assert_matches_reference(name, device, rows, module)


@each_op
def test_statistics_in_half_precision_move_rightly(name):
    rows, module = inputs_of(name, torch.float32)
    wide = copy.deepcopy(module.half()).float()
    getattr(rx, name)(rows, module)
    getattr(rx.reference, name)(rows, wide)
    for got, want in zip(module.buffers(), wide.buffers(), strict=True):
        assert_close(got, want, 2e-3)


@each_op
def test_two_ranks_with_the_same_batch_equal_one_with_both(device, dtype, name, monkeypatch):
    def both(rows, module):
        return getattr(rx.reference, name)(rows, module).unflatten(0, (2, -1)).mean(0)

    def add_up(values, group):
        return values.mul_(2).clone() if group else values

    want = evaluate(both, "cpu", torch.float64, inputs_of(name, dtype, copies=2), {})
    monkeypatch.setattr(ranks, "name_of", lambda _: "two")
    monkeypatch.setattr(ranks, "add_up", add_up)
    got = evaluate(getattr(rx, name), device, None, inputs_of(name, dtype), {})
    want[1] = want[1].unflatten(0, (2, -1)).sum(0)  # the rows' gradient
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours, theirs, 1e-4)
