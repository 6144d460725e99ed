"""What a layer costs before it computes anything, which is what an eager GPU user waits for."""

import pytest
import torch
from torch import nn

import riconv_ext as rx

TARGET = 1 / 4  # at most four times torch's three layers


@pytest.mark.parametrize("contender", ["ours", "Linear, BatchNorm1d, ReLU"])
@pytest.mark.parametrize("mode", ["training", "inference"])
def test_a_layer_on_two_clouds_of_eight_points(measure, data, mode, contender):
    points, features = torch.rand(2, 2, 8, 3, device=data.device)
    if contender == "ours":
        layer, inputs = rx.nn.RIConv(3, 8, 4, 2), (points, features)
    else:
        layer = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU())
        inputs = (features.flatten(0, 1),)
    layer.to(data.device).train(mode == "training")

    def run():
        for _ in range(100):
            out = layer(*inputs)
            if layer.training:
                out.sum().backward()
        return out

    with torch.set_grad_enabled(layer.training):
        out = measure("host", f"nn.RIConv, {mode}, 100 calls", contender, run, TARGET)
    assert out.shape[-1] == 8 and (out >= 0).all()
