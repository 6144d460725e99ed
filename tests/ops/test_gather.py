import pytest
import torch
from support import assert_matches_reference

import riconv_ext as rx


@pytest.mark.parametrize("channels", [0, 1, 3, 8, 67, 300])
@pytest.mark.parametrize("shape", [(), (0,), (50,), (9, 13)], ids=str)
def test_matches_reference(device, dtype, channels, shape):
    indices = torch.randint(-1, 20, (3, *shape))
    assert_matches_reference("gather", device, torch.randn(3, 20, channels, dtype=dtype), indices)


@pytest.mark.parametrize("kind", [torch.bool, torch.int16, torch.int64, torch.bfloat16], ids=str)
def test_any_dtype_at_any_alignment(device, kind):
    values = torch.randint(3, (2 * 9 * 16 + 1,)).to(device, kind)[1:].view(2, 9, 16)
    indices = torch.randint(-1, 9, (2, 7), dtype=torch.int32, device=device)
    picked = rx.gather(values, indices)
    assert picked.dtype == kind and torch.equal(picked, rx.reference.gather(values, indices.long()))


def test_minus_one_gives_zeros_and_takes_no_gradient(device):
    values = torch.tensor([[[torch.nan], [2.0], [3.0]]], device=device).half().requires_grad_()
    picked = rx.gather(values, torch.tensor([[[2, -1], [1, 2]]], device=device))
    assert picked.tolist() == [[[[3], [0]], [[2], [3]]]]
    assert torch.autograd.grad(picked.sum(), values)[0].tolist() == [[[0], [1], [2]]]


@pytest.mark.parametrize("index", [-2, 5])
def test_an_index_outside_the_cloud_is_an_error(device, index):
    if device.type == "cuda":
        pytest.skip("as with torch's own indexing, it would end this process's use of the GPU")
    with pytest.raises((IndexError, RuntimeError), match=f"from -1 to 4, not {index}|trapped"):
        rx.gather(torch.rand(2, 5, 3), torch.tensor([[0], [index]]))
