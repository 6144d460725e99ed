"""`register`, and its judgement of its own result."""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..models import Descriptor
from ..ops import checks
from ..ops.voxel_downsample import voxel_downsample
from .icp import measure_fit, refine, slides_on_itself
from .matches import Matches
from .poses import move, propose
from .scan import Surface, at_most, choose_voxel_size

MIN_POINTS = 250
_VOXELS = 2000, 5000, 12000  # each try is finer, until one is sure

# Chosen on generated pairs, and on pairs cut from single scans: see docs/registration.md.
_MIN_SCORE, _SURE_SCORE = 8.5, 20.0
_MIN_STIFFNESS = 4.0
_CONFLICT_SCALE = 0.25
_MAX_RIVAL, _MAX_RIVAL_IN_DOUBT = 0.8, 0.5  # of the best score; the second, after a close call

_NO_OVERLAP = "the scans do not overlap, or too little to tell"
_TINY = _NO_OVERLAP + ": one is tiny beside the other, as when their units differ"
_SLIDES = "the pose is undetermined: {} can slide or spin on itself, as a plane or a line does"
_AMBIGUOUS = "the pose is undetermined: another fits about as well, as on a symmetric shape"


@dataclass(frozen=True)
class Registration:
    """Without `success`, `transform` is only the best guess, or the identity if there is none."""

    transform: Tensor  # [4, 4], which takes the source onto the target
    overlap: float  # the fraction of the moved source that is within a voxel of the target
    reason: str  # why it failed, or ""
    voxel_size: float

    @property
    def success(self) -> bool:
        return not self.reason

    def __bool__(self) -> bool:
        return self.success

    def apply(self, points: Tensor) -> Tensor:
        """Moves `[..., 3]` from the source's frame to the target's."""
        checks.tensor("points", points, (*"*" * (getattr(points, "ndim", 2) - 1), 3))
        moved = move(points.reshape(-1, 3), self.transform[:3].to(points.device, torch.float64))
        return moved.view(points.shape).to(torch.promote_types(points.dtype, self.transform.dtype))


class _Attempt(NamedTuple):
    """Its transform is between the centred scans."""

    result: Registration
    score: float


def register(
    source: Tensor,
    target: Tensor,
    voxel_size: float | None = None,
    *,
    descriptor: Descriptor | None = None,
) -> Registration:
    """Finds the rigid motion that takes one scan onto another, from any pose.

    Args:
        source, target: `[N, 3]` and `[M, 3]`, in the same units.
        voxel_size: the detail to work at. By default it tries up to three, chosen from the scans.
        descriptor: one of your own, on the scans' device; `Descriptor.pretrained()` by default.
    """
    _check(source, target, voxel_size, descriptor)
    dtype = functools.reduce(torch.promote_types, [source.dtype, target.dtype, torch.float32])
    with torch.no_grad(), torch.autocast(source.device.type, enabled=False):
        descriptor = descriptor or _pretrained(source.device)
        a_center, b_center = _center(source), _center(target)  # less these, float32 is enough
        a, b = (source - a_center).float(), (target - b_center).float()
        if voxel_size:
            _check_voxels(a, b, voxel_size)
        sizes = [voxel_size] if voxel_size else (choose_voxel_size(a, b, n) for n in _VOXELS)
        attempts: list[_Attempt] = []
        for size in sizes:
            if attempts and size > 0.85 * attempts[-1].result.voxel_size:
                break  # the scans have no finer detail
            in_doubt = any(each.result.reason == _AMBIGUOUS for each in attempts)
            attempts.append(_attempt(a / size, b / size, size, descriptor, in_doubt))
            if attempts[-1].score >= _SURE_SCORE and attempts[-1].result.success:
                break
        result = _choose(attempts)
        _check_precision("source", source.dtype, a_center, result.voxel_size)
        _check_precision("target", target.dtype, b_center, result.voxel_size)
        transform = result.transform.clone()
        transform[:3, 3] += b_center - transform[:3, :3] @ a_center
    return replace(result, transform=transform.to(dtype))


def _check(
    source: Tensor, target: Tensor, voxel_size: float | None, descriptor: Descriptor | None
) -> None:
    for name, points in ("source", source), ("target", target):
        checks.tensor(name, points, ("N", 3), None if name == "source" else source)
        if len(points) < MIN_POINTS:
            raise ValueError(f"{name} has {len(points)} points, and needs at least {MIN_POINTS}")
        if not all(bound.isfinite() for bound in points.aminmax()):
            count = int((~points.isfinite().all(1)).sum())
            raise ValueError(
                f"{name} has NaN or inf in {count} of its points: "
                f"keep the others with {name}[{name}.isfinite().all(1)]"
            )
    if voxel_size is not None and not 0 < voxel_size < math.inf:
        raise ValueError(f"voxel_size must be positive and finite, not {voxel_size}")
    if descriptor is not None and descriptor.training:
        raise ValueError("descriptor is in training mode: call its eval() first")


def _check_voxels(a: Tensor, b: Tensor, size: float) -> None:
    for name, points in ("source", a), ("target", b):
        if (count := len(voxel_downsample(points, size)[0])) < MIN_POINTS:
            raise ValueError(
                f"voxel_size {size} leaves the {name} {count} points, and it needs at least "
                f"{MIN_POINTS}: pass a smaller one, or none"
            )


def _check_precision(name: str, dtype: torch.dtype, center: Tensor, voxel_size: float) -> None:
    spacing = torch.finfo(dtype).eps * float(center.abs().max())
    if spacing > voxel_size:
        raise ValueError(
            f"{name} is so far from the origin that {dtype} keeps only steps of about "
            f"{spacing:.2g}: read it as float64, as load_points does"
        )


def _center(points: Tensor) -> Tensor:
    """A median, which outliers do not move. torch's own has no deterministic mode on a GPU."""
    return at_most(999, points).double().quantile(0.5, 0, interpolation="lower")


@functools.cache
def _pretrained(device: torch.device) -> Descriptor:
    return Descriptor.pretrained().to(device)


def _choose(attempts: list[_Attempt]) -> Registration:
    """The best success, unless a failure that scored far better shows it to be chance."""
    return max(attempts, key=lambda each: each.score * (2 if each.result.success else 1)).result


def _attempt(a: Tensor, b: Tensor, size: float, descriptor: Descriptor, in_doubt: bool) -> _Attempt:
    """`a` and `b` are in voxels of `size`."""
    source, target = Surface(a, 1), Surface(b, 1)
    keys = Surface(source.points, 2), Surface(target.points, 2)
    identity = torch.eye(4, dtype=torch.float64, device=a.device)
    fewer, more = sorted([len(source.points), len(target.points)])
    if fewer < 100 and more > 10 * fewer:
        return _Attempt(Registration(identity, 0.0, _TINY, size), 0.0)
    for name, surface in zip(("the source", "the target"), keys, strict=True):
        if slides_on_itself(surface):
            return _Attempt(Registration(identity, 0.0, _SLIDES.format(name), size), 0.0)

    features = [descriptor(p, key.points).float() for p, key in zip((a, b), keys, strict=True)]
    matches = Matches(*keys, features)
    poses = propose(*matches.best())
    poses = refine(at_most(800, source.points), target, poses, (2.5, 2, 1.5, 1.5, 1))
    fit = measure_fit(source, target, poses)
    scores = matches.evidence(poses) * (-fit.conflict / _CONFLICT_SCALE).exp()
    best = int(scores.argmax())
    score, pose = float(scores[best]), poses[best, None]

    placed = move(at_most(64, source.points), poses)
    rivals = scores * ((placed - placed[best]).norm(dim=2).mean(1) > 4)
    if score < _MIN_SCORE:
        reason = _NO_OVERLAP
    elif fit.stiffness[best] < _MIN_STIFFNESS:
        reason = f"{_NO_OVERLAP}: {_SLIDES.format('what they share')}"
    elif rivals.max() > score * (_MAX_RIVAL_IN_DOUBT if in_doubt else _MAX_RIVAL):
        reason = _AMBIGUOUS
    else:
        reason = ""
        pose = refine(at_most(4000, source.points), target, pose, (1, 1, 1))
        pose = refine(at_most(4000, a), target, pose, (0.7, 0.5, 0.5, 0.5), unthinned=b)
    transform = F.pad(pose[0], (0, 0, 0, 1))
    transform[:3, 3] *= size
    transform[3, 3] = 1
    return _Attempt(Registration(transform, float(fit.overlap[best]), reason, size), score)
