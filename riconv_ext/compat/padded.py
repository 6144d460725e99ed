"""What the modules for padded batches share."""

from torch import Tensor

from ..padding import real_counts


def lengths_for(count: int, points: Tensor, lengths: Tensor | None = None) -> Tensor | None:
    """Peers pad where a cloud has fewer than `count` points. Our ops do so only with lengths."""
    if lengths is not None or points.dim() != 3 or count <= points.shape[1]:
        return lengths
    return real_counts(points, None)
