"""PyTorch Geometric imports its back end itself, so it must be handed ours."""

import importlib

import torch

from . import edges, torch_cluster

# From version 2.8 it calls pyg-lib's ops, each behind a flag.
_PYG_LIB_OPS = "fps", "knn", "radius", "nearest", "grid_cluster"
# Before that, these modules each imported a name from torch-cluster.
_TORCH_CLUSTER_IMPORTS: dict[str, dict[str, object]] = {
    "conv.edge_conv": {"knn": torch_cluster.knn},
    "conv.gravnet_conv": {"knn": torch_cluster.knn},
    "conv.x_conv": {"knn_graph": torch_cluster.knn_graph},
    "pool": {"torch_cluster": torch_cluster},
    "pool.voxel_grid": {"grid_cluster": torch_cluster.grid_cluster},
}


def use_in_torch_geometric() -> None:
    """Puts PyTorch Geometric's point-cloud functions and layers on our ops, in this process.

    Call it before building a model, whether or not torch-cluster or pyg-lib is installed.
    """
    flags = importlib.import_module("torch_geometric.typing")
    if hasattr(flags, "WITH_KNN"):
        for name in _PYG_LIB_OPS:
            setattr(torch.ops.pyg, name, getattr(edges, name))
            setattr(flags, f"WITH_{name.upper()}", True)
        return
    for module, names in _TORCH_CLUSTER_IMPORTS.items():
        vars(importlib.import_module(f"torch_geometric.nn.{module}")).update(names)
