"""Picking rows by index."""

from torch import Tensor

from .. import reference
from . import checks


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """Rows of `values` `[B, N, C]` at `indices` `[B, ...]`, as `[B, ..., C]`. Index -1 gives 0."""
    is_whole = isinstance(values, Tensor) and not values.is_floating_point()
    checks.tensor("values", values, ("B", "N", "C"), integer=is_whole)
    rank = indices.dim() if isinstance(indices, Tensor) else 1
    checks.tensor("indices", indices, (values.shape[0], *"*" * (rank - 1)), values, integer=True)
    return reference.gather(values, indices.long())
