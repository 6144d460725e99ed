"""Turns a kernel into a `torch.library` op with a fake kernel and autograd.

A small call is bound by Python, and the dispatcher would be most of it. So an eager call on
ordinary tensors goes straight to the kernel, and the op serves whatever traces or transforms it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_LIBRARY = torch.library.Library("riconv_ext", "DEF")
_ORDINARY = (Tensor, torch.nn.Parameter)
_CONSTANTS = (type(None), int, bool, float, str)


def _is_watched() -> bool:
    return (
        torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd._profiler_enabled()
        or forward_ad._current_level >= 0
    )


def define(
    schema: str,
    allocate: Callable[..., Any],
    run: Callable[..., object],
    *,
    keep: Callable[..., Sequence[Any]] = lambda *_: (),
    backward: Callable[..., Sequence[Tensor | None]] | None = None,
    differentiable: int = 1,
) -> Callable[..., Any]:
    """Registers an op, and returns the function that calls it.

    Args:
        allocate: `(*inputs)` to the empty outputs. It is the fake kernel too.
        run: `(outputs, *inputs)` fills them. Its tensors are contiguous.
        keep: `(outputs, *inputs)` to what `backward` needs.
        backward: `(needs_input_grad, kept, *grads)` to the gradients of the leading inputs.
            Without one, differentiating the op is an error, never a silent zero.
        differentiable: how many leading outputs have gradients. Unused ones arrive as None.
    """
    name = schema[: schema.index("(")]

    def kernel(*inputs: Any) -> Any:
        dense = [x if type(x) in _CONSTANTS else x.contiguous() for x in inputs]
        outputs = allocate(*dense)
        run(outputs, *dense)
        return outputs

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        kept = keep(output, *inputs)
        ctx.save_for_backward(*[x if isinstance(x, Tensor) else None for x in kept])
        ctx.constants = [None if isinstance(x, Tensor) else x for x in kept]
        ctx.set_materialize_grads(False)
        if backward and isinstance(output, tuple):
            ctx.mark_non_differentiable(*output[differentiable:])

    def differentiate(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if backward is None:
            raise NotImplementedError(
                f"riconv_ext's {name} has no derivative: for second derivatives, use the twin "
                "in riconv_ext.reference"
            )
        needs, found = ctx.needs_input_grad, list[Tensor | None]()
        if any(grad is not None for grad in grads[:differentiable]):
            saved = zip(ctx.saved_tensors, ctx.constants, strict=True)
            kept = [constant if tensor is None else tensor for tensor, constant in saved]
            found += backward(needs, kept, *grads[:differentiable])
        return tuple(
            [found[i] if need and i < len(found) else None for i, need in enumerate(needs)]
        )

    def forward(ctx: Any, *inputs: Any) -> Any:
        outputs = kernel(*inputs)
        setup_context(ctx, inputs, outputs)
        return outputs

    def function(**methods: Any) -> Any:
        members = {key: staticmethod(f) for key, f in dict(methods, backward=differentiate).items()}
        title = name.title().replace("_", "")
        return type(title, (torch.autograd.Function,), dict(members, generate_vmap_rule=True))

    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    op = getattr(torch.ops.riconv_ext, name).default
    torch.library.register_fake(op, allocate, lib=_LIBRARY)
    if not op._schema.is_mutable:
        torch.library.register_autograd(
            op, differentiate, setup_context=setup_context, lib=_LIBRARY
        )
    direct = function(forward=forward)
    # The op's own autograd fails under torch.func, which takes only this form.
    dispatched = function(forward=lambda *inputs: op(*inputs), setup_context=setup_context)

    def call(*inputs: Any) -> Any:
        if torch.compiler.is_compiling():
            return op(*inputs)
        ordinary, tracked = not _is_watched(), False
        for x in inputs:
            if type(x) in _ORDINARY:
                ordinary = ordinary and not x.is_meta
                tracked = tracked or x.requires_grad
            elif type(x) not in _CONSTANTS:
                ordinary, tracked = False, tracked or getattr(x, "requires_grad", False)
        tracked = tracked and torch.is_grad_enabled()
        if ordinary:
            return direct.apply(*inputs) if tracked else kernel(*inputs)
        if any(
            isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None for x in inputs
        ):
            raise NotImplementedError(
                f"riconv_ext's {name} has no forward-mode derivative: use the twin in "
                "riconv_ext.reference"
            )
        return dispatched.apply(*inputs) if tracked else op(*inputs)

    return call
