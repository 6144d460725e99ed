"""The RIConv paper's shape classifier."""

from torch import Tensor

from ..geometries import Geometry
from ..groups import Axis
from ..ops import checks
from ..padding import mean_over_points
from .head import Head
from .preparation import Model
from .pyramid import Encoder, Stage
from .shipped import load_shipped
from .six_ways_up import SixWaysUp

STAGES = (Stage(256, 64, 4, 128), Stage(128, 32, 2, 256), Stage(64, 16, 1, 512))
_UNSAMPLED = Stage(None, 32, 2, 64)


class Classifier(Model):
    """Three RIConv layers, then a prediction from each of the last 64 points.

    Args:
        geometry: "principal" adds the principal-axis features, which are more accurate.
        layers: 1 to 3 keep the first of the paper's layers; 4 puts an unsampled one in front.
        lift: False pools the raw geometry, with no MLP.
        pooled: predict once, from the maximum over the last layer's points.
        points: how many points of each cloud it keeps. None takes clouds as they come, as the
            paper does.
    """

    def __init__(
        self,
        num_classes: int,
        *,
        geometry: Geometry = "paper",
        axis: Axis = "center",
        layers: int = 3,
        lift: bool = True,
        pooled: bool = False,
        points: int | None = 1024,
    ) -> None:
        checks.count("num_classes", num_classes, 1)
        checks.count("layers", layers, 1, 4)
        super().__init__(
            points,
            num_classes=num_classes,
            geometry=geometry,
            axis=axis,
            layers=layers,
            lift=lift,
            pooled=pooled,
        )
        self.pooled = pooled
        stages = (_UNSAMPLED, *STAGES) if layers == 4 else STAGES[:layers]
        self.encoder = Encoder(stages, axis, geometry, lift)
        self.head = Head(stages[-1].channels, 512, 256, num_classes)

    @staticmethod
    def pretrained() -> SixWaysUp:
        """The package's classifier of ModelNet40's classes, on the CPU and in evaluation mode."""
        return load_shipped(SixWaysUp, "modelnet40")

    def forward(
        self, points: Tensor, lengths: Tensor | None = None, *, votes: bool = False
    ) -> Tensor:
        """Logits `[B, classes]` for `[B, N, 3]`: the mean of the last points' votes.

        With `votes=True` it returns those, `[B, 64, classes]`. The paper trains on all of them.
        The votes past a short cloud's length are 0.
        """
        points, lengths, *_ = self.prepare(points, lengths)
        level, features = self.encoder(points, lengths)[1][-1]
        lengths = level.lengths
        if self.pooled:  # features are not negative, so padding's zeros never win
            features = features.amax(1, keepdim=True)
        logits = self.head(features, lengths)
        return logits if votes else mean_over_points(logits, lengths)
