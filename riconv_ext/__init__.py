"""Fast, exact kernels for rotation-invariant point-cloud learning."""

from . import compat, models, nn, reference, rotations
from .checkpoint import load_checkpoint, save_checkpoint
from .files import load_points
from .groups import Groups
from .models.preparation import thin_at_random
from .ops.bin_pool import bin_pool
from .ops.box_frame import box_frame
from .ops.chamfer_distance import chamfer_distance
from .ops.dense_max import dense_max
from .ops.estimate_normals import estimate_normals
from .ops.farthest_point_sample import farthest_point_sample
from .ops.gather import gather
from .ops.group import group
from .ops.index import Index
from .ops.interpolate import interpolate
from .ops.knn import ball_query, knn
from .ops.lift_pool import lift_pool
from .ops.norm_relu import norm_relu
from .ops.principal_frame import centroid, principal_frame
from .ops.radius_search import radius_search
from .ops.riconv import riconv
from .ops.voxel_downsample import voxel_downsample
from .registration import Registration, register
from .version import __version__

__all__ = [
    "Groups",
    "Index",
    "Registration",
    "__version__",
    "ball_query",
    "bin_pool",
    "box_frame",
    "centroid",
    "chamfer_distance",
    "compat",
    "dense_max",
    "estimate_normals",
    "farthest_point_sample",
    "gather",
    "group",
    "interpolate",
    "knn",
    "lift_pool",
    "load_checkpoint",
    "load_points",
    "models",
    "nn",
    "norm_relu",
    "principal_frame",
    "radius_search",
    "reference",
    "register",
    "riconv",
    "rotations",
    "save_checkpoint",
    "thin_at_random",
    "voxel_downsample",
]
