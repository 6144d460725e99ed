"""Without gradients, one call takes a RIConv layer from points to pooled features."""

import torch
from torch import Tensor, nn

from .. import layers, native
from ..geometries import GEOMETRIES, Geometry
from ..torch_internals import buffer, parameter
from .group import Binning
from .lift_pool import LIFTED, fusable_parts
from .precision import allows_tf32, cast, is_autocast, working_dtype
from .registry import op


def pool_neighbors(
    binning: Binning, geometry: Geometry, lift: nn.Module | None, values: Tensor | None
) -> Tensor | None:
    """`pool_with_lift` of the groups that `binning` describes, or None where it takes two calls."""
    # A traced program may be differentiated later.
    if (
        lift is None
        or torch.is_grad_enabled()
        or torch.jit.is_tracing()
        or torch.compiler.is_exporting()
    ):
        return None
    points, k, features = binning.points, binning.k, GEOMETRIES[geometry]
    if features.derive or not (parts := fusable_parts(lift, k, features.width, points)):
        return None
    first, first_norm, second, second_norm = parts
    dtype = points.dtype
    if first_norm.training or working_dtype(buffer(first_norm, "running_mean").dtype) != dtype:
        return None
    *hidden, _, hidden_eps, _ = layers.norm_arguments(first_norm, dtype)
    *output, _, output_eps, _ = layers.norm_arguments(second_norm, dtype)
    return _pool_neighbors(
        *binning, None if values is None else cast(values, dtype),
        cast(parameter(first, "weight"), dtype), *hidden, hidden_eps,
        cast(parameter(second, "weight"), dtype), *output, output_eps, is_autocast(points),
    )  # fmt: skip


@op()
def _pool_neighbors(
    queries: Tensor, points: Tensor, center: Tensor | None, frame: Tensor | None,
    query_ptr: Tensor | None, ptr: Tensor | None, query_lengths: Tensor | None,
    lengths: Tensor | None, trees: Tensor | None, k: int, radius: float | None, bins: int,
    local_axis: bool, values: Tensor | None,
    hidden_linear: Tensor, hidden_weight: Tensor, hidden_bias: Tensor, hidden_mean: Tensor,
    hidden_variance: Tensor, hidden_eps: float,
    output_linear: Tensor, output_weight: Tensor, output_bias: Tensor, output_mean: Tensor,
    output_variance: Tensor, output_eps: float, autocast: bool,
) -> Tensor:  # fmt: skip
    batch, count, _ = queries.shape
    channels = LIFTED if values is None else values.shape[2] + LIFTED
    pooled = native.empty(points, (batch, count, bins, channels))
    native.launch(
        "pool_neighbors", points,
        ptr=ptr, points=points, lengths=lengths, query_ptr=query_ptr, queries=queries,
        query_lengths=query_lengths, k=k, radius=radius, trees=trees, bins=bins,
        local_axis=local_axis, frame=frame, center=center,
        hidden_linear=hidden_linear, hidden_weight=hidden_weight, hidden_bias=hidden_bias,
        hidden_eps=hidden_eps, output_linear=output_linear, output_weight=output_weight,
        output_bias=output_bias, output_eps=output_eps, hidden_mean=hidden_mean,
        hidden_variance=hidden_variance, output_mean=output_mean, output_variance=output_variance,
        tensor_cores=allows_tf32(autocast), autocast=autocast, values=values, pooled=pooled,
    )  # fmt: skip
    return pooled
