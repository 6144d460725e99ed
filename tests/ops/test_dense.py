import pytest
import torch
from support import assert_close, assert_matches_reference, evaluate, scrambled, with_nan_padding

import riconv_ext as rx
from riconv_ext.ops.folding import folding


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize(("size", "channels"), [(5, 1), (300, 7), (50, 64), (9, 260)])
def test_norm_relu(device, dtype, training, size, channels):
    lengths = torch.tensor([size + 1, 2, 0])
    values = with_nan_padding(torch.randn(3, size, channels, dtype=dtype) + 3, lengths)
    norm = scrambled(torch.nn.BatchNorm1d(channels)).to(dtype).train(training)
    assert_matches_reference("norm_relu", device, values, norm, lengths=lengths)


@pytest.mark.parametrize(
    ("batch", "size", "channels", "momentum"),
    [(700, 3, 5, 0.1), (3, 1300, 8, 0.1), (5, 1000, 3, 0.1), (9, 70, 5, None)],
)
def test_norm_relu_on_long_tables(device, dtype, batch, size, channels, momentum):
    lengths = torch.randint(size + 1, (batch,))
    values = with_nan_padding(torch.randn(batch, size, channels, dtype=dtype) + 3, lengths)
    norm = scrambled(torch.nn.BatchNorm1d(channels, momentum=momentum)).to(dtype)
    assert_matches_reference("norm_relu", device, values, norm, lengths=lengths)


def test_norm_relu_far_from_centred(device):
    values, norm = torch.randn(2, 200, 8) + 1000, scrambled(torch.nn.BatchNorm1d(8))
    assert_matches_reference("norm_relu", device, values, norm, tolerance=1e-3)


@pytest.mark.parametrize("rows", [0, 1])
def test_too_few_rows_take_the_running_statistics(device, rows):
    values, norm = torch.randn(1, 3, 4).double(), scrambled(torch.nn.BatchNorm1d(4)).double()
    assert_matches_reference("norm_relu", device, values, norm, lengths=torch.tensor([rows]))


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
def test_dense_max(device, dtype, training):
    lengths = torch.tensor([100, 33, 1, 0])
    values = with_nan_padding(torch.randn(4, 100, 19, dtype=dtype), lengths)
    layer = scrambled(rx.nn.Dense(19, 70)).to(dtype).train(training)
    assert_matches_reference("dense_max", device, values, layer, lengths=lengths)


def test_dense_max_far_from_centred(device):
    values, lengths = torch.randn(3, 500, 3) + 1000, torch.tensor([500, 77, 0])
    layer = scrambled(rx.nn.Dense(3, 16))
    assert_matches_reference("dense_max", device, values, layer, lengths=lengths, tolerance=1e-3)


def test_dense_max_over_several_slabs(fast_device):
    layer = scrambled(rx.nn.Dense(8, 1024)).double()
    assert_matches_reference("dense_max", fast_device, torch.randn(5, 1000, 8).double(), layer)


@pytest.mark.parametrize("size", [10, 40000])
def test_folding_is_the_plain_mlp(fast_device, size):
    def plain(codes, grid, w1, w2, b2, w3):
        return ((grid @ w1.T + codes[:, None]).relu() @ w2.T + b2).relu() @ w3.T

    shapes = [(3, 24), (3, size, 2), (24, 2), (24, 24), (24,), (3, 24)]
    inputs = [torch.randn(shape).double() for shape in shapes]
    got, want = (evaluate(op, fast_device, None, inputs, {}) for op in (folding, plain))
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours, theirs)


def test_dense_max_keeps_nan_and_takes_the_first_of_equals(device):
    values, layer = torch.rand(2, 1, 5).repeat(1, 70, 1), rx.nn.Dense(5, 40).to(device).eval()
    values[1, 33, 2] = torch.nan
    values = values.to(device).requires_grad_()
    largest = rx.dense_max(values, layer)
    (grad,) = torch.autograd.grad(largest[0].sum(), values)
    assert largest[1].isnan().all() and largest[0].isfinite().all()
    assert grad[0, 0].any() and not grad[0, 1:].any()
