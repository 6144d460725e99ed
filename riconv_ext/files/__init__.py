"""Users' shape files."""

from .axes import Columns
from .formats import SUFFIXES, load_points, read_shape
from .shape import Shape, normalized, spread_indices

__all__ = [
    "SUFFIXES",
    "Columns",
    "Shape",
    "load_points",
    "normalized",
    "read_shape",
    "spread_indices",
]
