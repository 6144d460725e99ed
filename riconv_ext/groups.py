"""The neighbourhoods that RIConv's stages hand to each other, and the axes of their bins."""

from typing import Literal, NamedTuple, get_args

from torch import Tensor

Axis = Literal["center", "local"]
AXES = get_args(Axis)


class Groups(NamedTuple):
    """Each query's k neighbours, ordered by bin and then by index.

    Bin `s` is slots `offsets[..., s]` up to `offsets[..., s + 1]`. Slots from `offsets[..., -1]`
    on are spare: their index is -1 and their features are 0.
    """

    features: Tensor  # [B, M, k, F]
    indices: Tensor  # [B, M, k], int64
    offsets: Tensor  # [B, M, bins + 1], int32
