"""The modules that ops read weights and statistics from. `riconv_ext.nn` has the real classes."""

from typing import Protocol

from torch import Tensor, nn

Norm = nn.BatchNorm1d | nn.SyncBatchNorm


class DenseLike(Protocol):
    """A linear layer with no bias, then batch norm and ReLU."""

    linear: nn.Linear
    norm: Norm


class LiftLike(Protocol):
    @property
    def hidden(self) -> DenseLike: ...

    @property
    def output(self) -> DenseLike: ...

    def __call__(self, features: Tensor, lengths: Tensor | None = None) -> Tensor: ...
