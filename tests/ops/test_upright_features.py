import pytest
import torch
from support import assert_close

import riconv_ext as rx
from riconv_ext.ops.upright_features import upright_features


@pytest.mark.parametrize("with_gradient", [False, True])
@pytest.mark.parametrize(("columns", "k"), [(4, 3), (8, 40), (8, 1)])
def test_each_row_is_a_place_its_offset_and_its_features(device, dtype, columns, k, with_gradient):
    places, queries = torch.randn(2, 9, columns, dtype=dtype), torch.randn(2, 5, 4, dtype=dtype)
    radii, invariant = torch.rand(2, 5, 1, 1, dtype=dtype), torch.rand(2, 5, k, 4, dtype=dtype)
    indices = torch.randint(-1, 9, (2, 5, k))
    groups = rx.Groups(invariant.to(device), indices.to(device), None)
    given = places.to(device).requires_grad_(with_gradient)
    rows = upright_features(given, queries.to(device), groups, radii.to(device))

    with_spare = torch.cat([places, torch.zeros_like(places[:, :1])], 1)
    neighbors = torch.stack(
        [cloud[picks] for cloud, picks in zip(with_spare, indices, strict=True)]
    )
    own, offsets, rest = rows.cpu().split([columns, 4, 4], 3)
    assert torch.equal(own, neighbors) and torch.equal(rest, invariant)
    assert_close(offsets * radii + queries[:, :, None], neighbors[..., :4])
    assert rows.requires_grad == with_gradient
