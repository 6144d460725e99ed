"""Every op again in plain PyTorch, with the same signature.

These are the tests' oracle, and what runs on devices that have no kernels. They share no code
with the ops, check no arguments, take quadratic time, and can be differentiated to any order.
"""

from .bin_pool import bin_pool
from .box_frame import box_frame
from .chamfer_distance import chamfer_distance
from .dense_max import dense_max
from .farthest_point_sample import farthest_point_sample
from .gather import gather
from .group import group
from .knn import knn
from .lift_pool import lift_pool
from .norm_relu import norm_relu
from .principal_frame import centroid, principal_frame
from .riconv import riconv

__all__ = [
    "bin_pool",
    "box_frame",
    "centroid",
    "chamfer_distance",
    "dense_max",
    "farthest_point_sample",
    "gather",
    "group",
    "knn",
    "lift_pool",
    "norm_relu",
    "principal_frame",
    "riconv",
]
