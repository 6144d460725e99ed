import pytest
import torch
from support import assert_close, assert_matches_reference, evaluate, scrambled, surface

import riconv_ext as rx


def random_groups(width, k, bins, dtype, queries=7):
    """With empty bins, a short cloud and an empty one, and NaN in the spare slots."""
    lengths = torch.tensor([k + 20, max(1, k // 3), 0])
    _, indices, offsets = rx.reference.group(
        surface(3, k + 20), surface(3, queries), k=k, bins=bins, lengths=lengths
    )
    features = torch.randn(3, queries, k, width, dtype=dtype) + 1
    return rx.Groups(features.masked_fill(indices[..., None] < 0, torch.nan), indices, offsets)


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize(
    ("width", "k", "bins"),
    [
        (4, 64, 4),
        (4, 16, 1),
        (12, 33, 2),
        (1, 1, 1),
        (2, 8, 9),
        (7, 100, 3),
        (16, 255, 2),
        (17, 9, 2),
        (4, 256, 2),
    ],
)
def test_matches_reference(device, dtype, training, width, k, bins):
    lift = scrambled(rx.nn.Lift(width)).to(dtype).train(training)
    nearly_cancels = width == 1 and dtype == torch.float32  # the first layer's gradient does
    tolerance = 1e-3 if nearly_cancels else None
    assert_matches_reference(
        "lift_pool", device, random_groups(width, k, bins, dtype), lift, tolerance=tolerance
    )


def test_many_queries(device):
    lift = scrambled(rx.nn.Lift()).double()
    assert_matches_reference("lift_pool", device, random_groups(4, 20, 2, torch.float64, 150), lift)


@pytest.mark.parametrize(("width", "k"), [(4, 40), (12, 21)])
def test_tensor_cores_stay_near_the_reference(device, tf32, width, k):
    groups, lift = random_groups(width, k, 3, torch.float32), scrambled(rx.nn.Lift(width))
    got = evaluate(rx.lift_pool, device, None, (groups, lift), {})[0]
    assert_close(
        got, evaluate(rx.reference.lift_pool, "cpu", torch.float64, (groups, lift), {})[0], 2e-3
    )
    # Rounding may change an argmax or a ReLU, so gradients are compared where neither can change.
    torch.nn.init.constant_(lift.output.norm.bias, 10)
    a_slot_a_bin = torch.minimum(torch.arange(k + 1), groups.offsets[..., -1:])
    assert_matches_reference(
        "lift_pool", device, groups._replace(offsets=a_slot_a_bin), lift, tolerance=3e-3
    )


@pytest.mark.parametrize(
    ("width", "k", "queries"), [(4, 40, 7), (12, 21, 7), (4, 255, 2), (3, 1, 301)]
)
def test_autocast_stays_near_the_reference(fast_device, width, k, queries):
    groups = random_groups(width, k, 3, torch.float32, queries)
    lift = scrambled(rx.nn.Lift(width))

    def lowered(*arguments):
        with torch.autocast(fast_device.type, torch.bfloat16):
            return rx.lift_pool(*arguments)

    def both(groups):
        got = evaluate(lowered, fast_device, None, (groups, lift), {})
        return got, evaluate(rx.reference.lift_pool, "cpu", torch.float64, (groups, lift), {})

    got, want = both(groups)
    assert_close(got[0], want[0], 2e-2)
    torch.nn.init.constant_(lift.output.norm.bias, 10)
    a_slot_a_bin = torch.minimum(torch.arange(k + 1), groups.offsets[..., -1:])
    for got, want in zip(*both(groups._replace(offsets=a_slot_a_bin)), strict=True):
        assert_close(got, want, 2e-2)


def test_features_far_from_centred(device):
    groups = random_groups(4, 32, 2, torch.float32)
    groups = groups._replace(features=groups.features + 300)
    assert_matches_reference("lift_pool", device, groups, scrambled(rx.nn.Lift()), tolerance=2e-3)


def test_cumulative_average(device):
    lift = scrambled(rx.nn.Lift()).double()
    lift.hidden.norm.momentum = None
    lift.hidden.norm.num_batches_tracked += 2
    assert_matches_reference("lift_pool", device, random_groups(4, 8, 2, torch.float64), lift)


def test_one_frozen_norm(device):
    lift = scrambled(rx.nn.Lift()).double()
    lift.hidden.eval()
    assert_matches_reference("lift_pool", device, random_groups(4, 8, 2, torch.float64), lift)


@pytest.mark.parametrize("fast", [False, True], ids=["exact", "tf32"])
def test_nan_is_never_hidden(device, fast, request):
    if fast:
        request.getfixturevalue("tf32")
    groups = rx.group(surface(1, 30, torch.float32).to(device), k=8, bins=1)
    lift = rx.nn.Lift().to(device).eval()
    groups.features[0, 4, 5, 2] = torch.nan
    assert rx.lift_pool(groups, lift).isnan().all(3).flatten().nonzero().tolist() == [[4]]
    assert rx.lift_pool(groups, lift.train()).isnan().all()


def test_nothing_as_large_as_the_lifted_rows_is_saved(fast_device):
    groups = rx.group(surface(2, 100, torch.float32).to(fast_device), k=64, bins=4)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: sizes.append(x.numel()) or x, lambda x: x
    ):
        rx.lift_pool(groups, rx.nn.Lift().to(fast_device))
    assert max(sizes) == groups.features.numel()


@pytest.mark.parametrize("k", [5, 40])
def test_of_equal_maxima_the_first_has_the_gradient(device, k):
    _, indices, offsets = rx.group(surface(1, 50, torch.float32).to(device), k=k, bins=1)
    features = torch.randn(1, 50, 1, 4, device=device).repeat(1, 1, k, 1).requires_grad_()
    rx.lift_pool(
        rx.Groups(features, indices, offsets), rx.nn.Lift().to(device).eval()
    ).sum().backward()
    assert features.grad[:, :, 0].any() and not features.grad[:, :, 1:].any()
