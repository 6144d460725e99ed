"""One fold of FoldingNet's decoder: a three-layer MLP on each grid point and its shape's code.

The code's part of the first layer is computed once a shape, by the caller. What is left of that
layer is so cheap that the backward pass computes it again, so one wide tensor is saved, not two.
"""

from typing import Any

import torch
from torch import Tensor

from .. import native
from . import checks
from .precision import cast, product
from .registry import op, saved_tensors
from .slabs import slabs


def folding(
    from_code: Tensor, grid: Tensor, w1: Tensor, w2: Tensor, b2: Tensor, w3: Tensor
) -> Tensor:
    """`w3 relu(w2 relu(w1 grid + from_code) + b2)`: `[B, W]` and `[B, G, D]` to `[B, G, 3]`.

    w1 is `[W, D]`, w2 `[W, W]`, b2 `[W]` and w3 `[3, W]`. `from_code` sets the precision.
    """
    return _folding(from_code, *(cast(x, from_code.dtype) for x in (grid, w1, w2, b2, w3)))[0]


def _check(from_code: Tensor, grid: Tensor, w1: Tensor, w2: Tensor, w3: Tensor) -> None:
    (batch, _, dimensions), width = grid.shape, w2.shape[0]
    checks.alike(
        grid, from_code=(from_code, (batch, width)), w1=(w1, (width, dimensions)),
        w2=(w2, (width, width)), w3=(w3, (3, width)),
    )  # fmt: skip


def _first_layer(from_code: Tensor, grid: Tensor, w1: Tensor) -> Tensor:
    rows = native.empty(grid, (*grid.shape[:2], len(w1)))
    torch.baddbmm(from_code[:, None], grid, w1.T.expand(len(grid), -1, -1), out=rows)
    return rows.relu_().flatten(0, 1)


@op()
def _folding_backward(
    from_code: Tensor,
    grid: Tensor,
    w1: Tensor,
    w2: Tensor,
    w3: Tensor,
    second: Tensor,
    grad_points: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    _check(from_code, grid, w1, w2, w3)
    rows = grid.shape[:2]
    checks.alike(grid, second=(second, (*rows, w2.shape[0])), grad_points=(grad_points, (*rows, 3)))
    grad_from_code, grad_grid = torch.empty_like(from_code), torch.empty_like(grid)
    grad_w1, grad_w2, grad_b2, grad_w3 = map(torch.zeros_like, (w1, w2, w2[0], w3))
    through_relu = torch.ops.aten.threshold_backward.grad_input
    for some in slabs(grid, w2.shape[0]):
        first, hidden = _first_layer(from_code[some], grid[some], w1), second[some].flatten(0, 1)
        g = grad_points[some].flatten(0, 1)
        grad_w3.addmm_(g.T, hidden)
        g = product(g, w3)
        through_relu(g, hidden, 0, grad_input=g)
        grad_w2.addmm_(g.T, first)
        grad_b2 += g.sum(0)
        g = product(g, w2)
        through_relu(g, first, 0, grad_input=g)
        grad_w1 += product(grid[some].flatten(0, 1).T, g).T
        torch.sum(g.unflatten(0, (-1, grid.shape[1])), 1, out=grad_from_code[some])
        torch.mm(g, w1, out=grad_grid[some].flatten(0, 1))
    return grad_from_code, grad_grid, grad_w1, grad_w2, grad_b2, grad_w3


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    from_code, grid, w1, w2, _, w3 = inputs
    ctx.save_for_backward(from_code, grid, w1, w2, w3, output[1])
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad_points: Tensor, _: None) -> tuple[Tensor, ...]:
    return _folding_backward(*saved_tensors(ctx), grad_points)


@op(_backward, _setup_context)
def _folding(
    from_code: Tensor, grid: Tensor, w1: Tensor, w2: Tensor, b2: Tensor, w3: Tensor
) -> tuple[Tensor, Tensor]:
    _check(from_code, grid, w1, w2, w3)
    checks.alike(grid, b2=(b2, w2.shape[:1]))
    batch, size, _ = grid.shape
    points = grid.new_empty(batch, size, w3.shape[0])
    second = native.empty(grid, (batch, size, w2.shape[0]))
    for some in slabs(grid, w2.shape[0]):
        first, hidden = _first_layer(from_code[some], grid[some], w1), second[some].flatten(0, 1)
        torch.addmm(b2, first, w2.T, out=hidden).relu_()
        torch.mm(hidden, w3.T, out=points[some].flatten(0, 1))
    return points, second
