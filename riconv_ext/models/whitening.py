"""Half whitening of embeddings.

A few directions hold most of a trained code's variance, and drown the others. Full whitening would
drown those few in turn, so the spread along each direction is taken to its square root.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..ops import checks

# Of the largest variance. No direction is raised by more than one this small would be.
_NOISE_SHARE = 3e-5


class Whitening(NamedTuple):
    mean: Tensor  # [C]
    axes: Tensor  # [C, C], in columns, from the least variance to the most
    gains: Tensor  # [C], for each axis


def fit_whitening(codes: Tensor) -> Whitening:
    """In float64, for `[S, C]`."""
    checks.count("the number of shapes", len(codes), 2)
    codes = codes.double()
    mean = codes.mean(0)
    variances, axes = torch.linalg.eigh((codes - mean).T @ (codes - mean))
    shares = (variances / variances[-1].clamp(min=1e-30)).clamp(min=0)
    return Whitening(mean, axes, (shares + _NOISE_SHARE) ** -0.25)


def collect_codes(
    model: nn.Module, code: Callable[[Tensor], Tensor], batches: Iterable[Tensor]
) -> Tensor:
    """`code` of each batch, joined. What would spoil the model if it were fitted is refused."""
    if model.training:
        raise ValueError("call eval() first: in training, codes are random and move the norms")
    if isinstance(batches, Tensor) and batches.dim() == 3:
        raise ValueError("batches must hold [B, N, 3] tensors: pass points.split(32)")
    codes = [code(points) for points in batches]
    checks.count("the number of batches", len(codes), 1)
    if not all(each.isfinite().all() for each in codes):
        raise ValueError("a shape's code is not finite: its points may hold NaN or inf")
    return torch.cat(codes)
