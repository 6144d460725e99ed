"""Turns a kernel into a `torch.library` op with a fake kernel and autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_LIBRARY = torch.library.Library("riconv_ext", "DEF")


def define(
    schema: str,
    allocate: Callable[..., Any],
    run: Callable[..., None],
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
        dense = [x.contiguous() if isinstance(x, Tensor) else x for x in inputs]
        outputs = allocate(*dense)
        run(outputs, *dense)
        return outputs

    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    op = getattr(torch.ops.riconv_ext, name).default
    torch.library.register_fake(op, allocate, lib=_LIBRARY)
    if schema.endswith("-> ()"):
        return op

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        kept = keep(output, *inputs)
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in kept))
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
        return tuple(found[i] if need and i < len(found) else None for i, need in enumerate(needs))

    # The op's own autograd serves compiled and exported graphs, but fails under torch.func, so
    # eager calls go through an autograd.Function with the same formulas.
    torch.library.register_autograd(op, differentiate, setup_context=setup_context, lib=_LIBRARY)
    function: Any = type(
        name.title().replace("_", ""),
        (torch.autograd.Function,),
        {
            "forward": staticmethod(lambda *inputs: op(*inputs)),
            "setup_context": staticmethod(setup_context),
            "backward": staticmethod(differentiate),
            "generate_vmap_rule": True,
        },
    )

    def call(*inputs: Any) -> Any:
        if torch.compiler.is_compiling():
            return op(*inputs)
        tracked = False
        for x in inputs:
            if isinstance(x, Tensor):
                tracked |= x.requires_grad
                if forward_ad.unpack_dual(x).tangent is not None:
                    raise NotImplementedError(
                        f"riconv_ext's {name} has no forward-mode derivative: use the twin in "
                        "riconv_ext.reference"
                    )
        return function.apply(*inputs) if tracked and torch.is_grad_enabled() else op(*inputs)

    return call
