"""Pairs of scans for a descriptor to train on, `[S, 2, N, 3]` in voxels: generated, or a user's."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

import riconv_ext as rx
from riconv_ext.folders import shape_files, visible_files
from riconv_ext.registration.scan import choose_voxel_size

from .scenes import SCAN_POINTS, scan_scene

Reader = Callable[[Path], Tensor]

_HELD_OUT_PAIRS = 16


def generated_pairs(count: int) -> tuple[Tensor, Tensor]:
    """That many for training, and some more to hold out."""
    held_out = min(count, _HELD_OUT_PAIRS)
    pairs = torch.empty(count + held_out, 2, SCAN_POINTS, 3)
    for pair in tqdm(pairs, "scanning scenes", disable=None):
        pair.copy_(scan_scene())
    return pairs[:count], pairs[count:]


def pairs_from_folder(folder: Path, count: int, read: Reader) -> tuple[Tensor, Tensor]:
    """A tenth of the files are held out, and at least one."""
    files = shape_files(visible_files(folder))
    if len(files) < 2:
        raise ValueError(f"{folder} has {len(files)} scans: training needs two, to hold one out")
    files = [files[i] for i in torch.randperm(len(files))]
    held = max(1, len(files) // 10)
    return (
        _patches(files[held:], count, read),
        _patches(files[:held], min(count, _HELD_OUT_PAIRS), read),
    )


def _patches(files: list[Path], count: int, read: Reader) -> Tensor:
    """At least one of each file. A patch's points are dealt into the two scans of a pair."""
    patches = []
    for number, file in enumerate(tqdm(files, "reading scans", disable=None)):
        scan = read(file)
        for _ in range(max(1, len(range(number, count, len(files))))):
            offsets = scan - scan[torch.randint(len(scan), ())]
            nearest = offsets.norm(dim=1).argsort()[: 2 * SCAN_POINTS]
            patches.append(offsets[nearest[torch.randperm(2 * SCAN_POINTS) % len(nearest)]])
    return torch.stack(patches).unflatten(1, (2, SCAN_POINTS))


def read_scan(file: Path, voxel_size: float | None, columns: rx.files.Columns) -> Tensor:
    """Centred, thinned and in voxels."""
    shape = rx.files.read_shape(file, columns=columns)
    points = shape.vertices if shape.faces is None else shape.sample(4 * SCAN_POINTS)
    if len(points) < 1000:
        raise ValueError(f"{file} has {len(points)} points, and a scan needs at least 1,000")
    scan = torch.from_numpy(points - points.mean(0)).float()
    size = voxel_size or choose_voxel_size(scan, scan, 5000)
    return rx.voxel_downsample(scan / size, 0.4)[0]
