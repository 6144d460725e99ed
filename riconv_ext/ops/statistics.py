"""What the fused batch norms share: a module's parameters, its running statistics and its ranks."""

import torch
from torch import Tensor, distributed

from .. import native
from ..layers import Norm
from .precision import cast
from .registry import op

_groups: dict[str, "distributed.ProcessGroup"] = {}  # an op's arguments can only name a group


def parameters(norm: Norm, channels: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The gain and bias in `like`'s precision."""
    gain, bias = norm.weight, norm.bias
    if norm.num_features != channels:
        raise ValueError(f"the batch norm has {norm.num_features} channels; expected {channels}")
    if gain is None or bias is None or norm.running_mean is None:
        raise ValueError("the batch norm must have affine=True and track_running_stats=True")
    if gain.device != like.device:
        raise ValueError(f"the layer must be on {like.device}, not {gain.device}")
    return cast(gain, like.dtype), cast(bias, like.dtype)


def running(norm: Norm, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    mean, variance = norm.running_mean, norm.running_var
    assert mean is not None and variance is not None
    return cast(mean, dtype), cast(variance, dtype)


def track(norm: Norm, used: Tensor, dtype: torch.dtype) -> None:
    """Moves the running statistics towards those that a batch used."""
    mean, variance, batches = norm.running_mean, norm.running_var, norm.num_batches_tracked
    if not norm.track_running_stats or mean is None or variance is None or batches is None:
        return
    moved = cast(mean, dtype), cast(variance, dtype)
    momentum = -1.0 if norm.momentum is None else float(norm.momentum)
    _track_statistics(used, momentum, *moved, batches)
    if mean.dtype != dtype or variance.dtype != dtype:
        mean.copy_(moved[0])
        variance.copy_(moved[1])


@op(mutates=("mean", "variance", "batches"))
def _track_statistics(
    used: Tensor, momentum: float, mean: Tensor, variance: Tensor, batches: Tensor
) -> None:
    native.launch("track_statistics", mean, mean.shape[0], used, momentum, mean, variance, batches)


def ranks_of(norm: Norm) -> str:
    """Names the processes whose batches a norm spans; empty when it is this one's alone."""
    if not (isinstance(norm, torch.nn.SyncBatchNorm) and distributed.is_initialized()):
        return ""
    group = norm.process_group or distributed.group.WORLD
    assert group is not None
    _groups[group.group_name] = group
    return group.group_name


def add_up(values: Tensor, ranks: str) -> Tensor:
    """Sums over the ranks in place, for use inside an op."""
    if ranks and native.holds_values(values):
        distributed.all_reduce(values, group=_groups[ranks])
    return values


@op()
def _sum_over_ranks_backward(ranks: str, grad_total: Tensor) -> Tensor:
    return add_up(grad_total.clone(), ranks)


@op("total", backward=_sum_over_ranks_backward)
def sum_over_ranks(values: Tensor, ranks: str) -> Tensor:
    return add_up(values.clone(), ranks)
