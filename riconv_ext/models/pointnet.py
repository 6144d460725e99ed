"""PointNet, which is not invariant to rotation: both papers' baseline."""

from torch import Tensor, nn

from ..nn import Dense
from ..ops import checks
from ..ops.dense_max import dense_max
from .head import Head
from .preparation import Model


class PointNetEncoder(nn.Module):
    """3 to 64 to 128 to `channels` on each point, then the maximum over the points."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second, self.third = Dense(3, 64), Dense(64, 128), Dense(128, channels)

    def forward(self, points: Tensor, lengths: Tensor | None = None) -> Tensor:
        rows = checks.cloud("points", points).to(self.first.linear.weight.dtype)
        rows = self.second(self.first(rows, lengths), lengths)
        return dense_max(rows, self.third, lengths=lengths)


class PointNet(Model):
    """The PointNet classifier without its transform networks. It is called like `Classifier`."""

    def __init__(self, num_classes: int, *, points: int | None = 1024) -> None:
        checks.count("num_classes", num_classes, 1)
        super().__init__(points, num_classes=num_classes)
        self.encoder, self.head = PointNetEncoder(1024), Head(1024, 512, 256, num_classes)

    def forward(
        self, points: Tensor, lengths: Tensor | None = None, *, votes: bool = False
    ) -> Tensor:
        points, lengths, *_ = self.prepare(points, lengths)
        logits = self.head(self.encoder(points, lengths)[:, None], lengths)
        return logits if votes else logits[:, 0]
