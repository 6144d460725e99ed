"""Muon (Jordan et al. 2024): momentum, with each matrix's update made nearly orthogonal.

torch's own cannot be captured in a CUDA graph, and works in bfloat16 even on a CPU without it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_ADAM_RMS = 0.2  # of AdamW's updates. Matching it lets both share a learning rate and a decay.
_NARROWEST = 64


def suits_muon(parameter: Tensor) -> bool:
    """The hidden layers' matrices."""
    return parameter.dim() == 2 and min(parameter.shape) >= _NARROWEST


def orthogonalized(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which keep the singular vectors and take the values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.addmm(x, polynomial, x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """`dtype` is the precision of the orthogonalisation."""

    def __init__(
        self, matrices: Sequence[Tensor], lr: Tensor, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(matrices, dict(lr=lr, weight_decay=weight_decay))
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        kept = 1 - group["lr"] * group["weight_decay"]
        for matrix in group["params"]:
            state = self.state[matrix]
            if not state:
                state["momentum"] = torch.zeros_like(matrix)
            momentum = state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM)
            update = orthogonalized(matrix.grad.lerp(momentum, _MOMENTUM).to(self.dtype))
            scale = _ADAM_RMS * max(matrix.shape) ** 0.5
            matrix.mul_(kept).addcmul_(update, group["lr"], value=-scale)
