"""Wires an op to its backward op, by the names of that op's parameters."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import unwrap_if_dead


class Gradient:
    """What autograd saves for an op, and how it calls the backward op.

    That op's parameters are, in this order:
        `x`: the op's input or output x, or `x_shape`: only its shape.
        `needs_x`: whether input x wants a gradient. If not, any tensor may stand for it.
        `grad_x`: the gradient of output x. If several outputs have one, unused ones are None.
    It returns the gradients of the op's leading inputs. The others are constants.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        backward: Callable[..., Any] | None,
    ) -> None:
        self.name, self.backward_op = name, backward
        asked = list(inspect.signature(backward).parameters) if backward else []
        self.kept = [
            ([*inputs, *outputs].index(x.removesuffix("_shape")), x.endswith("_shape"))
            for x in asked
            if not x.startswith(("needs_", "grad_"))
        ]
        self.needs = [inputs.index(x[6:]) for x in asked if x.startswith("needs_")]
        self.grads = [outputs.index(x[5:]) for x in asked if x.startswith("grad_")]
        self.constant_outputs = [i for i in range(len(outputs)) if i not in self.grads]

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        values = (*inputs, *output) if isinstance(output, tuple) else (*inputs, output)
        kept = [values[i].shape if only_shape else values[i] for i, only_shape in self.kept]
        ctx.save_for_backward(*[x if isinstance(x, Tensor) else None for x in kept])
        ctx.constants = [None if isinstance(x, Tensor) else x for x in kept]
        ctx.set_materialize_grads(False)
        if self.constant_outputs:
            ctx.mark_non_differentiable(*[output[i] for i in self.constant_outputs])

    def backward(self, ctx: Any, *of_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        if self.backward_op is None:
            raise self.missing("second")
        needs, grads = ctx.needs_input_grad, [of_outputs[i] for i in self.grads]
        if all(grad is None for grad in grads):
            return (None,) * len(needs)
        saved = zip(ctx.saved_tensors, ctx.constants, strict=True)
        # torch.func.vjp calls this after its transform, whose wrappers have no memory, has ended.
        kept = [constant if x is None else unwrap_if_dead(x) for x, constant in saved]
        found = self.backward_op(*kept, *[needs[i] for i in self.needs], *grads)
        found = found if isinstance(found, tuple) else (found,)
        wanted = [grad if need else None for grad, need in zip(found, needs, strict=False)]
        return *wanted, *(None,) * (len(needs) - len(found))

    def function(self, **methods: Callable[..., Any]) -> Any:
        """An `autograd.Function` with this backward pass and those other methods."""
        methods["backward"] = self.backward
        members = {name: staticmethod(method) for name, method in methods.items()}
        title = self.name.title().replace("_", "")
        return type(title, (torch.autograd.Function,), dict(members, generate_vmap_rule=True))

    def missing(self, kind: str) -> NotImplementedError:
        return NotImplementedError(
            f"riconv_ext's {self.name} does not support {kind} derivatives: use the twin in "
            "riconv_ext.reference"
        )
