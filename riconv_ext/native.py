"""Loads the compiled back ends and launches their kernels. csrc/kernels.h lists the arguments."""

import functools
import importlib
import importlib.util
from types import ModuleType

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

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


def has_kernels(tensor: Tensor) -> bool:
    return tensor.is_cpu or tensor.is_cuda or tensor.is_meta


def holds_values(tensor: Tensor) -> bool:
    """False for the stand-ins that tracing runs an op on, to learn its outputs' shapes."""
    return not (tensor.is_meta or type(tensor) is FakeTensor)


def empty(like: Tensor, shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
    """An output that may be large. In small pages, faulting it in can cost more than the kernel."""
    out = like.new_empty(size=shape, dtype=dtype)
    if type(out) is Tensor and out.is_cpu and out.nbytes >= cpu_kernels.large_bytes:
        cpu_kernels.prefer_huge_pages(out.data_ptr(), out.nbytes)
    return out


def launch(
    name: str, like: Tensor, *words: Tensor | float | None, tensor_cores: bool = False
) -> None:
    """Runs a kernel in the precision of `like`, on its device and the current stream."""
    if not holds_values(like):
        return
    modes = like.dtype is torch.float64, torch.are_deterministic_algorithms_enabled(), tensor_cores
    if like.is_cpu:
        getattr(cpu_kernels, name)(*modes, torch.get_num_threads(), 0, 0, _scratch, like, *words)
        return
    device = like.get_device()
    with torch.cuda._DeviceGuard(device):
        stream = torch._C._cuda_getCurrentRawStream(device)  # a Stream object costs microseconds
        getattr(back_end("cuda"), name)(*modes, 1, device, stream, _scratch, like, *words)


def _scratch(like: Tensor, size: int) -> Tensor:
    return empty(like, (size,), torch.uint8)
