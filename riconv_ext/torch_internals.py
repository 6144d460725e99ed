"""Every private name of torch's that we use. docs/architecture.md says what each one saves."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch._C._functorch import unwrap_if_dead
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.nn.modules import module as every_module

__all__ = ["unwrap_if_dead"]

device_guard = torch.cuda._DeviceGuard


def current_stream(device: int) -> int:
    return torch._C._cuda_getCurrentRawStream(device)


def matmul_precision() -> str:
    """`torch.backends.cuda.matmul.fp32_precision`."""
    return torch._C._get_fp32_precision_getter("cuda", "matmul")


def holds_values(tensor: Tensor) -> bool:
    """False for the stand-ins that tracing runs an op on, to learn its outputs' shapes."""
    return not (tensor.is_meta or type(tensor) is FakeTensor)


def has_own_memory(tensor: Tensor) -> bool:
    """False for those, and for the wrappers that `torch.func` makes."""
    return holds_values(tensor) and not torch._C._are_functorch_transforms_active()


def version_of(tensor: Tensor) -> int:
    """How often torch has written to it. Inference tensors keep no count."""
    return 0 if tensor.is_inference() else tensor._version


def assert_on_device(condition: Tensor, message: str) -> None:
    torch._assert_async(condition, message)


_modes, _is_transformed = (
    torch._C._len_torch_dispatch_stack,
    torch._C._are_functorch_transforms_active,
)
_is_traced, _is_profiled = torch._C._is_tracing, torch.autograd._profiler_enabled


def is_watched() -> bool:
    """Whether a mode, a transform, a tracer or the profiler expects to see each op."""
    is_dual = forward_ad._current_level >= 0
    return is_dual or _modes() > 0 or _is_transformed() or _is_traced() or _is_profiled()


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`Function.apply` without its Python, which only looks for transforms."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


_GLOBAL_HOOKS = (
    every_module._global_forward_hooks,
    every_module._global_forward_pre_hooks,
    every_module._global_backward_hooks,
    every_module._global_backward_pre_hooks,
)


def is_intercepted(*modules: nn.Module) -> bool:
    """Whether calling any of the modules does more than its class's `forward`."""
    for module in modules:
        own = module.__dict__
        if own["_forward_hooks"] or own["_forward_pre_hooks"] or "forward" in own:
            return True
        if own["_backward_hooks"] or own["_backward_pre_hooks"]:
            return True
    return any(_GLOBAL_HOOKS)


def child(module: nn.Module, name: str) -> Any:
    """`getattr`, without the failed lookup that comes first. So are the next two."""
    return module._modules[name] if name in module._modules else getattr(module, name)


def parameter(module: nn.Module, name: str) -> Any:
    return module._parameters[name] if name in module._parameters else getattr(module, name)


def buffer(module: nn.Module, name: str) -> Any:
    return module._buffers[name] if name in module._buffers else getattr(module, name)
