"""Fusion never changes what a model means. The oracle calls each module in plain PyTorch."""

import copy

import pytest
import torch
from support import MODELS, assert_close, scrambled, surface, with_nan_padding
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import riconv_ext as rx
from riconv_ext.models.decoder import Folding


class DoubledDense(rx.nn.Dense):
    def forward(self, features, lengths=None):
        return 2 * super().forward(features, lengths)


class ShiftedLinear(nn.Linear):
    def forward(self, rows):
        return super().forward(rows).roll(1, -1)


class ShiftedNorm(nn.BatchNorm1d):
    def forward(self, rows):
        return super().forward(rows) + 1


def replace(name, build):
    def change(layer):
        setattr(layer, name, build(layer.linear.in_features, layer.linear.out_features).double())

    return change


def prune_and_change(layer):
    prune.l1_unstructured(layer.linear, "weight", 0.3)
    layer.linear.weight_orig.data.neg_()  # only the hook takes this to `weight`


def become_subclass(layer):
    layer.__class__ = DoubledDense


def patch_forward(layer):
    layer.norm.forward = torch.tanh


# Each changes an nn.Dense in place.
CHANGES = {
    "bias": replace("linear", nn.Linear),
    "linear subclass": replace("linear", lambda *sizes: ShiftedLinear(*sizes, bias=False)),
    "wrapped linear": replace("linear", lambda *sizes: nn.Sequential(nn.Linear(*sizes), nn.Tanh())),
    "norm subclass": replace("norm", lambda _, size: ShiftedNorm(size)),
    "layer norm": replace("norm", lambda _, size: nn.LayerNorm(size)),
    "no norm": replace("norm", nn.Identity),
    "not affine": replace("norm", lambda _, size: nn.BatchNorm1d(size, affine=False)),
    "no running statistics": replace(
        "norm", lambda _, size: nn.BatchNorm1d(size, track_running_stats=False)
    ),
    "subclass": become_subclass,
    "patched forward": patch_forward,
    "pruned": prune_and_change,
    "pruned norm": lambda layer: prune.l1_unstructured(layer.norm, "weight", 0.3),
    "parametrized": lambda layer: parametrizations.weight_norm(layer.linear),
    "hook": lambda layer: layer.register_forward_hook(lambda _, __, out: out * 3),
    "linear's hook": lambda layer: layer.linear.register_forward_hook(lambda _, __, out: -out),
    "norm's pre-hook": lambda layer: layer.norm.register_forward_pre_hook(lambda _, x: x[0].sin()),
    "backward hook": lambda layer: layer.norm.register_full_backward_hook(
        lambda _, grads, __: (5 * grads[0],)
    ),
}
each_change = pytest.mark.parametrize("change", CHANGES)
each_mode = pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])


def by_hand(layer, rows, change):
    """A changed Dense on `[R, C]`, without going through its forward."""
    return layer.norm(layer.linear(rows)).relu() * {"subclass": 2, "hook": 3}.get(change, 1)


def assert_same_with_gradients(got, want, module):
    seed, parameters = torch.randn_like(want), list(module.parameters())
    assert_close(got, want)
    grads = [
        torch.autograd.grad(out, parameters, seed, materialize_grads=True) for out in (got, want)
    ]
    assert_close(*(torch.cat([grad.flatten() for grad in each]) for each in grads), 1e-7)


@each_change
@each_mode
@pytest.mark.parametrize("which", ["hidden", "output"])
def test_a_changed_lift(change, training, which):
    lift = scrambled(rx.nn.Lift()).double()
    CHANGES[change](getattr(lift, which))
    lift.train(training)
    groups = rx.group(surface(2, 20), k=6, bins=2, lengths=torch.tensor([20, 4]))
    got, real = rx.lift_pool(groups, lift), groups.indices >= 0
    rows = groups.features[real]
    for name in "hidden", "output":
        rows = by_hand(getattr(lift, name), rows, change if name == which else None)
    slots = rows.new_zeros(*real.shape, 64).index_put((real,), rows)
    assert_same_with_gradients(got, rx.reference.bin_pool(slots, groups), lift)


@each_change
@each_mode
def test_a_changed_dense_layer(change, training):
    layer, lengths = scrambled(rx.nn.Dense(5, 7)).double(), [9, 4]
    CHANGES[change](layer)
    layer.train(training)
    values = with_nan_padding(torch.randn(2, 9, 5).double(), torch.tensor(lengths))
    got = rx.dense_max(values, layer, lengths=torch.tensor(lengths))
    rows = by_hand(layer, torch.cat([values[0], values[1, :4]]), change)
    want = torch.stack([cloud.max(0).values for cloud in rows.split(lengths)])
    assert_same_with_gradients(got, want, layer)


def test_any_module_can_be_the_lift():
    layer, points = rx.nn.RIConv(0, 3, 5, 2).double().eval(), surface(2, 20)
    layer.lift = nn.Sequential(nn.Linear(4, 64), nn.Tanh()).double()
    groups = rx.reference.group(points, k=5, bins=2)
    pooled = rx.reference.bin_pool(layer.lift(groups.features), groups)
    out = torch.einsum("bmsc,ocs->bmo", pooled, layer.weight).flatten(0, 1)
    assert_close(layer(points).flatten(0, 1), layer.norm(out).relu())


def test_a_subclass_of_the_lift_runs_once():
    class Doubled(rx.nn.Lift):
        def forward(self, features, lengths=None):
            return 2 * super().forward(features, lengths)

    lift, doubled, groups = rx.nn.Lift(), Doubled(), rx.group(surface(2, 20).float(), k=5, bins=2)
    doubled.load_state_dict(lift.state_dict())
    assert_close(rx.lift_pool(groups, doubled), 2 * rx.lift_pool(groups, lift))
    assert_close(doubled(groups.features), 2 * lift(groups.features))


def test_a_parametrized_lift_stays_fused():
    lift, groups = rx.nn.Lift(), rx.group(surface(2, 20).float(), k=5, bins=2)
    parametrizations.weight_norm(lift.output.linear)
    assert type(rx.lift_pool(groups, lift).grad_fn).__name__ == "LiftPoolBackward"


@pytest.mark.parametrize("name", ["from_grid", "middle", "last"])
def test_the_decoders_hooks_count(name):
    fold, code, grid = Folding(4, 2, 8), torch.randn(2, 4), torch.randn(2, 5, 2)
    negated = copy.deepcopy(fold)
    for parameter in getattr(negated, name).parameters():
        parameter.data.neg_()
    getattr(fold, name).register_forward_hook(lambda _, __, out: -out)
    assert_close(fold(code, grid), negated(code, grid))


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_a_global_hook_sees_every_layer_and_changes_nothing(build):
    model, points, seen = scrambled(build()).double().eval(), surface(2, 70), set()
    want = model(points)
    with register_module_forward_hook(lambda module, *_: seen.add(module)):
        assert_close(model(points), want, 1e-7)
    assert {m for m in model.modules() if isinstance(m, nn.Linear | nn.BatchNorm1d)} <= seen


def test_a_pruned_model_reloads():
    models, points = [MODELS["classifier"]().eval() for _ in range(2)], surface(2, 80).float()
    for layer in (m for model in models for m in model.modules() if isinstance(m, nn.Linear)):
        prune.l1_unstructured(layer, "weight", 0.3)
    models[1].load_state_dict(models[0].state_dict())
    assert torch.equal(models[0](points), models[1](points))


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("lengths", [[90], [90, 0]], ids=["alone", "beside an empty cloud"])
def test_a_batch_of_one_trains_the_encoder(build, lengths):
    model, points = build(), surface(len(lengths), 90).float()
    model(points, torch.tensor(lengths) if len(lengths) > 1 else None)[0].square().sum().backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
    assert next(model.parameters()).grad.any()


@pytest.mark.parametrize("frozen", ["hidden", "output", ""])
def test_a_frozen_norm_keeps_its_precision_on_shifted_features(fast_device, frozen):
    groups, lift = rx.group(torch.rand(2, 256, 3), k=32, bins=2), rx.nn.Lift()
    lift.get_submodule(frozen).eval()
    groups = groups._replace(features=groups.features + 1000)
    wide = groups._replace(features=groups.features.double())
    want = rx.reference.lift_pool(wide, copy.deepcopy(lift).double())
    groups = rx.Groups(*(part.to(fast_device) for part in groups))
    assert_close(rx.lift_pool(groups, lift.to(fast_device)), want, 2e-3)


ALIASES = {
    "detach": torch.Tensor.detach,
    "slice": lambda points: points[:],
    "view": lambda points: points.view(points.shape),
}


@pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)
def test_an_alias_of_the_points_has_their_padding(alias):
    lengths, layer = torch.tensor([20, 6]), rx.nn.RIConv(0, 4, 5, 2).double()
    points = with_nan_padding(surface(2, 20), lengths)
    assert_close(
        layer(points, None, alias(points), lengths=lengths), layer(points, lengths=lengths)
    )
    for ops in rx, rx.reference:
        assert (ops.knn(alias(points), points, 3, lengths=lengths)[1][1, 6:] == -1).all()


def test_a_copy_of_the_padded_points_needs_its_own_lengths():
    points, lengths, layer = (
        surface(2, 20),
        torch.tensor([20, 6]),
        rx.nn.RIConv(0, 4, 5, 2).double(),
    )
    with pytest.raises(ValueError, match="pass query_lengths"):
        layer(points, None, points.clone(), lengths=lengths)
    given = layer(points, None, points.clone(), lengths=lengths, query_lengths=lengths)
    assert_close(given, layer(points, lengths=lengths))


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_changes_no_gradient(reentrant):
    points, lengths, layer = (
        surface(2, 40),
        torch.tensor([40, 9]),
        rx.nn.RIConv(3, 8, 6, 2).double(),
    )
    inputs, grads = (points, surface(2, 40).requires_grad_(), points), []

    def run(*inputs):
        return layer(*inputs, lengths=lengths)

    for out in run(*inputs), checkpoint(run, *inputs, use_reentrant=reentrant):
        layer.zero_grad()
        out.square().sum().backward()
        grads.append(torch.cat([p.grad.flatten() for p in layer.parameters()]))
    assert_close(*grads)
