"""The processes that a `SyncBatchNorm` spans. An op's arguments can only name their group."""

from collections.abc import Callable

import torch
from torch import Tensor, distributed, nn

from ..torch_internals import holds_values

_groups: dict[str, distributed.ProcessGroup] = {}


def name_of(norm: nn.Module) -> str:
    """Empty when the norm's statistics are this process's alone."""
    if not (norm.training and isinstance(norm, nn.SyncBatchNorm) and distributed.is_initialized()):
        return ""
    group = norm.process_group or distributed.group.WORLD
    assert group is not None
    _groups[group.group_name] = group
    return group.group_name


def add_up(values: Tensor, group: str) -> Tensor:
    """Sums over the ranks in place, for use inside an op."""
    if group and holds_values(values):
        distributed.all_reduce(values, group=_groups[group])
    return values


def all_reduce(group: str) -> Callable[[Tensor], Tensor] | None:
    """For `native.launch`."""
    return (lambda scratch: add_up(scratch.view(torch.float64), group)) if group else None
