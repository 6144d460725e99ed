"""A trained model and the files that it is applied to."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..checkpoint import load_checkpoint
from ..files import Shape, normalized
from ..models import Classifier, SixWaysUp
from ..models.preparation import Model
from ..rotations import Up
from .inputs import Reader, expand


class Job:
    """`kinds` are the models that the command takes. With `SixWaysUp`, it needs no checkpoint."""

    def __init__(self, options: argparse.Namespace, *kinds: type[Model]) -> None:
        paths = [Path(name) for name in options.files]
        self.facts: dict[str, Any] = {}
        if paths[0].suffix.lower() in (".pt", ".pth"):
            model = self._load(paths.pop(0), kinds)
        elif SixWaysUp in kinds:
            model = Classifier.pretrained()
        else:
            raise ValueError(f"name a {kinds[0].__name__}'s checkpoint (.pt) before the files")
        if not paths:
            raise ValueError("name some shape files after the checkpoint")
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.model: Any = model.to(self.device)
        self.files, self.read = expand(paths), Reader(options.columns)
        self.model_up: Up = self.facts.get("up") or model.settings.get("up", "y")
        self.up: Up = options.up or self.model_up

    def sample(self, shape: Shape) -> np.ndarray:
        """What stands for a shape. A model that prepares its input thins a cloud by itself."""
        if self.model.points is not None and shape.faces is None:
            return shape.vertices
        return shape.sample(self.model.points or self.facts["points"])

    def as_input(self, sample: np.ndarray) -> Tensor:
        """`[1, N, 3]`. Rolling the coordinates rotates the files' up axis onto the model's."""
        points = torch.tensor(normalized(sample) if self.model.points is None else sample)
        shift = "xyz".index(self.model_up) - "xyz".index(self.up)
        return (points.roll(shift, 1) if shift else points)[None].to(self.device)

    def _load(self, path: Path, kinds: tuple[type[Model], ...]) -> Any:
        model, self.facts = load_checkpoint(path)
        if not isinstance(model, kinds):
            wanted = " or ".join(kind.__name__ for kind in kinds)
            raise ValueError(f"{path} holds a {type(model).__name__}; this needs a {wanted}")
        if model.points is None and "points" not in self.facts:
            raise ValueError(
                f"{path} does not say how many points its model was trained on: "
                "save it with `points=`"
            )
        return model
