"""The clouds that the benchmarks run on."""

import functools
import math
from pathlib import Path

import torch
from pipeline.generated import generate
from pipeline.layouts import read_folder
from pipeline.sources import locate

import riconv_ext as rx


class Inputs:
    def __init__(self, device, shapes, scans):
        self.device, self.source, self.scan_files = device, shapes, scans

    @functools.cached_property
    def _shapes(self):
        shapes = read_folder(locate(self.source), 1024) if self.source else generate(1024, 60, 1)
        return shapes.train.points[:600]

    def shapes(self, batch, size, skip=0):
        """Past 1,024 points, each shape's own are repeated, moved by about their spacing."""
        points = self._shapes[skip : skip + batch]
        if size <= 1024:
            return points[:, :size].contiguous().to(self.device)
        return _jittered(points[:, torch.arange(size) % 1024], 0.01).to(self.device)

    def shapes_from_farthest(self, batch, size):
        """Point 0 is where our models start sampling, so peers that start there sample alike."""
        points = self.shapes(batch, size)
        return rx.gather(
            points, (points - points.mean(1, keepdim=True)).norm(dim=2).argsort(descending=True)
        )

    def floor(self, size, skip=0):
        """One cloud: shapes strewn on a floor, in random order."""
        count = math.ceil(size / 1024)
        generator = torch.Generator().manual_seed(skip)
        places = (
            torch.rand(count, 1, 3, generator=generator) * torch.tensor([1, 0, 1]) * 2 * count**0.5
        )
        points = (self._shapes[(skip + torch.arange(count)) % 600] + places).flatten(0, 1)
        return points[torch.randperm(len(points), generator=generator)[:size]][None].to(self.device)

    def scan(self, number=0, times=1):
        """A scan's name and points. `times` adds copies, each moved by about the scan's spacing."""
        if number >= max(1, len(self.scan_files)):
            return None, None
        if self.scan_files:
            path = Path(self.scan_files[number])
            name, points = path.stem, rx.load_points(path).float()[None]
        else:  # 64 beams that meet the ground or a wavy wall
            azimuth, elevation = torch.meshgrid(
                torch.linspace(0, 6.28, 1800), torch.linspace(-0.43, 0.03, 64), indexing="xy"
            )
            reach = torch.minimum(1.7 / (-elevation).clamp(min=1e-3), 25 + 15 * (5 * azimuth).sin())
            points = torch.stack(
                [reach * azimuth.cos(), reach * azimuth.sin(), reach * elevation], -1
            ).view(1, -1, 3)
            name, points = "generated frame", _jittered(points, 0.01)
        if times > 1:
            spacing = rx.knn(points, points, 4)[0][..., 3:].sqrt()
            points = _jittered(points.repeat(1, times, 1), spacing.repeat(1, times, 1) / 2)
        return name, points.to(self.device)


def _jittered(points, deviation):
    return points + deviation * torch.randn(
        points.shape, generator=torch.Generator().manual_seed(0)
    )
