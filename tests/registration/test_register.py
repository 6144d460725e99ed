"""Generated scenes, which the shipped descriptor has not seen: it trained on another seed's."""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pipeline.scenes import scan_scene

import riconv_ext as rx
from riconv_ext.commands import main


@functools.cache
def scene(seed):
    """Two scans from different places, in one frame, in metres."""
    torch.manual_seed(seed)
    return 0.05 * scan_scene().double()


def posed(points, shift=3.0):
    return points @ rx.rotations.random(1)[0].to(points).T + shift * torch.randn(3).to(points)


def error(result, source, placed):
    rotation, shift = result.transform[:3].split(3, 1)
    return (source @ rotation.T + shift.T - placed).norm(dim=1).max().item()


@pytest.mark.parametrize("seed", [101, 102, 103])
def test_two_views_from_any_pose(fast_device, seed):
    placed, target = scene(seed).float().to(fast_device)
    source = posed(placed)
    result = rx.register(source, target)
    assert result.success and result.reason == "" and error(result, source, placed) < 0.03
    assert result.transform.dtype == torch.float32 and result.transform[3].tolist() == [0, 0, 0, 1]
    thinned = rx.voxel_downsample(placed, result.voxel_size)[0]
    near = torch.cdist(thinned, target).amin(1) < result.voxel_size
    assert result.overlap == pytest.approx(near.float().mean().item(), abs=0.08)
    assert torch.equal(rx.register(source, target).transform, result.transform)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_units_do_not_matter(scale):
    placed, target = scale * scene(101)
    source = posed(placed, 3 * scale)
    assert error(rx.register(source, target), source, placed) < 0.03 * scale


def test_a_given_voxel_size_is_used_and_autocast_changes_nothing():
    placed, target = scene(101).float()
    source, state = posed(placed), torch.get_rng_state()
    result = rx.register(source.requires_grad_(), target, 0.07)
    assert result.voxel_size == 0.07 and error(result, source, placed) < 0.03
    with torch.autocast("cpu"):
        assert torch.equal(rx.register(source, target, 0.07).transform, result.transform)
    assert torch.equal(torch.get_rng_state(), state)


def test_survey_coordinates_keep_their_precision():
    local, origin = scene(101)[0], torch.tensor([5e5, 5.6e6, 300], dtype=torch.float64)
    rotation = rx.rotations.from_quaternions(torch.randn(4, dtype=torch.float64))
    source, target = local @ rotation.T + origin + 20, local + origin
    result = rx.register(source, target)
    assert result.transform.dtype == torch.float64 and error(result, source, target) < 1e-5
    assert (result.apply(source) - target).abs().max() < 1e-5
    with pytest.raises(ValueError, match="read it as float64"):
        rx.register(source.float(), target.float())
    with pytest.raises(TypeError, match="must be a torch"):
        result.apply(source.numpy())


def test_a_few_far_outliers_do_no_harm():
    placed, target = scene(101)
    source = posed(placed)
    outliers = 1e5 * torch.randn(50, 3, dtype=torch.float64)
    result = rx.register(torch.cat([outliers, source]), torch.cat([outliers.flip(1), target]))
    assert result.success and error(result, source, placed) < 0.03


def test_misses_stored_as_zeros_do_no_harm():
    placed, target = scene(101)
    source, misses = posed(placed), torch.zeros(20_000, 3, dtype=torch.float64)
    result = rx.register(torch.cat([source, misses]), torch.cat([target, misses]))
    assert result.success and error(result, source, placed) < 0.03


def test_different_scenes_do_not_overlap():
    result = rx.register(scene(101)[0], scene(102)[0])
    assert not result.success and "do not overlap" in result.reason
    assert "units differ" in rx.register(scene(101)[0], 1000 * scene(101)[1]).reason


SLIDING = {
    "plane": lambda: torch.rand(5000, 3) * torch.tensor([1, 1, 0]),
    "line": lambda: torch.rand(5000, 1) * torch.ones(3),
    "sphere": lambda: F.normalize(torch.randn(5000, 3)),
    "pipe": lambda: torch.cat([F.normalize(torch.randn(5000, 2)), 4 * torch.rand(5000, 1)], 1),
    "point": lambda: torch.ones(5000, 3),
}


@pytest.mark.parametrize("noise", [0, 0.003])
@pytest.mark.parametrize("name", SLIDING)
def test_a_shape_that_slides_is_undetermined(name, noise):
    points = SLIDING[name]() + noise * (name != "point") * torch.randn(5000, 3)
    result = rx.register(posed(points), points)
    assert not result.success and "undetermined" in result.reason
    assert result.transform.isfinite().all()


def test_a_result_is_true_only_if_it_succeeded():
    source, target = scene(101)
    assert rx.register(source, target) and not rx.register(source, scene(102)[0], 0.07)


def test_a_symmetric_shape_is_undetermined():
    rays = torch.randn(2, 20000, 3)
    source, target = rays / rays.abs().amax(2, True) * torch.tensor([1, 0.7, 0.4])
    result = rx.register(posed(source), target)
    assert not result.success and "symmetric" in result.reason


def test_bad_input():
    points = torch.rand(500, 3)
    with pytest.raises(ValueError, match="source has 99 points, and needs at least 250"):
        rx.register(points[:99], points)
    for value in torch.nan, -torch.inf:
        with pytest.raises(ValueError, match="target has NaN or inf in 1 of its points"):
            rx.register(points, points.index_fill(0, torch.tensor(7), value))
    with pytest.raises(ValueError, match=r"source must have shape \[N, 3\]"):
        rx.register(points[None], points)
    for size in 0, -1, torch.nan:
        with pytest.raises(ValueError, match="voxel_size must be positive"):
            rx.register(points, points, size)
    with pytest.raises(ValueError, match="voxel_size 10 leaves the source"):
        rx.register(points, points, 10)
    with pytest.raises(ValueError, match="training mode"):
        rx.register(points, points, descriptor=rx.models.Descriptor())


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    placed, target = scene(101) + 5e6
    source = posed(placed - 5e6) + 5e6
    for name, points in ("a", source), ("b", target), ("other", scene(102)[0]):
        np.save(name, points.numpy())
    with pytest.raises(SystemExit, match="do not overlap"):
        main(["register", "a.npy", "other.npy", "--voxel-size", "0.07"])
    assert not (tmp_path / "registered").exists()

    main(["register", "a.npy", "b.npy"])
    printed, transform = capsys.readouterr().out, np.loadtxt("registered/transform.txt")
    assert "overlap: " in printed and (np.loadtxt(printed.splitlines()[:4]) == transform).all()
    moved = rx.load_points("registered/a.npy.ply")
    assert (moved - placed).abs().max() < 0.03
    assert (
        np.abs(source.numpy() @ transform[:3, :3].T + transform[:3, 3] - moved.numpy()).max() < 1e-7
    )
    assert (tmp_path / "registered/before_and_after.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match="not empty"):
        main(["register", "a.npy", "b.npy", "--out", "registered"])
    main(["register", "a.npy", "b.npy"])
    assert (np.loadtxt("registered-2/transform.txt") == transform).all()
