"""Cuts a batch into slabs, so that a wide temporary is never made for all of it at once."""

from collections.abc import Iterator

from torch import Tensor

from ..torch_internals import holds_values

# Elements in a slab's temporary: within a CPU's last cache, and enough to fill a GPU.
_CPU_ELEMENTS, _GPU_ELEMENTS = 2**21, 2**23


def slabs(rows: Tensor, width: int) -> Iterator[slice]:
    """Slices of the batch of `rows` `[B, N, ...]`, for a temporary of `width` values a row.

    It is for loops inside an op: there are none while tracing.
    """
    if holds_values(rows):
        budget = _CPU_ELEMENTS if rows.is_cpu else _GPU_ELEMENTS
        step = max(1, budget // max(1, rows.shape[1] * width))
        yield from (slice(start, start + step) for start in range(0, len(rows), step))
