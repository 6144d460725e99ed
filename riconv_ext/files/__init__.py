"""Users' shape files, read by trimesh, pypcd4 and NumPy: the `files` extra."""

from .formats import SUFFIXES, load_points, read_shape
from .shape import Shape, normalized, spread_indices

__all__ = ["SUFFIXES", "Shape", "load_points", "normalized", "read_shape", "spread_indices"]
