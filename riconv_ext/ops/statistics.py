"""What the fused batch norms share: a module's parameters, its running statistics and its ranks."""

import torch
from torch import Tensor, distributed

from .. import native
from ..layers import Norm
from .registry import define

_groups: dict[str, "distributed.ProcessGroup"] = {}  # an op's arguments can only name a group


def parameters(norm: Norm, channels: int, like: Tensor) -> tuple[Tensor, Tensor, float]:
    """The gain and bias in `like`'s precision, and epsilon."""
    if norm.num_features != channels:
        raise ValueError(f"the batch norm has {norm.num_features} channels; expected {channels}")
    if norm.weight is None or norm.bias is None or norm.running_mean is None:
        raise ValueError("the batch norm must have affine=True and track_running_stats=True")
    if norm.weight.device != like.device:
        raise ValueError(f"the layer must be on {like.device}, not {norm.weight.device}")
    return norm.weight.to(like.dtype), norm.bias.to(like.dtype), float(norm.eps)


def running(norm: Norm, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None and norm.running_var is not None
    return norm.running_mean.to(dtype), norm.running_var.to(dtype)


def track(norm: Norm, statistics: Tensor, dtype: torch.dtype) -> None:
    """Moves the running statistics towards a batch's."""
    if not norm.track_running_stats:
        return
    mean, variance = running(norm, dtype)
    momentum = -1.0 if norm.momentum is None else float(norm.momentum)
    _track(statistics, momentum, mean, variance, norm.num_batches_tracked)
    for buffer, moved in (norm.running_mean, mean), (norm.running_var, variance):
        if buffer is not None and buffer.dtype != dtype:
            buffer.copy_(moved)


def ranks_of(norm: Norm) -> str:
    """Names the processes whose batches a norm spans; empty when it is this one's alone."""
    if not (isinstance(norm, torch.nn.SyncBatchNorm) and distributed.is_initialized()):
        return ""
    group = norm.process_group or distributed.group.WORLD
    assert group is not None
    _groups[group.group_name] = group
    return group.group_name


def sum_over(ranks: str, values: Tensor) -> Tensor:
    return _sum_over_ranks(values, ranks) if ranks else values


_sum_over_ranks = define(
    "sum_over_ranks(Tensor values, str ranks) -> Tensor",
    lambda values, _: values.new_empty(values.shape),
    lambda out, values, ranks: distributed.all_reduce(out.copy_(values), group=_groups[ranks]),
    keep=lambda out, values, ranks: (ranks,),
    backward=lambda _, kept, grad: (sum_over(kept[0], grad),),
)


def _run_track(_: None, statistics: Tensor, momentum: float, *buffers: Tensor) -> None:
    channels = buffers[0].shape[0]
    native.launch("track_statistics", buffers[0], channels, statistics, momentum, *buffers)


_track = define(
    "track_statistics(Tensor statistics, float momentum, Tensor(a!) mean, Tensor(b!) variance, "
    "Tensor(c!) batches) -> ()",
    lambda *_: None,
    _run_track,
)
