import numpy as np
import pytest
import torch
from commands import run_example
from hypothesis import given
from hypothesis import strategies as st
from pipeline.scenes import scan_scene

import riconv_ext as rx
from riconv_ext.models.moments import Invariants, moments


def random_rotation():
    return rx.rotations.from_quaternions(torch.randn(4, dtype=torch.float64))


def test_moments_are_weighted_sums():
    points, queries, features = torch.rand(30, 3), torch.rand(4, 3), torch.rand(30, 2)
    x, y, z = ((points - queries[:, None]) / 0.6).unbind(2)
    monomials = torch.stack([x**0, x, y, z, x * x, y * y, z * z, x * y, y * z, z * x], 1)
    falloff = (1 - x * x - y * y - z * z).clamp(min=0)[:, None]
    want = torch.cat([monomials * falloff**power @ features / 8 for power in (1, 3)], 2)
    torch.testing.assert_close(moments(queries, points, features, 0.6, 40, 2), want)


@given(st.integers(2, 60), st.integers(1, 3))
def test_invariants_ignore_rotation_but_not_a_mirror(count, windows):
    points, features = torch.rand(count + 5, 3).double(), torch.randn(count + 5, 4).double()
    layer = Invariants(4 * windows, 5, 16, 8).double()

    def describe(cloud):
        return layer(moments(cloud, cloud, features, 2, 99, windows))

    torch.testing.assert_close(describe(points @ random_rotation()), describe(points))
    assert (describe(-points) - describe(points)).abs().max() > 1e-3


def test_features_ignore_pose_units_and_order(fast_device):
    model = rx.models.Descriptor.pretrained().to(fast_device)
    points = scan_scene()[0].double().to(fast_device)
    moved = 0.05 * points @ random_rotation().to(fast_device) + 5e6
    features = model(points, points[::9])
    other = model(moved.flip(0), moved[::9], voxel_size=0.05)
    assert features.shape == (1821, 32) and (features.norm(dim=1) - 1).abs().max() < 1e-5
    assert (features - other).norm(dim=1).median() < 1e-4


def test_bad_input():
    model = rx.models.Descriptor.pretrained()
    assert model(torch.zeros(1, 3)).isfinite().all()
    for points in torch.zeros(0, 3), torch.full((9, 3), torch.nan):
        with pytest.raises(ValueError, match="at least one point, and no NaN"):
            model(points)
    with pytest.raises(ValueError, match="voxel_size must be positive"):
        model(torch.rand(9, 3), voxel_size=0)


def test_training_on_a_folder_learns_and_fine_tuning_starts_from_the_shipped_weights(tmp_path):
    (data := tmp_path / "scans").mkdir()
    for number in range(2):
        np.save(data / str(number), 0.05 * scan_scene().flatten(0, 1).numpy() + 100)
    brief = "--data", data, "--pairs", 16, "--score-every", 4, "--out"
    run_example("descriptor.py", *brief, tmp_path / "new", "--epochs", 4)
    run_example("descriptor.py", *brief, tmp_path / "tuned", "--epochs", 1, "--init", "pretrained")
    new, tuned = (
        rx.load_checkpoint(tmp_path / name / "checkpoint.pt") for name in ("new", "tuned")
    )
    losses = [epoch["loss"] for epoch in new[1]["history"]]
    assert tuned[1]["history"][0]["loss"] < losses[-1] < losses[0] - 0.3
    assert isinstance(tuned[0], rx.models.Descriptor)
