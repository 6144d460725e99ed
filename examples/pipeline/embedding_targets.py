"""What the default embedding learns to predict of a shape, found with no labels.

Reconstruction alone sorts shapes mostly by their proportions. These targets bring together shapes
that a chain of close look-alikes connects, which is what a class tends to be.
"""

import torch
import torch.nn.functional as F
from sklearn.decomposition import PCA
from torch import Tensor

import riconv_ext as rx
from riconv_ext.rotations import Up

_CELLS = 6  # on a side of the grid
_NORMAL_NEIGHBORS = 12
_LOOK_ALIKES = 12
_STEPS = 48
_OWN_WEIGHT = 0.7  # of a shape's own description, beside its place in the graph


def embedding_targets(points: Tensor, up: Up, width: int) -> Tensor:
    """Unit vectors `[S, width]` for upright shapes `[S, N, 3]`, however each faces.

    One half is a diffusion map of the graph of look-alikes. The other describes the shape itself.
    """
    y_up = points.cpu().roll(1 - "xyz".index(up), 2)
    grids = torch.cat([_surface_grids(some) for some in y_up.split(32)])
    turns = _quarter_turns(grids)
    turns = F.normalize(turns - turns.mean((0, 1)), dim=2)
    place = _diffuse(_look_alikes(turns), width // 2)
    own = _principal_components(turns.sort(1).values.flatten(1), width - width // 2)
    targets = torch.cat([_centered_unit(place), _OWN_WEIGHT * _centered_unit(own)], 1)
    return F.normalize(targets, dim=1).to(points.device)


def _surface_grids(points: Tensor) -> Tensor:
    """`[B, x, y, z, 3]`: how much surface faces each axis near each cell of the shape's box."""
    lengths = torch.full(points.shape[:1], points.shape[1])  # so that few points are no error
    normals = rx.estimate_normals(points, _NORMAL_NEIGHBORS, lengths=lengths)
    heading = torch.complex(normals[..., 2], normals[..., 0]).pow(4).sum(1).angle() / 4
    squaring = rx.rotations.about("y", -heading)  # of the walls with the axes
    points, normals = (rx.rotations.rotate(each, squaring) for each in (points, normals))
    low, high = points.aminmax(dim=1, keepdim=True)
    sides = (high - low).clamp(min=1e-6)
    # Halfway to a cube: proportions should count, but less than structure.
    unit = (points - (low + high) / 2) / (sides * sides.amax(2, keepdim=True)).sqrt()
    cells = (unit[..., None] + 0.5) * (_CELLS - 1) - torch.arange(_CELLS)
    x, y, z = torch.exp(-1.5 * cells.square()).unbind(2)
    first = (x[..., None] * y[:, :, None]).flatten(2)
    second = (z[..., None] * normals.square()[:, :, None]).flatten(2)
    return (first.mT @ second).sqrt().view(-1, _CELLS, _CELLS, _CELLS, 3)


def _quarter_turns(grids: Tensor) -> Tensor:
    """`[S, 4, features]`. A quarter turn also swaps what faces x with what faces z."""
    quarter = grids.rot90(1, (1, 3)).flip(4)
    return torch.stack([grids, quarter, grids.flip(1, 3), quarter.flip(1, 3)], 1).flatten(2)


def _look_alikes(turns: Tensor) -> Tensor:
    """`[S, k]`: each shape and those most like it, in whichever turn suits."""
    count = min(_LOOK_ALIKES + 1, len(turns))
    similarities = ((turns @ some.T).amax(1).T for some in turns[:, 0].split(256))
    return torch.cat([each.topk(count).indices for each in similarities])


def _diffuse(neighbors: Tensor, width: int) -> Tensor:
    """Random vectors, averaged along the graph's edges until connected shapes agree."""
    ends = torch.arange(len(neighbors)).repeat_interleave(neighbors.shape[1]), neighbors.flatten()
    sources, sinks = torch.cat(ends), torch.cat(ends[::-1])
    degrees = sinks.bincount()[:, None]
    values = torch.randn(len(neighbors), width, generator=torch.Generator().manual_seed(0))
    for _ in range(_STEPS):
        values = torch.zeros_like(values).index_add_(0, sinks, values[sources]) / degrees
    return values


def _principal_components(rows: Tensor, width: int) -> Tensor:
    count = min(width, *rows.shape)
    components = PCA(count, random_state=0).fit_transform(rows.numpy())
    return F.pad(torch.from_numpy(components), (0, width - count))


def _centered_unit(rows: Tensor) -> Tensor:
    """Rows that differ by no more than rounding, as in a tiny graph, become almost 0."""
    return F.normalize(rows - rows.mean(0), dim=1, eps=1e-4)
