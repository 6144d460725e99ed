"""Other extensions' names, layouts and padding over our ops. See docs/moving.md."""

from . import pointnet2_utils, pointops, pytorch3d, torch_cluster
from .torch_geometric import use_in_torch_geometric

__all__ = ["pointnet2_utils", "pointops", "pytorch3d", "torch_cluster", "use_in_torch_geometric"]
