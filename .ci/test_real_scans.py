"""Registration on real scans, which live beside the checkout. None was trained on."""

from pathlib import Path

import numpy as np
import pytest
import torch

import riconv_ext as rx

SCANS = Path(__file__).parents[2] / "shared" / "data" / "scans"
PACK = np.load(SCANS / "pairs.npz")
VOXELS = dict(zip(PACK["names"], PACK["voxels"], strict=True))


@pytest.mark.parametrize("number", range(len(PACK["pairs"])))
def test_each_pair_from_a_random_pose(number):
    torch.manual_seed(number)
    names, truth = PACK["pairs"][number], torch.tensor(PACK["transforms"][number]).float()
    source, target = (torch.tensor(PACK[name]) for name in names)
    placed = source @ truth[:3, :3].T + truth[:3, 3]
    source = source @ rx.rotations.random(1)[0]
    result = rx.register(source, target)
    assert result.success and (result.apply(source) - placed).norm(dim=1).mean() < VOXELS[names[0]]


@pytest.mark.parametrize("other", ["home", "kinect_1", "room_1"])
def test_other_rooms_do_not_overlap_the_kitchen(other):
    result = rx.register(torch.tensor(PACK["kitchen_0"]), torch.tensor(PACK[other]))
    assert "do not overlap" in result.reason


def test_the_bunny_against_a_noisy_part_of_itself():
    torch.manual_seed(0)
    bunny = rx.load_points(SCANS / "stanford-bunny.npy", normalize=True)
    rotation = rx.rotations.random(1)[0]
    heights = bunny @ rotation[0]
    part = bunny[heights < heights.quantile(0.6)] @ rotation.T
    result = rx.register(part + 0.005 * torch.randn_like(part), bunny)
    assert result.success and (result.transform[:3, :3] - rotation.T).abs().max() < 0.01
