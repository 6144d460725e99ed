"""Aligning two scans from any pose: match features, propose poses, check them, refine the best."""

from .register import Registration, register

__all__ = ["Registration", "register"]
