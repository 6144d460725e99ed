"""Turns a function that launches kernels into a `torch.library` op with autograd.

A small call is bound by Python, and the dispatcher would be most of it. So an eager call on
ordinary tensors goes straight to the function, and the op serves whatever traces or transforms it.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, get_args

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..torch_internals import bare_apply, is_watched, unwrap_if_dead

_LIBRARY = torch.library.Library("riconv_ext", "DEF")
_ORDINARY = (Tensor, torch.nn.Parameter)


def op[Result](
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., None] | None = None,
    mutates: Sequence[str] = (),
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Registers a function as the op of that name and signature, to be called by position.

    The function gets contiguous tensors and returns new ones. It is its own fake kernel, since
    `native.launch` does nothing on tensors that hold no values.

    Args:
        backward, setup_context: as for `torch.library.register_autograd`. An unused output's
            gradient is None, and `backward` may stop after the last input that has one. Without
            it, differentiating is an error, never a silent zero.
        mutates: the inputs that it updates, unless the last of them is None. Such an op returns a
            tuple, of which only the first has a gradient.
    """
    return lambda function: _Op(function, backward, setup_context, mutates).entry()


def saved_tensors(ctx: Any) -> list[Any]:
    """`ctx.saved_tensors`. Those of `torch.func.vjp` outlive its transform, and have no memory."""
    return [x if x is None else unwrap_if_dead(x) for x in ctx.saved_tensors]


class _Op:
    def __init__(
        self,
        function: Callable[..., Any],
        backward: Callable[..., Any] | None,
        setup_context: Callable[..., None] | None,
        mutates: Sequence[str],
    ) -> None:
        self.function, self.own_backward, self.own_setup = function, backward, setup_context
        self.name = function.__name__.lstrip("_")
        signature = inspect.signature(function)
        kinds = [parameter.annotation for parameter in signature.parameters.values()]
        self.tensors = [i for i, kind in enumerate(kinds) if kind in (Tensor, Tensor | None)]
        self.mutated = [list(signature.parameters).index(name) for name in mutates]
        self.outputs = len(get_args(signature.return_annotation)) or 1

        inputs = torch.library.infer_schema(function, mutates_args=()).split(" -> ")[0]
        results = ", ".join(["Tensor"] * (self.outputs + len(mutates)))
        _LIBRARY.define(f"{self.name}{inputs} -> ({results})", tags=(torch.Tag.pt2_compliant_tag,))
        self.registered = getattr(torch.ops.riconv_ext, self.name).default
        _LIBRARY.impl(self.name, self.functional, "CompositeExplicitAutograd")
        torch.library.register_fake(self.registered, self.functional, lib=_LIBRARY)
        torch.library.register_autograd(
            self.registered, self.backward, setup_context=self.setup_context, lib=_LIBRARY
        )

    def functional(self, *given: Any) -> Any:
        """Autograd refuses an op that mutates, so this one updates copies, and returns them too."""
        inputs = [x.contiguous() if isinstance(x, Tensor) else x for x in given]
        if not self.mutated:
            return self.function(*inputs)
        if inputs[self.mutated[-1]] is None:
            outputs = self.function(*inputs)
            return *outputs, *(outputs[0].new_empty(0) for _ in self.mutated)
        for place in self.mutated:
            inputs[place] = inputs[place].clone()
        return *self.function(*inputs), *(inputs[place] for place in self.mutated)

    def setup_context(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.set_materialize_grads(False)
        outputs = output if isinstance(output, tuple) else (output,)
        if self.own_setup is not None:
            self.own_setup(ctx, inputs, outputs[: self.outputs] if self.mutated else output)
        if len(outputs) > self.outputs:
            ctx.mark_non_differentiable(*outputs[1:])

    def backward(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if self.own_backward is None:
            raise self.missing("second")
        needs = ctx.needs_input_grad
        if grads[0] is None and all(grad is None for grad in grads):
            return (None,) * len(needs)
        found = self.own_backward(ctx, *grads[: self.outputs])
        found = found if isinstance(found, tuple) else (found,)
        wanted = [grad if need else None for grad, need in zip(found, needs, strict=False)]
        return *wanted, *(None,) * (len(needs) - len(found))

    def missing(self, kind: str) -> NotImplementedError:
        return NotImplementedError(
            f"riconv_ext's {self.name} does not support {kind} derivatives: use the one in "
            "riconv_ext.reference"
        )

    def autograd_function(self, **methods: Callable[..., Any]) -> Any:
        members = {name: staticmethod(method) for name, method in methods.items()}
        members["backward"] = staticmethod(self.backward)
        title = self.name.title().replace("_", "")
        return type(title, (torch.autograd.Function,), dict(members, generate_vmap_rule=True))

    def entry(self) -> Callable[..., Any]:
        """The function that picks a route for each call."""
        function, registered, tensors = self.function, self.registered, self.tensors
        mutated, count = self.mutated, self.outputs
        is_compiling, is_grad_enabled = torch.compiler.is_compiling, torch.is_grad_enabled

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = function(*inputs)
            self.setup_context(ctx, inputs, output)
            return output

        def refuse_tangents(*_: Any) -> None:
            raise self.missing("forward-mode")

        apply = bare_apply(self.autograd_function(forward=forward))
        # The op's own autograd fails under torch.func, which takes only this form.
        transformable = self.autograd_function(
            forward=lambda *xs: registered(*xs),
            setup_context=self.setup_context,
            jvp=refuse_tangents,
        )

        def write_back(inputs: Sequence[Any], output: Any) -> Any:
            if mutated and inputs[mutated[-1]] is not None:
                for place, updated in zip(mutated, output[count:], strict=True):
                    inputs[place].copy_(updated)
            return output[:count] if mutated else output

        def dispatch(*inputs: Any) -> Any:
            given = [inputs[place] for place in tensors if inputs[place] is not None]
            if any(forward_ad.unpack_dual(x).tangent is not None for x in given):
                refuse_tangents()
            tracked = torch.is_grad_enabled() and any(x.requires_grad for x in given)
            route = transformable.apply if tracked and not torch.jit.is_tracing() else registered
            return write_back(inputs, route(*inputs))

        def call(*inputs: Any) -> Any:
            if is_compiling():
                return write_back(inputs, registered(*inputs))
            if is_watched():
                return dispatch(*inputs)
            tracks, tracked = is_grad_enabled(), False
            for place in tensors:
                if (x := inputs[place]) is None:
                    continue
                if type(x) not in _ORDINARY:
                    return dispatch(*inputs)
                if not x.is_contiguous() and place not in mutated:
                    inputs = *inputs[:place], x.contiguous(), *inputs[place + 1 :]
                if tracks and x.requires_grad:
                    tracks, tracked = False, True
            return apply(*inputs) if tracked else function(*inputs)

        return call
