"""Matching two scans' features, and what the features say of a pose."""

import math

import torch
from torch import Tensor

from ..ops.knn import knn
from .poses import move
from .scan import Surface, nearest

_TEMPERATURE = 0.07  # as in the descriptor's training
_MATCHES = 2000
_BLOCK = 2**19  # similarities held at once


class Matches:
    """The key points of two scans, and their unit features."""

    def __init__(self, source: Surface, target: Surface, features: list[Tensor]) -> None:
        self.source, self.target = source, target
        self.a, self.b = features
        a_sums, b_sums = [], torch.zeros_like(self.b[:, 0])
        for block in self.a.split(max(256, _BLOCK // len(self.b))):
            affinities = (block / _TEMPERATURE @ self.b.T).exp_()
            a_sums.append(affinities.sum(1))
            b_sums += affinities.sum(0)
        # A feature that many others resemble, such as a bare wall's, says little.
        self.a_commonness = (torch.cat(a_sums) / len(self.b)).log()
        self.b_commonness = (b_sums / len(self.a)).log()

    def best(self) -> tuple[Tensor, Tensor]:
        """The most telling of the pairs where one is the other's nearest: two `[M, 3]`."""
        forward, backward = knn(self.a, self.b, 1)[1][:, 0], knn(self.b, self.a, 1)[1][:, 0]
        a_rows, b_rows = (torch.arange(len(each), device=each.device) for each in (self.a, self.b))
        new = forward[backward] != b_rows
        a_rows, b_rows = torch.cat([a_rows, backward[new]]), torch.cat([forward, b_rows[new]])
        order = self._log_odds(a_rows, b_rows).argsort(descending=True, stable=True)[:_MATCHES]
        return self.source.points[a_rows[order]], self.target.points[b_rows[order]]

    def evidence(self, poses: Tensor) -> Tensor:
        """`[P]`: how much more alike than chance the features are that each pose joins.

        It is a sum of log odds, over the root of the number of key points.
        """
        b_rows = nearest(move(self.source.points, poses), self.target.index, 1.5)[1]
        odds = self._log_odds(slice(None), b_rows).exp()
        allowing_misses = (0.3 + 0.7 * odds).log()  # features differ at edges and shadows
        return (allowing_misses * (b_rows >= 0)).sum(1) / math.sqrt(self.key_points)

    @property
    def key_points(self) -> float:
        return math.sqrt(len(self.a) * len(self.b))

    def _log_odds(self, a_rows: Tensor | slice, b_rows: Tensor) -> Tensor:
        similarity = (self.a[a_rows] * self.b[b_rows]).sum(-1)
        commonness = self.a_commonness[a_rows] + self.b_commonness[b_rows]
        return similarity / _TEMPERATURE - commonness / 2
