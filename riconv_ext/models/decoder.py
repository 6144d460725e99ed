"""FoldingNet's decoder: a code bends a square grid into a shape, twice."""

import torch
from torch import Tensor, nn

from ..layers import is_plain
from ..ops.folding import folding


class Folding(nn.Module):
    def __init__(self, code: int, dimensions: int, width: int) -> None:
        super().__init__()
        self.from_code = nn.Linear(code, width)
        self.from_grid = nn.Linear(dimensions, width, bias=False)
        self.middle, self.last = nn.Linear(width, width), nn.Linear(width, 3)

    def forward(self, code: Tensor, grid: Tensor) -> Tensor:
        fused = self.from_grid, self.middle, self.last
        has_bias = [is_plain(layer, "Linear") and layer.bias is not None for layer in fused]
        if has_bias != [False, True, True] or not is_plain(self.from_grid, "Linear"):
            rows = (self.from_code(code)[:, None] + self.from_grid(grid)).relu()
            return self.last(self.middle(rows).relu())
        weights = self.from_grid.weight, self.middle.weight, self.middle.bias, self.last.weight
        return folding(self.from_code(code), grid, *weights) + self.last.bias


class FoldingDecoder(nn.Module):
    """`[B, code]` to `[B, side * side, 3]`."""

    grid: Tensor

    def __init__(self, code: int, width: int, side: int) -> None:
        super().__init__()
        steps = torch.linspace(-1, 1, side)
        self.register_buffer("grid", torch.cartesian_prod(steps, steps), persistent=False)
        self.first, self.second = Folding(code, 2, width), Folding(code, 3, width)

    def forward(self, code: Tensor) -> Tensor:
        return self.second(code, self.first(code, self.grid.expand(code.shape[0], -1, -1)))
