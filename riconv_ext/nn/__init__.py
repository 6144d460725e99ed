"""Layers. All are channels-last and take `lengths` for padded batches."""

from .dense import Dense, Lift
from .riconv import RIConv

__all__ = ["Dense", "Lift", "RIConv"]
