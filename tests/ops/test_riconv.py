import pytest
import torch
from support import (
    assert_close,
    assert_matches_reference,
    rotated,
    scrambled,
    surface,
    with_nan_padding,
)

import riconv_ext as rx


@pytest.mark.parametrize("axis", ["center", "local"])
@pytest.mark.parametrize("lifted", [True, False], ids=["lift", "raw"])
@pytest.mark.parametrize("channels", [0, 5])
def test_matches_reference(device, dtype, axis, lifted, channels):
    lengths, asked = torch.tensor([60, 9]), torch.tensor([5, 11])
    points = with_nan_padding(surface(2, 60, dtype), lengths)
    features = (
        with_nan_padding(torch.randn(2, 60, channels, dtype=dtype), lengths) if channels else None
    )
    queries = with_nan_padding(surface(2, 11, dtype), asked)
    weight = torch.randn(6, channels + (64 if lifted else 4), 3, dtype=dtype)
    bias = torch.randn(6, dtype=dtype)
    lift = scrambled(rx.nn.Lift()).to(dtype) if lifted else None
    options = dict(k=16, lift=lift, axis=axis, lengths=lengths, query_lengths=asked)
    tolerance = 2e-4 if dtype == torch.float32 else None
    assert_matches_reference(
        "riconv", device, points, features, queries, weight, bias, tolerance=tolerance, **options
    )


@pytest.mark.parametrize(
    ("size", "k", "bins", "channels", "options"),
    [
        (60, 16, 3, 0, {}),
        (60, 33, 1, 5, dict(axis="local")),
        (300, 64, 4, 8, dict(geometry="principal")),
        (300, 130, 2, 4, {}),
        (60, 9, 2, 3, dict(radius=0.2)),
        (300, 64, 4, 136, {}),
        (60, 9, 2, 4, dict(radius=0.2, axis="local")),
        (2500, 20, 2, 4, {}),
    ],
)
def test_without_gradients_it_is_the_same(device, dtype, size, k, bins, channels, options):
    lengths, asked = torch.tensor([size, 9, 0]), torch.tensor([5, 11, 2])
    points = with_nan_padding(surface(3, size, dtype), lengths)
    features = torch.randn(3, size, channels, dtype=dtype) if channels else None
    lift = scrambled(rx.nn.Lift(12 if "geometry" in options else 4)).to(dtype).eval()
    inputs = (
        points,
        features,
        surface(3, 11, dtype),
        torch.randn(6, channels + 64, bins, dtype=dtype),
    )
    options = dict(options, k=k, lift=lift, lengths=lengths, query_lengths=asked)
    with torch.no_grad():
        assert_matches_reference("riconv", device, *inputs, tolerance=2e-4, **options)


def test_without_gradients_on_tensor_cores(device, tf32):
    points, features = surface(2, 100, torch.float32), torch.randn(2, 100, 8)
    inputs, lift = (points, features, None, torch.randn(6, 72, 2)), scrambled(rx.nn.Lift()).eval()
    with torch.no_grad():
        assert_matches_reference("riconv", device, *inputs, k=20, lift=lift, tolerance=3e-3)


def test_weight_is_laid_out_like_conv1d(fast_device):
    points = surface(2, 30).to(fast_device)
    features = torch.randn(2, 30, 5).double().to(fast_device)
    weight = torch.randn(7, 9, 3).double().to(fast_device)
    groups = rx.group(points, k=10, bins=3)
    pooled = torch.cat([rx.bin_pool(features, groups), rx.bin_pool(groups.features, groups)], 3)
    want = torch.nn.functional.conv1d(pooled.flatten(0, 1).mT, weight).view(2, 30, 7)
    assert_close(rx.riconv(points, features, None, weight, k=10), want)


@pytest.mark.parametrize("geometry", ["paper", "principal"])
@pytest.mark.parametrize("axis", ["center", "local"])
def test_invariant_to_rotation_translation_and_order(device, axis, geometry):
    layer = scrambled(rx.nn.RIConv(3, 8, 12, 3, axis=axis, geometry=geometry)).double().to(device)
    points, features = surface(2, 50).to(device), torch.randn(2, 50, 3).double().to(device)
    order = torch.randperm(50, device=device)
    assert_close(
        layer(rotated(points)[:, order], features[:, order]), layer(points, features)[:, order]
    )


@pytest.mark.parametrize("queries", [4, 90], ids=["down", "up"])
def test_layer_resamples(fast_device, queries):
    layer = rx.nn.RIConv(2, 8, 6, 2).double().to(fast_device)
    points, features, at = (
        x.to(fast_device)
        for x in (surface(2, 20), torch.rand(2, 20, 2).double(), surface(2, queries))
    )
    plain = rx.reference.riconv(points, features, at, layer.weight, k=6, lift=layer.lift)
    assert_close(layer(points, features, at), rx.reference.norm_relu(plain, layer.norm))


def test_local_axis_ignores_what_is_cropped_far_away(fast_device):
    layer = rx.nn.RIConv(0, 8, 10, 2, axis="local").to(fast_device).eval()
    near = surface(1, 40, torch.float32).to(fast_device)
    assert torch.equal(layer(torch.cat([near, near + 50], 1), None, near), layer(near))


def test_gradcheck(device):
    lift = scrambled(rx.nn.Lift()).double().to(device)
    inputs = [
        surface(1, 12),
        torch.randn(1, 12, 2).double(),
        surface(1, 3),
        torch.randn(2, 66, 2).double(),
    ]
    inputs = [x.to(device).requires_grad_() for x in inputs]

    def op(*inputs):
        return rx.riconv(*inputs[:4], k=6, lift=lift)

    assert torch.autograd.gradcheck(
        op, [*inputs, *lift.parameters()], fast_mode=True, nondet_tol=1e-10
    )
    for op in lambda a, b: rx.knn(a, b, 2)[0], rx.chamfer_distance:
        assert torch.autograd.gradcheck(
            op, (inputs[0], inputs[2]), fast_mode=True, nondet_tol=1e-10
        )


def test_coordinates_cost_nothing_unless_asked_for(fast_device):
    layer = rx.nn.RIConv(0, 4, 6, 2).to(fast_device)
    points = surface(1, 20, torch.float32).to(fast_device)
    for asked in False, True:
        with torch.profiler.profile() as profile:
            layer(points.requires_grad_(asked)).sum().backward()
        assert any("group_backward" in event.key for event in profile.key_averages()) == asked
