"""An invariant classifier: an upright network, run with each signed axis of the box frame as up."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..groups import Groups
from ..nn import Dense, Lift
from ..ops import checks
from ..ops.bin_pool import bin_pool
from ..ops.box_frame import box_frame
from ..ops.estimate_normals import estimate_normals
from ..ops.farthest_point_sample import farthest_point_sample
from ..ops.gather import gather
from ..ops.group import group
from ..ops.lift_pool import lift_pool
from ..ops.upright_features import upright_features
from ..padding import real_counts
from ..rotations import Up, rotate
from .preparation import Model, farthest_from_origin
from .pyramid import Stage
from .whitening import collect_codes, fit_whitening

STAGES = (
    Stage(128, 24, 2, 64),
    Stage(64, 16, 2, 128),
    Stage(32, 12, 2, 192),
    Stage(16, 16, 1, 384),
)
_NORMAL_NEIGHBORS = 10
_FRAME_SAMPLES = 512  # as good a frame as from every point, and it ignores their density
_WAYS = 6
_ENCODED_LAYERS = 3
_DAMPED_DIRECTIONS = 64
_SHAPES_PER_DIRECTION = 8  # with fewer, a direction is mostly noise
_SAME_SHAPE = 1e-3  # codes this close differ only by rounding
_VIEWS_IN_CACHE = 24  # for each thread: on a CPU, more at once are slower


class Geometry(NamedTuple):
    """What a cloud's six views share."""

    frame: Tensor  # [B, 3, 3]
    points: Tensor  # [B, N, 3], in that frame
    normals: Tensor | None  # [B, N, 4], from `_unsigned_normals`
    picks: Tensor  # [B, M], the first layer's queries; each later layer takes a prefix
    groups: list[Groups]  # each layer's, with distances in units of the neighbourhood's radius
    radii: list[Tensor]  # each layer's, [B, M, 1, 1]


class UprightLayer(nn.Module):
    """RIConv that also sees where each neighbour is in an upright shape."""

    def __init__(self, in_channels: int, stage: Stage, normals: bool) -> None:
        super().__init__()
        self.lift = Lift(16 if normals else 12)
        self.join = Dense((in_channels + Lift.out_channels) * stage.bins + 6, stage.channels)
        self.mix = Dense(stage.channels, stage.channels) if in_channels else None

    def forward(
        self,
        places: Tensor,
        features: Tensor | None,
        queries: Tensor,
        groups: Groups,
        radii: Tensor,
    ) -> Tensor:
        """`places` and `queries` hold the two results of `_stand_up`."""
        groups = groups._replace(features=upright_features(places, queries[..., :4], groups, radii))
        pooled = [lift_pool(groups, self.lift).flatten(2), queries]
        if features is not None:
            pooled.append(bin_pool(features, groups).flatten(2))
        dtype = self.join.linear.weight.dtype if features is None else features.dtype
        out = self.join(torch.cat([part.to(dtype) for part in pooled], 2))
        return out if self.mix is None else out + self.mix(out)


class SixWaysUp(Model):
    """Classifies a shape stood six ways up, and trusts each view as far as it looks upright.

    Args:
        classes: their number, or their names.
        normals: whether the first layer also sees which way the surface faces.
        points: how many points of each cloud it keeps.
    """

    def __init__(
        self, classes: int | Iterable[str], *, normals: bool = True, points: int = 1024
    ) -> None:
        if not isinstance(classes, Iterable):
            classes = [str(number) for number in range(checks.count("classes", classes, 1))]
        self.classes = [str(name) for name in classes]
        checks.count("the number of classes", len(self.classes), 1)
        super().__init__(checks.count("points", points, 1), classes=self.classes, normals=normals)
        self.normals = normals
        widths = [0, *(stage.channels for stage in STAGES)]
        self.layers = nn.ModuleList(
            UprightLayer(width, stage, normals and width == 0)
            for width, stage in zip(widths, STAGES, strict=False)
        )
        self.head = nn.Sequential(
            Dense(2 * widths[-1], 512), nn.Dropout(0.3), Dense(512, 256), nn.Dropout(0.3)
        )
        self.scores, self.uprightness = nn.Linear(256, len(self.classes)), nn.Linear(256, 1)
        size = 2 * sum(widths[-_ENCODED_LAYERS:])
        self.embedding_mean = nn.Buffer(torch.zeros(size))
        self.damping = nn.Buffer(torch.zeros(_DAMPED_DIRECTIONS, size))

    def forward(
        self, points: Tensor, lengths: Tensor | None = None, *, up: Up | None = None
    ) -> Tensor:
        """Log-probabilities `[B, classes]`, which serve as logits, for `[B, N, 3]` in any pose.

        `up` is for training on shapes that are upright along that axis, at a quarter of the cost.
        It returns `[B + B // 2, classes + 1]`: each shape the right way up, and then the first half
        of them a wrong way. The last column is the logit of being upright.
        """
        geometry = self._geometry(points, lengths)
        if up is not None:
            hidden = self.head(self._pool(geometry, *_right_and_wrong_ways(geometry.frame, up))[0])
            return torch.cat([self.scores(hidden), self.uprightness(hidden)], 1)
        hidden = self.head(self._pool_every_way(geometry)[0]).unflatten(0, (-1, _WAYS))
        joint = self.scores(hidden).log_softmax(2) + self.uprightness(hidden).log_softmax(1)
        return joint.logsumexp(1)

    def encode(self, points: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Unit embeddings `[B, 1408]`: each pooled feature's maximum over the six views.

        Three layers' maxima and means weigh alike. The earlier layers suit shapes with limbs.
        """
        code = self._code(points, lengths) - self.embedding_mean
        return F.normalize(code - code @ self.damping.T @ self.damping, dim=1)

    @torch.no_grad()
    def whiten(self, batches: Iterable[Tensor]) -> None:
        """Centres `encode` on these shapes, and damps the directions in which they vary most.

        Search gains by it, and the classes do not change. Call it after training and `eval()`,
        with batches `[B, N, 3]` of the training shapes. It replaces any earlier whitening.
        """
        codes = collect_codes(self, self._code, batches)
        mean, axes, gains = fit_whitening(codes)
        if (codes - mean).norm(dim=1).max() < _SAME_SHAPE:
            raise ValueError("the shapes are all one shape, whose embedding would become 0")
        count = min(len(self.damping), len(codes) // _SHAPES_PER_DIRECTION)
        axes, gains = axes.T.flip(0), gains.flip(0)
        removed = 1 - gains[:count] / gains[count]  # the other directions keep their length
        self.embedding_mean.copy_(mean)
        self.damping.zero_()
        self.damping[:count] = axes[:count] * removed.sqrt()[:, None]

    def _code(self, points: Tensor, lengths: Tensor | None = None) -> Tensor:
        layers = self._pool_every_way(self._geometry(points, lengths), _ENCODED_LAYERS)
        largest = (pooled.unflatten(0, (-1, _WAYS)).amax(1) for pooled in layers)
        blocks = [F.normalize(block, dim=1) for both in largest for block in both.chunk(2, 1)]
        return torch.cat(blocks, 1)

    def _geometry(self, points: Tensor, lengths: Tensor | None) -> Geometry:
        points, lengths, *_ = self.prepare(points, lengths)
        lengths = real_counts(points, lengths)
        counts = lengths.clamp(min=1)
        if self.training:
            start = torch.randint_like(counts, 2**62) % counts
        else:
            start = farthest_from_origin(points)
        order = farthest_point_sample(points, _FRAME_SAMPLES, start=start, lengths=lengths)
        frame = box_frame(gather(points, order), lengths=lengths)
        points = rotate(points, frame)
        normals = _unsigned_normals(points, lengths) if self.normals else None
        # A cloud with too few points repeats them, so that only the first layer meets padding.
        places = torch.arange(STAGES[0].samples or 0, device=points.device)
        picks = order.gather(1, places % counts[:, None])
        source, sample = points, gather(points, picks)
        center, all_groups, all_radii = points.new_zeros(points.shape[0], 3), [], []
        for samples, k, bins, _ in STAGES:
            queries = sample[:, :samples].contiguous()
            groups = group(source, queries, k=k, bins=bins, center=center, lengths=lengths)
            radii = groups.features[..., 0].amax(2).clamp(min=1e-4)[..., None, None]
            units = torch.where(torch.arange(4, device=points.device) < 2, radii, 1)
            all_groups.append(groups._replace(features=groups.features / units))
            all_radii.append(radii)
            source, lengths = queries, None
        return Geometry(frame, points, normals, picks, all_groups, all_radii)

    def _pool_every_way(self, geometry: Geometry, depth: int = 1) -> list[Tensor]:
        views = torch.arange(geometry.points.shape[0] * _WAYS, device=geometry.points.device)
        in_pieces = views.is_cpu and not self.training and not torch.compiler.is_compiling()
        pieces = views.split(_VIEWS_IN_CACHE * torch.get_num_threads()) if in_pieces else [views]
        pooled = [self._pool(geometry, some // _WAYS, some % _WAYS, depth) for some in pieces]
        return [torch.cat(layer) for layer in zip(*pooled, strict=True)]

    def _pool(
        self, geometry: Geometry, clouds: Tensor, ways: Tensor, depth: int = 1
    ) -> list[Tensor]:
        """The last `depth` layers' maxima and means, for `clouds` stood those `ways` up."""
        normals = None if geometry.normals is None else geometry.normals.index_select(0, clouds)
        places, coordinates = _stand_up(geometry.points.index_select(0, clouds), normals, ways)
        queries = gather(coordinates, geometry.picks.index_select(0, clouds))
        features, outputs = None, []
        for layer, shared, radii in zip(self.layers, geometry.groups, geometry.radii, strict=True):
            groups = Groups(*(part.index_select(0, clouds) for part in shared))
            queries = queries[:, : radii.shape[1]]
            features = layer(places, features, queries, groups, radii.index_select(0, clouds))
            places = queries[..., :4]
            outputs.append(features)
        return [torch.cat([out.max(1)[0], out.mean(1)], 1) for out in outputs[-depth:]]


def _unsigned_normals(points: Tensor, lengths: Tensor | None) -> Tensor:
    """`[B, N, 4]`: how far the surface faces along each axis, and away from the centre."""
    normals = estimate_normals(points, _NORMAL_NEIGHBORS, lengths=lengths)
    outward = (normals * F.normalize(points, dim=2)).sum(2, keepdim=True)
    spread = points.square().sum(1, keepdim=True).sort(2)[0]
    is_line = spread[..., 1:2] <= 1e-8 * spread[..., 2:]  # whose normals rounding would choose
    return torch.where(is_line, 0, torch.cat([normals, outward], 2).abs())


def _stand_up(points: Tensor, normals: Tensor | None, ways: Tensor) -> tuple[Tensor, Tensor]:
    """|x|, y, |z| and the distance from the y axis, with any normals; and those four with x and z.

    Axis `way // 2` becomes y, upside down if `way` is odd. The longer of the other two becomes x,
    and each points along its skew, so nothing depends on the order or signs of the frame's axes.
    """
    axes = (ways[:, None] // 2 + torch.arange(3, device=ways.device)) % 3
    spread = points.square().sum(1).gather(1, axes)
    level_axes = torch.where(spread[:, 1:2] >= spread[:, 2:], axes[:, 1:], axes[:, 1:].flip(1))
    rows = torch.cat([axes[:, :1], level_axes], 1)[..., None].expand(-1, -1, points.shape[1])
    columns = points.mT.gather(1, rows)
    y = columns[:, 0] * (1 - 2 * (ways[:, None] % 2))
    level = columns[:, 1:]
    squares = level.square()
    x, z = (level * torch.where((squares * level).sum(2, keepdim=True) < 0, -1, 1)).unbind(1)
    place = [x.abs(), y, z.abs(), squares.sum(1).clamp(min=1e-12).sqrt()]
    facing = [] if normals is None else [*normals.mT.gather(1, rows).unbind(1), normals[..., 3]]
    return torch.stack([*place, *facing], 2), torch.stack([*place, x, z], 2)


def _right_and_wrong_ways(frame: Tensor, up: Up) -> tuple[Tensor, Tensor]:
    checks.choice("up", up, ("x", "y", "z"))
    heights = frame[:, :, "xyz".index(up)]
    right = torch.stack([heights, -heights], 2).flatten(1).argmax(1)
    clouds, half = torch.arange(frame.shape[0], device=frame.device), frame.shape[0] // 2
    wrong = (right[:half] + torch.randint_like(right[:half], 1, _WAYS)) % _WAYS
    return torch.cat([clouds, clouds[:half]]), torch.cat([right, wrong])
