"""Every op again in plain PyTorch, with the same signature.

These are the tests' oracle, and what runs on devices that have no kernels. They share no code
with the ops, check no arguments, take quadratic time, and can be differentiated to any order.
"""

from .bin_pool import bin_pool
from .box_frame import box_frame
from .chamfer_distance import chamfer_distance
from .dense_max import dense_max
from .estimate_normals import estimate_normals
from .farthest_point_sample import farthest_point_sample
from .gather import gather
from .group import group
from .interpolate import interpolate
from .knn import ball_query, knn, radius_search
from .lift_pool import lift_pool
from .norm_relu import norm_relu
from .principal_frame import centroid, principal_frame
from .riconv import riconv
from .voxel_downsample import voxel_downsample

__all__ = [
    "ball_query",
    "bin_pool",
    "box_frame",
    "centroid",
    "chamfer_distance",
    "dense_max",
    "estimate_normals",
    "farthest_point_sample",
    "gather",
    "group",
    "interpolate",
    "knn",
    "lift_pool",
    "norm_relu",
    "principal_frame",
    "radius_search",
    "riconv",
    "voxel_downsample",
]
