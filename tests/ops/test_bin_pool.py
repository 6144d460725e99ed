import pytest
import torch
from support import assert_matches_reference, surface, with_nan_padding

import riconv_ext as rx


def groups_with_empty_bins():
    lengths = torch.tensor([50, 6, 0])
    groups = rx.reference.group(surface(3, 50), surface(3, 7), k=12, bins=6, lengths=lengths)
    assert (groups.offsets[0].diff() == 0).any()
    return groups, lengths


@pytest.mark.parametrize("channels", [1, 4, 7, 16, 37, 128, 261])
def test_values_for_each_point(device, dtype, channels):
    groups, lengths = groups_with_empty_bins()
    values = with_nan_padding(torch.randn(3, 50, channels, dtype=dtype) - 2, lengths)
    assert_matches_reference("bin_pool", device, values, groups)


@pytest.mark.parametrize("channels", [3, 40])
def test_values_for_each_slot_with_ties_and_nan(device, channels):
    values = torch.randint(3, (3, 7, 12, channels)).float()
    values[0, 0, 5], values[0, 1] = torch.nan, -1e30
    assert_matches_reference("bin_pool", device, values, groups_with_empty_bins()[0])


def test_indices_and_offsets_out_of_range_are_ignored(device):
    values = torch.arange(1.0, 4, device=device).view(1, 3, 1)
    indices = torch.tensor([[[1, 3, -7, 2**40]]], device=device)
    offsets = torch.tensor([[[-5, 2, 99]]], device=device)
    assert rx.bin_pool(values, rx.Groups(values, indices, offsets)).flatten().tolist() == [2, 0]
