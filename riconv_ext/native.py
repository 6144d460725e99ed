"""Loads the compiled back ends and launches their kernels. csrc/kernels/ declares the arguments."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from types import ModuleType

import torch
from torch import Tensor

from . import torch_internals
from .torch_internals import holds_values
from .version import __version__

_PACKAGE = "riconv_ext_native"
_INSTRUCTION_SETS = {"AVX512": ["avx512", "avx2"], "AVX2": ["avx2"]}


def is_built(name: str) -> bool:
    modules = (_PACKAGE, f"{_PACKAGE}.{name}", f"{_PACKAGE}.{name}.kernels")
    return all(map(importlib.util.find_spec, modules))


@functools.cache
def back_end(name: str) -> ModuleType:
    """The kernels for "cuda", or for one of `instruction_sets()`."""
    if is_built(name):
        if getattr(importlib.import_module(_PACKAGE), "__version__", None) != __version__:
            raise ImportError(
                "riconv_ext's kernels were built from another version of it: run `pip install .` "
                "in its checkout again."
            )
        return importlib.import_module(f"{_PACKAGE}.{name}.kernels")
    if name == "cuda":
        raise RuntimeError(
            "riconv_ext was built without CUDA. Put nvcc on PATH (or set RICONV_EXT_CUDA=1 to "
            "fetch it) and run `pip install --force-reinstall --no-deps .` in its checkout."
        )
    raise ImportError("riconv_ext's kernels are not built: run `pip install .` in its checkout.")


def instruction_sets() -> list[str]:
    """The CPU back ends that this processor can run, fastest first."""
    wide = _INSTRUCTION_SETS.get(torch.backends.cpu.get_cpu_capability(), [])
    return list(filter(is_built, [*wide, "baseline"])) or ["baseline"]


# What CPU tensors run on. The tests put each other back end here in turn.
cpu_kernels = back_end(instruction_sets()[0])
_LARGE_BYTES = cpu_kernels.large_bytes


def has_kernels(tensor: Tensor) -> bool:
    """AMD's GPUs call themselves CUDA devices, but cannot run our code."""
    return tensor.is_cpu or tensor.is_meta or (tensor.is_cuda and torch.version.hip is None)


def empty(like: Tensor, shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
    """An output that may be large. In small pages, faulting it in can cost more than the kernel."""
    # torch parses loose sizes faster than a tuple.
    out = (
        like.new_empty(*shape)
        if shape and dtype is None
        else like.new_empty(size=shape, dtype=dtype)
    )
    if type(out) is Tensor and out.nbytes >= _LARGE_BYTES and out.is_cpu:
        cpu_kernels.prefer_huge_pages(out.data_ptr(), out.nbytes)
    return out


def empty_like(like: Tensor) -> Tensor:
    """For a contiguous tensor."""
    return (
        torch.empty_like(like)
        if type(like) is Tensor and like.nbytes < _LARGE_BYTES
        else empty(like, like.shape)
    )


def launch(
    name: str,
    like: Tensor,
    all_reduce: Callable[[Tensor], object] | None = None,
    /,
    **arguments: Tensor | float | torch.SymInt | None,
) -> None:
    """Runs a kernel in the precision of `like`, on its device and the current stream.

    The kernel checks every argument. `all_reduce` sums bytes that hold doubles over the ranks.
    """
    deterministic = torch.are_deterministic_algorithms_enabled()
    if like.is_cpu and (type(like) is Tensor or holds_values(like)):
        kernel = getattr(cpu_kernels, name)
        kernel(like, arguments, deterministic, torch.get_num_threads(), 0, _scratch, all_reduce)
    elif holds_values(like):
        kernel, device = getattr(back_end("cuda"), name), like.get_device()
        with torch_internals.device_guard(device):
            stream = torch_internals.current_stream(device)
            kernel(like, arguments, deterministic, 1, stream, _scratch, all_reduce)
    elif len(devices := {x.device for x in arguments.values() if isinstance(x, Tensor)}) > 1:
        raise ValueError(f"riconv_ext's {name}: the tensors are on several devices, {devices}")


def _scratch(like: Tensor, size: int) -> Tensor:
    return empty(like, (size,), torch.uint8)
