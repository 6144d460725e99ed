"""One fold of FoldingNet's decoder: a three-layer MLP on each grid point and its shape's code.

The code's share of the first layer is computed once a shape, by the caller. What is left of that
layer is so cheap that the backward pass computes it again, so one wide tensor is saved, not two.
"""

from typing import Any

import torch
from torch import Tensor

from .registry import define
from .slabs import slabs


def folding(shares: Tensor, grid: Tensor, *weights: Tensor) -> Tensor:
    """`w3 relu(w2 relu(w1 grid + share) + b2)`: `[B, W]` and `[B, G, D]` to `[B, G, 3]`.

    `weights` are w1 `[W, D]`, w2 `[W, W]`, b2 `[W]` and w3 `[3, W]`. The shares set the precision.
    """
    return _folding(shares, *(x.to(shares.dtype) for x in (grid, *weights)))[0]


def _first_layer(shares: Tensor, grid: Tensor, w1: Tensor) -> Tensor:
    return (
        torch.baddbmm(shares[:, None], grid, w1.T.expand(len(grid), -1, -1)).relu_().flatten(0, 1)
    )


def _run(out: tuple[Tensor, Tensor], shares: Tensor, grid: Tensor, *weights: Tensor) -> None:
    (points, second), (w1, w2, b2, w3) = out, weights
    with torch.autocast(grid.device.type, enabled=False):
        for some in slabs(grid, len(w2)):
            first, hidden = _first_layer(shares[some], grid[some], w1), second[some].flatten(0, 1)
            torch.addmm(b2, first, w2.T, out=hidden).relu_()
            torch.mm(hidden, w3.T, out=points[some].flatten(0, 1))


def _run_backward(out: tuple[Tensor, ...], shares: Tensor, grid: Tensor, *rest: Tensor) -> None:
    w1, w2, _, w3, second, grad = rest
    grad_shares, grad_grid = out[:2]
    grad_w1, grad_w2, grad_b2, grad_w3 = (total.zero_() for total in out[2:])
    through_relu = torch.ops.aten.threshold_backward.grad_input
    with torch.autocast(grid.device.type, enabled=False):
        for some in slabs(grid, len(w2)):
            first, hidden = _first_layer(shares[some], grid[some], w1), second[some].flatten(0, 1)
            g = grad[some].flatten(0, 1)
            grad_w3.addmm_(g.T, hidden)
            g = g @ w3
            through_relu(g, hidden, 0, grad_input=g)
            grad_w2.addmm_(g.T, first)
            grad_b2 += g.sum(0)
            g = g @ w2
            through_relu(g, first, 0, grad_input=g)
            grad_w1 += (grid[some].flatten(0, 1).T @ g).T
            torch.sum(g.unflatten(0, (-1, grid.shape[1])), 1, out=grad_shares[some])
            torch.mm(g, w1, out=grad_grid[some].flatten(0, 1))


def _allocate(shares: Tensor, grid: Tensor, *weights: Any) -> tuple[Tensor, Tensor]:
    rows = grid.shape[:2]
    return grid.new_empty(*rows, weights[3].shape[0]), grid.new_empty(*rows, shares.shape[1])


_INPUTS = "Tensor shares, Tensor grid, Tensor w1, Tensor w2, Tensor b2, Tensor w3"
_folding_backward = define(
    f"folding_backward({_INPUTS}, Tensor second, Tensor grad) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    lambda *inputs: tuple(x.new_empty(x.shape) for x in inputs[:6]),
    _run_backward,
)
_folding = define(
    f"folding({_INPUTS}) -> (Tensor, Tensor)",
    _allocate,
    _run,
    keep=lambda out, *inputs: (*inputs, out[1]),
    backward=lambda _, kept, grad: _folding_backward(*kept, grad),
)
