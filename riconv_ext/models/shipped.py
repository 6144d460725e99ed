"""The weights in the package: checkpoints in half precision."""

from pathlib import Path

import torch
from torch import nn

from ..storage import deserialize


def load_shipped[Model: nn.Module](kind: type[Model], name: str) -> Model:
    contents = deserialize((Path(__file__).parents[1] / "weights" / f"{name}.pt").read_bytes())
    with torch.random.fork_rng(devices=[]):
        model = kind(**contents["settings"])
    model.load_state_dict(contents["state"])
    return model.eval()
