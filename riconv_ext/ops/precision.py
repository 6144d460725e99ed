"""Kernels work in float64 or float32, never below."""

import torch
from torch import Tensor

from .. import native
from ..torch_internals import matmul_precision


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    """`Tensor.to` takes a microsecond to find that it has nothing to do."""
    return values if values.dtype == dtype else values.to(dtype)


def widen(values: Tensor) -> Tensor:
    return values if values.dtype in (torch.float32, torch.float64) else values.float()


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` inside an op. Autocast leaves a call with `out` alone."""
    return torch.matmul(a, b, out=native.empty(a, (*a.shape[:-1], b.shape[-1])))


def exact_product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for geometry, out of the reach of TF32 and autocast."""
    return (a[..., None] * b[..., None, :, :]).sum(-2)


def is_autocast(like: Tensor) -> bool:
    """Whether the lift's products may be rounded: to TF32 on a GPU, and to bfloat16 on a CPU."""
    if like.is_cuda:
        return torch.is_autocast_enabled("cuda")
    return torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16


def allows_tf32(autocast: bool) -> bool:
    """For use inside an op, which does not see its caller's autocast once it is compiled."""
    return autocast or matmul_precision() == "tf32"
