"""Loads the compiled back ends and launches their kernels. csrc/kernels.h lists the arguments."""

import functools
import importlib
import importlib.util
from types import ModuleType

import torch
from torch import Tensor

_PACKAGE = "riconv_ext_native"


def is_built(name: str) -> bool:
    modules = (_PACKAGE, f"{_PACKAGE}.{name}", f"{_PACKAGE}.{name}.kernels")
    return all(map(importlib.util.find_spec, modules))


@functools.cache
def back_end(name: str) -> ModuleType:
    """The kernels for "cuda", or for one of `instruction_sets()`."""
    if is_built(name):
        return importlib.import_module(f"{_PACKAGE}.{name}.kernels")
    if name == "cuda":
        raise RuntimeError(
            "riconv_ext was built without CUDA. Put nvcc on PATH (or set RICONV_EXT_CUDA=1 to "
            "fetch it) and run `pip install --force-reinstall --no-deps .` in its checkout."
        )
    raise ImportError("riconv_ext's kernels are not built: run `pip install .` in its checkout.")


def instruction_sets() -> list[str]:
    """The CPU back ends that this processor can run, fastest first."""
    return back_end("baseline").instruction_sets()


# What CPU tensors run on. The tests put each other back end here in turn.
cpu_kernels = back_end(instruction_sets()[0])


def has_kernels(tensor: Tensor) -> bool:
    return tensor.is_cpu or tensor.is_cuda or tensor.is_meta


def launch(
    name: str, like: Tensor, *words: Tensor | float | None, tensor_cores: bool = False
) -> None:
    """Runs a kernel in the precision of `like`, on its device and the current stream."""
    flags = torch.are_deterministic_algorithms_enabled(), tensor_cores
    is_double = like.dtype is torch.float64
    if like.is_cpu:
        getattr(cpu_kernels, name)(
            is_double, torch.get_num_threads(), 0, 0, *flags, _scratch, *words
        )
        return
    kernel, device = getattr(back_end("cuda"), name), like.get_device()
    with torch.cuda.device(device):
        stream = torch.cuda.current_stream(device).cuda_stream
        kernel(
            is_double,
            1,
            device,
            stream,
            *flags,
            functools.partial(_scratch, device=like.device),
            *words,
        )


def _scratch(size: int, device: torch.device | str = "cpu") -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device=device)
