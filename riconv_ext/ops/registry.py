"""Turns a function that launches kernels into a `torch.library` op with autograd.

A small call is bound by Python, and the dispatcher would be most of it. So an eager call on
ordinary tensors goes straight to the function, and the op serves whatever traces or transforms it.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .gradient import Gradient

Function = TypeVar("Function", bound=Callable[..., Any])

_LIBRARY = torch.library.Library("riconv_ext", "DEF")
_ORDINARY = (Tensor, torch.nn.Parameter)


def op(
    *outputs: str, backward: Callable[..., Any] | None = None, mutates: Sequence[str] = ()
) -> Callable[[Function], Function]:
    """Registers a function as the op of that name and signature, to be called by position.

    The function gets contiguous tensors and returns new ones. It is its own fake kernel, since
    `native.launch` does nothing on tensors that hold no values.

    Args:
        outputs: their names, by which `backward` asks for them.
        backward: another op, whose parameters' names follow the rules of `Gradient`. Without one,
            differentiating is an error, never a silent zero.
        mutates: the inputs that it writes to.
    """

    def register(function: Function) -> Function:
        name = function.__name__.lstrip("_")
        signature = inspect.signature(function)
        gradient = Gradient(name, list(signature.parameters), outputs, backward)
        tensors = [
            place
            for place, parameter in enumerate(signature.parameters.values())
            if parameter.annotation in (Tensor, Tensor | None)
        ]
        registered = _register(name, function, gradient, mutates)
        call = _choose_route(function, tensors, registered, gradient)
        call.__signature__ = signature  # type: ignore[attr-defined]
        return cast(Function, call)

    return register


def _register(
    name: str, function: Callable[..., Any], gradient: Gradient, mutates: Sequence[str]
) -> Callable[..., Any]:
    def kernel(*inputs: Any) -> Any:
        return function(*[x.contiguous() if isinstance(x, Tensor) else x for x in inputs])

    schema = torch.library.infer_schema(function, mutates_args=mutates, op_name=name)
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    registered = getattr(torch.ops.riconv_ext, name).default
    torch.library.register_fake(registered, kernel, lib=_LIBRARY)
    if not mutates:
        torch.library.register_autograd(
            registered, gradient.backward, setup_context=gradient.save, lib=_LIBRARY
        )
    return registered


def _is_watched() -> bool:
    return (
        torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd._profiler_enabled()
        or forward_ad._current_level >= 0
    )


def _choose_route(
    function: Callable[..., Any],
    tensors: list[int],
    registered: Callable[..., Any],
    gradient: Gradient,
) -> Callable[..., Any]:
    def forward(ctx: Any, *inputs: Any) -> Any:
        outputs = function(*inputs)
        gradient.save(ctx, inputs, outputs)
        return outputs

    def refuse_tangents(*_: Any) -> None:
        raise gradient.missing("forward-mode")

    # Function.apply's own Python only looks for transforms, which `call` has ruled out.
    apply = super(torch.autograd.Function, gradient.function(forward=forward)).apply  # type: ignore[attr-defined]
    # The op's own autograd fails under torch.func, which takes only this form.
    wrapped = gradient.function(
        forward=lambda *xs: registered(*xs), setup_context=gradient.save, jvp=refuse_tangents
    )

    def dispatch(*inputs: Any) -> Any:
        given = [inputs[place] for place in tensors if inputs[place] is not None]
        if any(forward_ad.unpack_dual(x).tangent is not None for x in given):
            refuse_tangents()
        tracked = torch.is_grad_enabled() and any(x.requires_grad for x in given)
        return wrapped.apply(*inputs) if tracked else registered(*inputs)

    def call(*inputs: Any) -> Any:
        if torch.compiler.is_compiling():
            return registered(*inputs)
        if _is_watched():
            return dispatch(*inputs)
        dense, tracked = list(inputs), False
        for place in tensors:
            if (x := inputs[place]) is None:
                continue
            if type(x) not in _ORDINARY:
                return dispatch(*inputs)
            dense[place], tracked = x.contiguous(), tracked or x.requires_grad
        return apply(*dense) if tracked and torch.is_grad_enabled() else function(*dense)

    return call
