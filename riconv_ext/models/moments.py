"""Neighbourhoods as weighted moments, and rotation-invariant functions of those moments.

Moments are `[M, 10, C]`. Their rows go with 1; x, y, z; xx, yy, zz; and xy, yz, zx. So each channel
holds a scalar, a vector and a symmetric matrix, and mixing channels commutes with rotation.
"""

import torch
from torch import Tensor, nn

from ..nn import Dense
from ..ops.gather import gather
from ..ops.knn import knn

_WINDOW_POWERS = 1, 3, 8  # of 1 - (distance / radius)², from the widest window to the narrowest


def moments(
    queries: Tensor, points: Tensor, features: Tensor | None, radius: float, k: int, windows: int
) -> Tensor:
    """`[M, 10, windows * C]`: sums of `features` `[N, C]`, or of 1, around each query."""
    squared, indices = knn(queries[None], points[None], min(k, len(points)), radius=radius)
    offsets = gather(points[None], indices)[0].mT.contiguous().sub_(queries[:, :, None]) / radius
    falloff = (1 - squared[0, :, None] / radius**2).clamp(min=0)
    weights = torch.cat([falloff**power for power in _WINDOW_POWERS[:windows]], 1) / 8
    ones = torch.ones_like(falloff)
    monomials = torch.cat([ones, offsets, offsets.square(), offsets * _next(offsets)], 1)
    if features is None:
        return monomials @ weights.mT
    basis = (monomials[:, :, None] * weights[:, None]).flatten(1, 2)
    sums = basis @ gather(features[None], indices)[0]
    return sums.unflatten(1, (10, windows)).flatten(2)


class Invariants(nn.Module):
    """Moments `[M, 10, in_channels]` to `[M, out_channels]`, whatever the cloud's rotation.

    It mixes the channels into `width` sets of three vectors and two traceless matrices, and hands
    their products to an MLP. Two of the products change sign in a mirror, and tell left from right.
    """

    def __init__(self, in_channels: int, width: int, hidden: int, out_channels: int) -> None:
        super().__init__()
        self.vectors = nn.Linear(in_channels, 3 * width, bias=False)
        self.matrices = nn.Linear(in_channels, 2 * width, bias=False)
        invariants = in_channels + 7 * width
        self.norm = nn.BatchNorm1d(invariants)
        self.mlp = nn.Sequential(Dense(invariants, hidden), nn.Linear(hidden, out_channels))

    def forward(self, moments: Tensor) -> Tensor:
        scalars, vectors, diagonals, corners = moments.split([1, 3, 3, 3], 1)
        u, v, w = self.vectors(vectors.contiguous()).chunk(3, 2)
        a_diagonal, b_diagonal = self.matrices(diagonals - diagonals.mean(1, True)).chunk(2, 2)
        a_corners, b_corners = self.matrices(corners.contiguous()).chunk(2, 2)
        a_u, b_v = _apply(a_diagonal, a_corners, u), _apply(b_diagonal, b_corners, v)
        v_cross_w = _next(v * _next(w) - _next(v) * w)
        a_b = (a_diagonal * b_diagonal).addcmul(a_corners, b_corners, value=2)
        terms = u * v, w * w, a_b, a_u * w, a_u * b_v, u * v_cross_w, a_u * v_cross_w
        products = torch.cat([term.sum(1) for term in terms], 1)
        roots = products * (products.square() + 1e-8).sqrt().rsqrt()  # tames their long tails
        return self.mlp(self.norm(torch.cat([scalars[:, 0], roots], 1)))


def _next(vectors: Tensor) -> Tensor:
    """y, z, x for x, y, z."""
    return vectors.roll(-1, 1)


def _apply(diagonal: Tensor, corners: Tensor, vectors: Tensor) -> Tensor:
    """A symmetric matrix times a vector, in each channel."""
    return (
        (corners * vectors).roll(1, 1).addcmul(corners, _next(vectors)).addcmul(diagonal, vectors)
    )
