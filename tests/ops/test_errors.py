from unittest import mock

import pytest
import torch

import riconv_ext as rx
from riconv_ext import native

P = torch.rand(2, 31, 3)
PTR = torch.tensor([0, 9, 31])
W = torch.rand(8, 4, 2)
HUGE = torch.zeros(1, 1, 3).expand(1, 2**31, 3)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: rx.farthest_point_sample(P[:, :3], 5), ValueError, "count is 5.* 3 points"),
        (
            lambda: rx.farthest_point_sample(P, 5, start=31),
            ValueError,
            "start must be from 0 to 30",
        ),
        (lambda: rx.farthest_point_sample(P, 0.5), TypeError, "count must be an int"),
        (lambda: rx.farthest_point_sample(HUGE, 1), ValueError, "2147483648 points"),
        (lambda: rx.knn(P, P, 32), ValueError, "k is 32.* 31 points"),
        (lambda: rx.knn(P, P, 0), ValueError, "k must be from 1"),
        (lambda: rx.knn(P, P.mT, 2), ValueError, r"\[B, N, 3\].*points.transpose\(1, 2\)"),
        (lambda: rx.knn(P.mT, P.mT, 2), ValueError, r"points.transpose\(1, 2\)"),
        (lambda: rx.knn(P.mT, P, 2), ValueError, r"queries.transpose\(1, 2\)"),
        (lambda: rx.chamfer_distance(P.mT, P.mT), ValueError, r"a.transpose\(1, 2\)"),
        (lambda: rx.farthest_point_sample(P[0].T, 2), ValueError, r"points.T\?"),
        (lambda: rx.knn(P[0], P, 2), ValueError, r"queries\[None\]"),
        (lambda: rx.knn(P[..., :2], P, 2), ValueError, r"queries .* \[B, M, 3\]"),
        (lambda: rx.knn(P, P, 2, radius=-1), ValueError, "radius must be at least 0"),
        (lambda: rx.ball_query(P, P, torch.nan, 2), ValueError, "radius must be at least 0"),
        (lambda: rx.ball_query(P, P, None, 2), TypeError, "radius must be a number"),
        (lambda: rx.radius_search(P, P, 1), ValueError, r"queries .* \[M, D\]"),
        (lambda: rx.knn(P, P, 2, ptr=PTR), ValueError, r"points .* \[N, D\]"),
        (lambda: rx.knn(P[0], P[1], 2, ptr=PTR), ValueError, "each have a ptr"),
        (lambda: rx.knn(P[0], P[0], 2, ptr=PTR, lengths=PTR), ValueError, "not both"),
        (lambda: rx.knn(P, rx.Index(P), 2, lengths=PTR[1:]), ValueError, "Index has its own"),
        (lambda: rx.farthest_point_sample(P[0], [1], ptr=PTR), ValueError, "1 entries.* 2 clouds"),
        (lambda: rx.voxel_downsample(P[0], 0), ValueError, "size must be above 0"),
        (lambda: rx.estimate_normals(P, 2), ValueError, "k must be from 3"),
        (lambda: rx.interpolate(P[:, :9], P, P), ValueError, r"values .* \[2, 31, C\]"),
        (lambda: rx.chamfer_distance(P, P, a_normals=P), TypeError, "b_normals must be"),
        (lambda: rx.chamfer_distance(P, P, weights=-PTR[1:]), ValueError, "not be negative"),
        (lambda: rx.knn(P[:1], P, 2), ValueError, "batch sizes differ: queries has 1"),
        (lambda: rx.knn(P, P.numpy(), 2), TypeError, "must be a torch.Tensor"),
        (lambda: rx.knn(P, P.long(), 2), TypeError, "floating-point"),
        (lambda: rx.knn(P.double(), P, 2), TypeError, "must be torch.float32"),
        (lambda: rx.knn(P.to("meta"), P, 2), ValueError, "must be on cpu"),
        (lambda: rx.knn(P, P, 2, lengths=torch.ones(2)), TypeError, "lengths must have an integer"),
        (lambda: rx.knn(P, P, 2, lengths=torch.ones(3).long()), ValueError, r"lengths .* \[2\]"),
        (lambda: rx.gather(P, torch.zeros(3, 1).long()), ValueError, "indices has 3, the other 2"),
        (lambda: rx.gather(P.cfloat(), torch.zeros(2, 1).long()), TypeError, "a real dtype"),
        (lambda: rx.dense_max(P, torch.relu), TypeError, "must be a torch.nn.Module"),
        (lambda: rx.norm_relu(P, None), TypeError, "Module, not NoneType"),
        (lambda: rx.load_points("a.xyz", True), TypeError, "an int or None, not True"),
        (lambda: torch.func.hessian(rx.chamfer_distance)(P, P), NotImplementedError, "reference"),
        (lambda: rx.chamfer_distance(P, P, direction="b"), ValueError, "'both', 'larger'"),
        (lambda: rx.chamfer_distance(P, P, point_reduction=None), ValueError, "'none'"),
        (lambda: rx.group(P, k=2, bins=0), ValueError, "bins must be from 1"),
        (lambda: rx.group(P, k=2, bins=1, frame=P[:, :3]), ValueError, "'principal'"),
        (lambda: rx.bin_pool(P, (P, P, P)), TypeError, "riconv_ext.Groups"),
        (lambda: rx.riconv(P, P, None, W, k=4), ValueError, r"weight .* \[C_out, 7, bins\]"),
        (lambda: rx.nn.RIConv(0, 4, 4, 2)(P, P[:, :9]), ValueError, "takes no features"),
        (lambda: rx.voxel_downsample(P, 0.1), ValueError, "with a ptr"),
        (lambda: rx.riconv(P, P[:, :9], None, W, k=4), ValueError, r"features .* \[2, 31, C_in\]"),
        (lambda: rx.riconv(P, None, None, W, W[0, 0], k=4), ValueError, r"bias .* \[8\]"),
        (lambda: rx.riconv(P, None, None, W, k=4, axis="z"), ValueError, "'center', 'local'"),
        (lambda: rx.riconv(P, None, None, W, k=4, center=P[0]), ValueError, r"center .* \[2, 3\]"),
        (
            lambda: rx.lift_pool(rx.group(P, k=4, bins=1), rx.nn.Lift(5)),
            ValueError,
            r"need a Lift\(4\)",
        ),
        (lambda: rx.nn.RIConv(3, 8, 4, 1)(P), ValueError, r"\[B, N, 3\], not None"),
        (lambda: rx.nn.RIConv(0, 8, 4, 1).to("meta")(P), ValueError, "must be on cpu"),
        (lambda: rx.riconv(P, None, None, torch.rand(8, 64, 4), k=4), ValueError, "no lift"),
        (lambda: rx.rotations.random(2, up=2), ValueError, "'x', 'y' or 'z'"),
        (lambda: rx.models.Classifier(4)(P.mT), ValueError, "transpose"),
        (lambda: rx.models.Autoencoder("best"), ValueError, "'default', 'paper'"),
    ],
)
def test_the_error_says_what_was_expected(call, kind, words):
    with pytest.raises(kind, match=words):
        call()


def test_a_build_without_cuda_says_how_to_rebuild(monkeypatch):
    monkeypatch.setattr(native, "is_built", lambda name: False)
    with pytest.raises(RuntimeError, match=r"without CUDA.*pip install"):
        native.back_end.__wrapped__("cuda")


def test_a_stale_build_says_how_to_rebuild(monkeypatch):
    monkeypatch.setattr("riconv_ext_native.__version__", "0.1.0")
    with pytest.raises(ImportError, match=r"another version.*pip install"):
        native.back_end.__wrapped__(native.instruction_sets()[0])


@pytest.mark.skipif(not native.is_built("cuda"), reason="built without CUDA")
def test_a_failed_launch_is_an_exception():
    class OnNoSuchGpu(torch.Tensor):
        is_cpu = False

        def get_device(self):
            return 999

    points = P.as_subclass(OnNoSuchGpu)
    shapes = dict(center=(2, 3), frame=(2, 3, 3), variances=(2, 3))
    arguments = {
        name: torch.zeros(shape).as_subclass(OnNoSuchGpu) for name, shape in shapes.items()
    }
    arguments["points"] = points
    with pytest.raises(RuntimeError, match="CUDA error"):
        native.back_end("cuda").principal_frame(
            points, arguments, False, 1, 0, lambda _, size: torch.empty(size), None
        )


def test_an_amd_gpu_runs_on_the_reference(monkeypatch):
    on_gpu = mock.Mock(is_cpu=False, is_meta=False, is_cuda=True)
    assert native.has_kernels(on_gpu)
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert not native.has_kernels(on_gpu)
