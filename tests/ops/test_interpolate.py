import pytest
import torch
from support import assert_close, assert_matches_reference, surface, with_nan_padding

import riconv_ext as rx


@pytest.mark.parametrize(("k", "channels"), [(1, 1), (3, 37), (8, 5)])
def test_matches_reference(device, dtype, k, channels):
    values = torch.randn(2, 50, channels, dtype=dtype)
    points, queries = surface(2, 50, dtype), surface(2, 21, dtype)
    assert_matches_reference("interpolate", device, values, points, queries, k)


def test_weights_are_inverse_squared_distances_at_any_scale(device):
    points, values = torch.tensor([[0.0], [3.0]]), torch.tensor([[10.0], [20.0]])
    for scale in 1, 1e-18, 1e18:
        inputs = values, points * scale, torch.tensor([[1.0]]) * scale
        assert rx.interpolate(*(x.to(device) for x in inputs), 2).item() == pytest.approx(12)


def test_exact_at_a_point(device):
    points = surface(1, 40, torch.float32).to(device).requires_grad_()
    values = torch.randn(1, 40, 4, device=device)
    found = rx.interpolate(values, points, points)
    assert torch.equal(found, values)
    assert not torch.autograd.grad(found.sum(), points)[0].any()


def test_padding(device):
    lengths, asked = torch.tensor([20, 2, 0]), torch.tensor([4, 9, 9])
    points = with_nan_padding(surface(3, 20), lengths)
    values = with_nan_padding(torch.randn(3, 20, 6, dtype=torch.float64), lengths)
    queries = with_nan_padding(surface(3, 9), asked)
    options = dict(lengths=lengths, query_lengths=asked)
    assert_matches_reference("interpolate", device, values, points, queries, **options)


def test_the_output_has_the_values_dtype(fast_device):
    points = 5e6 + surface(1, 30).to(fast_device)
    values, queries = torch.rand(1, 30, 2, device=fast_device), points + 0.01
    want = rx.reference.interpolate(values.double(), points, queries)
    for dtype, tolerance in (torch.float32, 1e-6), (torch.bfloat16, 1e-2):
        found = rx.interpolate(values.to(dtype), points, queries)
        assert found.dtype == dtype
        assert_close(found, want, tolerance)
