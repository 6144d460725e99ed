"""Every op again in plain PyTorch, with the same signature.

These are the tests' oracle, and what runs on devices that have no kernels. They check no arguments,
take quadratic time, and can be differentiated to any order.
"""

from . import chamfer, grouping, padding, pose
from .chamfer import chamfer_distance
from .convolution import bin_pool, dense_max, lift_pool, norm_relu, riconv
from .grouping import group
from .neighbors import farthest_point_sample, gather, knn
from .pose import centroid, principal_frame

__all__ = [
    "bin_pool",
    "centroid",
    "chamfer",
    "chamfer_distance",
    "dense_max",
    "farthest_point_sample",
    "gather",
    "group",
    "grouping",
    "knn",
    "lift_pool",
    "norm_relu",
    "padding",
    "pose",
    "principal_frame",
    "riconv",
]
