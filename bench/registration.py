"""`rx.register` beside Open3D's tutorial pipeline: FPFH, RANSAC and ICP.

PAIRS is an .npz of scans, with their `names` and `voxels` (the size to give Open3D, and to score
at), `pairs` of names, and `transforms` that take each pair's first scan onto its second. Scans
whose names differ before any "_" are of different scenes. docs/registration.md has the results.
"""

import argparse
import itertools
import statistics
import time
from typing import NamedTuple

import numpy as np
import open3d as o3d
import torch

import riconv_ext as rx

RIGHT = 2  # voxels
TOOLS = o3d.pipelines.registration


class Pair(NamedTuple):
    name: str
    placed: torch.Tensor  # the source, where it belongs
    target: torch.Tensor
    voxel: float


def open3d_cloud(points):
    return o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points.double().numpy()))


def fpfh(cloud, voxel):
    cloud.estimate_normals(o3d.geometry.KDTreeSearchParamHybrid(2 * voxel, 30))
    cloud.orient_normals_towards_camera_location(cloud.get_center())
    return TOOLS.compute_fpfh_feature(cloud, o3d.geometry.KDTreeSearchParamHybrid(5 * voxel, 100))


def by_open3d(source, target, voxel):
    """Returns the transform, and True: it has no test of success."""
    clouds = [open3d_cloud(points).voxel_down_sample(voxel) for points in (source, target)]
    rough = TOOLS.registration_ransac_based_on_feature_matching(
        *clouds,
        *(fpfh(cloud, voxel) for cloud in clouds),
        mutual_filter=True,
        max_correspondence_distance=1.5 * voxel,
        checkers=[
            TOOLS.CorrespondenceCheckerBasedOnEdgeLength(0.9),
            TOOLS.CorrespondenceCheckerBasedOnDistance(1.5 * voxel),
        ],
        criteria=TOOLS.RANSACConvergenceCriteria(100_000, 0.999),
    )
    method = TOOLS.TransformationEstimationPointToPlane()
    refined = TOOLS.registration_icp(*clouds, voxel, rough.transformation, method)
    return torch.tensor(refined.transformation, dtype=torch.float32), True


def by_us(source, target, voxel):
    """The voxel size is not passed on."""
    result = rx.register(source, target)
    return result.transform, result.success


CONTENDERS = {"ours": by_us, "Open3D": by_open3d}


def move(points, transform):
    return points @ transform[:3, :3].T + transform[:3, 3]


def thin(points, voxel):
    return rx.voxel_downsample(points, voxel)[0]


def within_a_voxel(queries, points, voxel):
    return rx.knn(queries, points, 1)[0][:, 0] < voxel**2


def matches(pairs, options):
    """The fraction of overlapping points whose nearest feature is at the right place."""
    model = rx.models.Descriptor.pretrained()
    describers = {
        "ours": lambda points, voxel: model(points, voxel_size=voxel),
        "Open3D": lambda points, voxel: torch.tensor(fpfh(open3d_cloud(points), voxel).data.T),
    }
    for name in options.contenders:
        torch.manual_seed(1)
        percentages = []
        for _, placed, target, voxel in pairs:
            rotation = rx.rotations.random(1)[0]
            a, b = thin(placed @ rotation.T, voxel), thin(target, voxel)
            rows = within_a_voxel(a @ rotation, b, voxel).nonzero()[:, 0]
            rows = rows[torch.randperm(len(rows))[:1500]]
            a_features, b_features = (describers[name](points, voxel) for points in (a, b))
            found = b[torch.cdist(a_features[rows], b_features).argmin(1)]
            right = (found - a[rows] @ rotation).norm(dim=1) < RIGHT * voxel
            percentages.append(round(100 * right.float().mean().item(), 1))
        print(f"{name}: {statistics.mean(percentages):.1f}% of matches are right {percentages}")


def cut(pair, normal, kept):
    """Two parallel planes cut the scans from opposite sides, and leave `kept` of their overlap."""
    if kept == 1:
        return pair.placed, pair.target
    thinned = thin(pair.target, pair.voxel)
    common = thinned[within_a_voxel(thinned, pair.placed, pair.voxel)]
    low, high = (common @ normal).quantile(torch.tensor([1 - kept, 1 + kept]) / 2)
    return pair.placed[pair.placed @ normal < high], pair.target[pair.target @ normal > low]


def poses(pairs, options):
    """Ten random poses of each pair. One is right if it moves the points rightly on average."""
    for kept, name in itertools.product((1, 0.4, 0.25), options.contenders):
        torch.manual_seed(2)
        o3d.utility.random.seed(2)
        right, wrong, seconds = [0] * len(pairs), 0, 0
        for number, pair in enumerate(pairs):
            for rotation in rx.rotations.random(10):
                placed, target = cut(pair, rotation[0], kept)
                source, began = placed @ rotation.T, time.process_time()
                transform, success = CONTENDERS[name](source, target, pair.voxel)
                seconds += time.process_time() - began
                error = (move(source, transform) - placed).norm(dim=1).mean().item()
                right[number] += success and error < RIGHT * pair.voxel
                wrong += success and error >= RIGHT * pair.voxel
        print(
            f"{name}, {kept:.0%} of the overlap: {sum(right)} right {right}, {wrong} wrong but not "
            f"reported, {seconds / 10 / len(pairs):.2f} CPU seconds each",
            flush=True,
        )


def speed(pairs, options):
    """Whole pairs, from points to pose."""
    means = {}
    for name in options.contenders:
        torch.manual_seed(3)
        CONTENDERS[name](*pairs[0][1:])
        times = []
        for _, placed, target, voxel in pairs:
            for rotation in rx.rotations.random(3):
                source, began = placed @ rotation.T, time.perf_counter()
                CONTENDERS[name](source, target, voxel)
                times.append(1000 * (time.perf_counter() - began))
        means[name] = statistics.mean(times)
        each = np.reshape(times, (-1, 3)).mean(1).round().tolist()
        print(f"{name}: {means[name]:.0f} ms a pair on {torch.get_num_threads()} threads {each}")
    if len(means) == 2:
        print(f"{means['Open3D'] / means['ours']:.1f}x Open3D's speed; the target is 6x")


def strangers(_, options):
    """Scans of different scenes, in their own units, and scaled to the same voxel size."""
    pack = np.load(options.pairs)
    scans = {name: torch.tensor(pack[name]) for name in pack["names"]}
    scaled = {name: scans[name] / float(v) for name, v in zip(scans, pack["voxels"], strict=True)}
    names = [(a, b) for a, b in itertools.combinations(scans, 2) if scene(a) != scene(b)]
    for title, clouds in ("as they are", scans), ("scaled alike", scaled):
        missed = [
            f"{a} and {b}: {result.reason or 'success'}"
            for a, b in names
            if "do not overlap" not in (result := rx.register(clouds[a], clouds[b])).reason
        ]
        print(f"{title}: {len(names) - len(missed)} of {len(names)} do not overlap", *missed)


def scene(name):
    return name.partition("_")[0]


def part(_, options):
    """An object against 60% of itself, with noise of 0.5% of its radius on both."""
    if not options.object:
        return
    torch.manual_seed(4)
    points = rx.load_points(options.object, normalize=True)
    errors = []
    for rotation in rx.rotations.random(20):
        heights = points @ rotation[0]
        clouds = points[heights < heights.quantile(0.6)] @ rotation.T, points
        result = rx.register(*(each + 0.005 * torch.randn_like(each) for each in clouds))
        cosine = ((result.transform[:3, :3] @ rotation).trace() - 1) / 2
        errors.append(cosine.clamp(-1, 1).acos().rad2deg().item() if result.success else 180)
    print(f"{sum(e < 2 for e in errors)} of 20 within 2 degrees; the worst is {max(errors):.2f}")


def read_pairs(path):
    pack = np.load(path)
    voxels = dict(zip(pack["names"], pack["voxels"].tolist(), strict=True))
    return [
        Pair(a, move(torch.tensor(pack[a]), truth), torch.tensor(pack[b]), voxels[a])
        for (a, b), truth in zip(
            pack["pairs"], torch.tensor(pack["transforms"]).float(), strict=True
        )
    ]


if __name__ == "__main__":
    sections = {section.__name__: section for section in (matches, speed, poses, strangers, part)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", metavar="PAIRS")
    parser.add_argument("--object", help="a scan of an object, to register against part of itself")
    parser.add_argument("--sections", nargs="+", choices=sections, default=sections)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    options = parser.parse_args()
    o3d.utility.set_verbosity_level(o3d.utility.VerbosityLevel.Error)
    with torch.inference_mode():
        for section in options.sections:
            sections[section](read_pairs(options.pairs), options)
