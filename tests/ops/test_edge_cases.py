"""Awkward inputs, on every op."""

import pytest
import torch
from support import assert_close, evaluate, flatten, scrambled, surface, with_nan_padding

import riconv_ext as rx


def convolve(a, b, lengths=None):
    torch.manual_seed(1)
    layer = scrambled(rx.nn.RIConv(3, 5, 6, 2)).to(
        a.device, torch.promote_types(a.dtype, torch.float32)
    )
    return layer(a, a, b, lengths=lengths)


# Each op as a function of two clouds, and of the first one's lengths.
OPS = {
    "sample": lambda a, b, lengths=None: rx.farthest_point_sample(a, 6, lengths=lengths),
    "knn": lambda a, b, lengths=None: rx.knn(b, a, 6, lengths=lengths),
    "chamfer": lambda a, b, lengths=None: rx.chamfer_distance(
        a, b, batch_reduction="none", a_lengths=lengths
    ),
    "group": lambda a, b, lengths=None: rx.group(
        a, b, k=6, bins=2, geometry="principal", lengths=lengths
    ),
    "riconv": convolve,
}
each_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)


def assert_same(got, want):
    for ours, theirs in zip(flatten(got), flatten(want), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)


@pytest.fixture
def clouds(device):
    return surface(2, 40, torch.float32).to(device), surface(2, 9, torch.float32).to(device)


@pytest.mark.parametrize("scale", [1 / 128, 8192])
def test_scale_changes_no_choice(clouds, scale):
    a, b = clouds
    assert_same(rx.farthest_point_sample(a * scale, 20), rx.farthest_point_sample(a, 20))
    assert_same(rx.knn(b * scale, a * scale, 9)[1], rx.knn(b, a, 9)[1])
    assert_same(rx.group(a * scale, k=9, bins=3)[1:], rx.group(a, k=9, bins=3)[1:])


def test_a_query_a_million_units_away(clouds):
    a, b = clouds
    distances, indices = rx.knn(b + 1e6, a, 9)
    assert (
        distances.isfinite().all()
        and (indices.sort().values.diff() > 0).all()
        and indices.min() >= 0
    )
    assert convolve(a, b + 1e6).isfinite().all()


def test_survey_coordinates(device):
    points = (5e6 + torch.tensor([[[0, 0, 0], [0.1, 0, 0], [0.3, 0, 0]]], dtype=torch.float64)).to(
        device
    )
    distances, indices = rx.knn(points.requires_grad_(), points, 2)
    assert indices.tolist() == [[[0, 1], [1, 0], [2, 1]]]
    assert_close(distances[0, :, 1], torch.tensor([0.01, 0.01, 0.04], dtype=torch.float64), 1e-7)
    assert torch.autograd.grad(distances.sum(), points)[0].dtype == torch.float64
    assert rx.farthest_point_sample(points, 3).tolist() == [[0, 2, 1]]
    assert rx.chamfer_distance(points, points + 0.01).item() == pytest.approx(6e-4)
    layer, near = rx.nn.RIConv(0, 4, 8, 2).to(device), surface(1, 30).to(device)
    assert_close(layer(near + 5e6), layer(near), 1e-4)


@each_op
@pytest.mark.parametrize("low", [torch.float16, torch.bfloat16], ids=str)
def test_geometry_is_never_below_float32(clouds, op, low):
    a, b = (cloud.to(low) for cloud in clouds)
    assert_same(op(a, b), op(a.float(), b.float()))
    if op is not convolve:  # whose last product follows autocast
        with torch.autocast(a.device.type, low):
            under_autocast = op(*clouds)
        assert_same(under_autocast, op(*clouds))


@each_op
@pytest.mark.parametrize("layout", ["transposed", "sliced", "expanded", "unaligned"])
def test_strides_do_not_matter(clouds, op, layout):
    def laid_out(x):
        if layout == "transposed":
            return x.mT.contiguous().mT
        if layout == "sliced":
            return x.repeat_interleave(2, 1)[:, ::2]
        if layout == "expanded":
            return x[:1].expand_as(x)
        return torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x)

    a, b = map(laid_out, clouds)
    for got, want in zip(
        flatten(op(a, b)), flatten(op(a.contiguous().clone(), b.contiguous().clone())), strict=True
    ):
        assert_close(got, want, 1e-4)


def test_unaligned_features(device):
    groups = rx.group(surface(1, 20, torch.float32).to(device), k=8, bins=2)
    values = torch.randn(1 + 20 * 8, device=device)[1:].view(1, 20, 8)
    lift = rx.nn.Lift().to(device)
    shifted = torch.cat([values.new_zeros(1), groups.features.flatten()])[1:].view_as(
        groups.features
    )
    assert_same(rx.bin_pool(values, groups), rx.bin_pool(values.clone(), groups))
    assert_same(rx.lift_pool(groups._replace(features=shifted), lift), rx.lift_pool(groups, lift))


@each_op
def test_padding_affects_nothing_and_has_no_gradient(clouds, op, deterministic):
    (a, b), lengths = clouds, torch.tensor([4, 25], device=clouds[0].device)
    got = evaluate(op, a.device, None, (with_nan_padding(a, lengths), b, lengths), {})
    assert_same(got, evaluate(op, a.device, None, (a, b, lengths), {}))
    if op is not OPS["sample"]:
        assert not got[-2][0, 4:].any() and got[-2][0, :4].any()


def test_queries_that_are_the_points_share_their_padding(clouds):
    lengths = torch.tensor([40, 9], device=clouds[0].device)
    points = with_nan_padding(clouds[0], lengths)
    layer = rx.nn.RIConv(0, 4, 6, 2).to(lengths.device)
    assert_same(layer(points, None, points, lengths=lengths), layer(points, lengths=lengths))
    for knn in rx.knn, rx.reference.knn:
        assert (knn(points, points, 3, lengths=lengths)[1][1, 9:] == -1).all()


@each_op
def test_an_empty_batch(device, op):
    results = evaluate(op, device, None, (torch.empty(0, 9, 3), torch.empty(0, 4, 3)), {})
    assert all(len(result) == 0 for result in results)


@each_op
@pytest.mark.parametrize(("points", "queries"), [(0, 4), (9, 0), (0, 0)])
def test_empty_clouds(device, op, points, queries):
    inputs = surface(2, points), surface(2, queries), torch.tensor([points, 0])
    results = evaluate(op, device, None, inputs, {})
    assert results[0].isnan().all() if op is OPS["chamfer"] else not results[0].isnan().any()
    assert all(result.isfinite().all() for result in results[-2:])


@each_op
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_coordinates_that_are_not_finite_stay_in_their_cloud(clouds, op, bad):
    a, b = clouds
    spoiled = a.clone()
    spoiled[0, ::3] = bad
    results = flatten(op(spoiled, b))
    assert all(x.min() >= 0 and x.max() < 40 for x in results if not x.is_floating_point())
    if op is convolve:  # batch statistics carry it to every cloud
        assert results[0].isnan().all()
    else:
        assert_same([x[1] for x in results], [x[1] for x in flatten(op(a, b))])


@each_op
def test_more_than_65535_clouds(fast_device, op):
    a = surface(2, 7, torch.float32).to(fast_device)
    b = surface(2, 1, torch.float32).to(fast_device)
    for got, want in zip(
        flatten(op(a.repeat(33000, 1, 1), b.repeat(33000, 1, 1))), flatten(op(a, b)), strict=True
    ):
        assert_close(got[-2:], want, 1e-3)


@pytest.mark.huge
def test_more_than_2_to_the_31_output_elements(fast_device):
    """It takes 17 GB."""
    queries, channels = 2**21 + 8, 1024
    values = torch.arange(2.0 * channels, device=fast_device).view(1, 2, channels)
    indices = (torch.arange(queries, device=fast_device) % 2).view(1, queries, 1)
    offsets = torch.tensor([0, 1], device=fast_device).expand(1, queries, 2)
    pooled = rx.bin_pool(values, rx.Groups(values, indices, offsets))
    assert pooled.numel() > 2**31 and torch.equal(pooled[0, -2:, 0], values[0])


@each_op
def test_deterministic_mode_repeats_to_the_bit(device, dtype, op):
    inputs = surface(2, 300, dtype), surface(2, 200, dtype)
    usual = evaluate(op, device, None, inputs, {})
    torch.use_deterministic_algorithms(True)
    try:
        first, *others = (evaluate(op, device, None, inputs, {}) for _ in range(3))
    finally:
        torch.use_deterministic_algorithms(False)
    assert_same(others, [first, first])
    for got, want in zip(first, usual, strict=True):
        assert_close(got, want, 1e-4)


@each_op
@pytest.mark.parametrize("size", [50, 6000])
def test_any_number_of_threads(fast_device, op, size):
    inputs, usual = (surface(3, size), surface(3, size // 2)), torch.get_num_threads()
    try:
        results = []
        for threads in 1, 2, 5:
            torch.set_num_threads(threads)
            results.append(evaluate(op, fast_device, None, inputs, {}))
    finally:
        torch.set_num_threads(usual)
    for alone, *shared in zip(*results, strict=True):
        for result in shared:
            assert_close(result, alone)
