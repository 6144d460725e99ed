import copy

import pytest
import torch
from support import MODELS, assert_close, rotated, scrambled, surface, with_nan_padding

import riconv_ext as rx
from riconv_ext import native
from riconv_ext.models import Autoencoder, Classifier, Segmenter, SixWaysUp
from riconv_ext.models.head import drop_half
from riconv_ext.models.pointnet import PointNetEncoder
from riconv_ext.models.pose import search_angle

each_model = pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)


def test_parameter_counts_are_the_papers():
    millions = [
        sum(p.numel() for p in model.parameters()) / 1e6
        for model in (Classifier(40), Segmenter(50))
    ]
    assert millions == pytest.approx([0.70, 0.75], abs=0.01)
    assert Autoencoder().eval().encode(surface(1, 80, torch.float32)).shape == (1, 512)


@each_model
def test_a_training_step_equals_the_references(fast_device, build, monkeypatch):
    """The reference is what devices without kernels run."""
    model, points = build().double().to(fast_device), surface(3, 90).to(fast_device)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0  # the frame's signs are arbitrary, so the masks would meet other views
    clone, results = copy.deepcopy(model), []
    for each in model, clone:
        torch.manual_seed(1)
        out = each(points)
        out.square().sum().backward()
        results.append(
            [out, torch.cat([p.grad.flatten() for p in each.parameters()]), *each.buffers()]
        )
        monkeypatch.setattr(native, "has_kernels", lambda _: False)
    for got, want in zip(*results, strict=True):
        assert_close(got, want, 1e-6)


@each_model
def test_a_padded_cloud_gives_what_it_gives_alone(fast_device, build):
    model = scrambled(build()).double().to(fast_device).eval()
    lengths = torch.tensor([300, 140, 11, 0])
    points = with_nan_padding(surface(4, 300), lengths).to(fast_device)
    together = model(points, lengths.to(fast_device))
    assert together.isfinite().all()
    for cloud, out, length in zip(points, together, lengths[:3], strict=False):
        alone = model(cloud[None, :length])[0]
        assert_close(out[: len(alone)], alone, 1e-7)


@each_model
def test_padding_stays_out_of_training(fast_device, build):
    lengths = torch.tensor([100, 40, 9], device=fast_device)
    points, results = surface(3, 100).to(fast_device), []
    for padded in points, with_nan_padding(points, lengths):
        torch.manual_seed(1)
        model = build().double().to(fast_device)
        model(padded, lengths).square().sum().backward()
        results.append(
            [torch.cat([p.grad.flatten() for p in model.parameters()]), *model.buffers()]
        )
    for got, want in zip(*results, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("geometry", ["paper", "principal"])
def test_invariance_to_rotation_translation_and_order(fast_device, geometry):
    points, order = surface(2, 600).to(fast_device), torch.randperm(600, device=fast_device)
    other = rotated(points)[:, order]
    classifier, segmenter, autoencoder = (
        scrambled(model).double().to(fast_device).eval()
        for model in (
            Classifier(5, geometry=geometry),
            Segmenter(5, geometry=geometry),
            Autoencoder(geometry=geometry, width=16),
        )
    )
    assert_close(classifier(other), classifier(points))
    assert_close(segmenter(other), segmenter(points)[:, order])
    assert_close(autoencoder.encode(other), autoencoder.encode(points))


@pytest.mark.parametrize("keep", [(1, 1, 0), (1, 0, 0), (0, 0, 0)], ids=str)
def test_principal_model_is_finite_on_flat_and_symmetric_shapes(fast_device, keep):
    grid = torch.cartesian_prod(*[torch.arange(5.0)] * 3)
    points = torch.stack([grid, grid * torch.tensor(keep)]).to(fast_device)
    model = Classifier(3, geometry="principal")
    model.to(fast_device)(points).sum().backward()
    assert (
        all(p.grad.isfinite().all() for p in model.parameters())
        and model.eval()(points).isfinite().all()
    )


@pytest.mark.parametrize("preset", ["default", "paper", "baseline"])
def test_encode_repeats(fast_device, preset):
    model = Autoencoder(preset, width=16).to(fast_device).eval()
    points = surface(2, 99, torch.float32).to(fast_device)
    assert torch.equal(model.encode(points), model.encode(points))


@pytest.mark.parametrize("copies", [1, 2])
def test_the_rotation_set_pools_r_copies_and_rotates_each(copies):
    model, seen = Autoencoder("paper", copies=copies, width=16, points=None), []
    model.encoder.pointnet.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    points = surface(3, 50, torch.float32)
    points -= points.mean(1, keepdim=True)
    model.encode(points)
    rotated = seen[0].view(3, copies, 50, 3)
    assert_close(rotated[..., 1], points[:, None, :, 1].expand(-1, copies, -1))
    assert ((rotated - points[:, None]).abs().amax((2, 3)) > 1e-3).all()


def test_the_baseline_is_pointnet_and_foldingnet_alone():
    model = Autoencoder("baseline", width=16, points=None).eval()
    points = surface(2, 50, torch.float32)
    points -= points.mean(1, keepdim=True)
    assert isinstance(model.encoder, PointNetEncoder)
    assert_close(model.canonical(points), model.decoder(model.encoder(points)))
    assert_close(model(points), model.canonical(points))


def test_default_embeddings_are_centred_and_of_unit_length():
    model, points = Autoencoder(width=16).eval(), surface(6, 99, torch.float32)
    model.fit_embedding_mean(points.split(4))
    assert_close(model.encode(points).norm(dim=1), torch.ones(6))
    model.fit_embedding_mean([points[:2]])
    assert_close(model.encode(points[:1]), -model.encode(points[1:2]), 1e-2)


def test_whitening_takes_the_root_of_each_spread_and_keeps_reconstructions():
    model = scrambled(Autoencoder("paper", width=6, grid=4)).double().eval()
    points = surface(40, 30) * torch.rand(40, 1, 3)

    def reconstruction_and_spreads():
        decoded, code = model(points, with_code=True)
        spreads = torch.linalg.svdvals(code - code.mean(0))
        return decoded, spreads[:2] / spreads[0]

    decoded, spreads = reconstruction_and_spreads()
    model.whiten(points.split(16))
    assert_close(reconstruction_and_spreads()[0], decoded, 1e-9)
    assert_close(reconstruction_and_spreads()[1], spreads.sqrt(), 1e-2)
    assert spreads[1] < 0.9
    assert_close(model.embedding_mean, model.encode(points).mean(0), 1e-9)


def test_whitening_six_ways_up_damps_only_its_strongest_directions():
    model = scrambled(SixWaysUp(3)).double().eval()
    points = surface(24, 40) * torch.rand(24, 1, 3)
    classes, plain = model(points), model.encode(points).detach()
    u, spreads, _ = torch.linalg.svd(plain - plain.mean(0), full_matrices=False)
    # One direction for each eight shapes falls to the geometric mean of its spread and the next's.
    spreads[:3] = (spreads[:3] * spreads[3]).sqrt()
    want = torch.nn.functional.normalize(u * spreads, dim=1)
    for _ in range(2):  # a second call replaces the first
        model.whiten(points.split(16))
        got = model.encode(points)
        assert_close(got @ got.T, want @ want.T, 1e-3)
    assert torch.equal(model(points), classes)


def test_whitening_six_ways_up_refuses_copies_of_one_shape():
    model = scrambled(SixWaysUp(3)).double().eval()
    with pytest.raises(ValueError, match="all one shape"):
        model.whiten([rotated(surface(1, 200).expand(3, -1, -1))])
    assert not model.embedding_mean.any()


def test_whitening_needs_a_layer_and_bears_identical_shapes():
    points = surface(1, 30, torch.float32).expand(2, -1, -1)
    with pytest.raises(ValueError, match="no layer to fold"):
        Autoencoder("baseline", width=8).eval().whiten([points])
    model = Autoencoder(width=8, grid=4).eval()
    decoded = model.canonical(points)
    model.whiten([points])
    assert_close(model.canonical(points), decoded, 1e-4)


@pytest.mark.parametrize(
    ("training", "batches", "message"),
    [
        (True, [torch.rand(4, 30, 3)], r"call eval\(\) first"),
        (False, torch.rand(4, 30, 3), r"points.split"),
        (False, [], "number of batches"),
        (False, [torch.rand(1, 30, 3)], "number of shapes"),
        (False, [torch.full((2, 30, 3), torch.nan)], "not finite"),
    ],
)
@pytest.mark.parametrize("name", ["autoencoder", "six_ways_up"])
def test_whitening_refuses_what_would_spoil_the_model(name, training, batches, message):
    model = MODELS[name]().train(training)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match=message):
        model.whiten(batches)
    assert all(torch.equal(before[name], value) for name, value in model.state_dict().items())


@pytest.mark.parametrize("up", "xyz")
def test_pose_search_finds_the_angle(up):
    points, angles = surface(4, 600), torch.tensor([0.0, 1.0, -2.0, 3.0]).double()
    points[:, :200] = points[:, :200] / 2 + 0.7  # no symmetry is left
    target = rx.rotations.rotate(points, rx.rotations.about(up, angles))
    for thorough, degrees in (False, 3), (True, 0.15):
        error = search_angle(points, target, None, up, thorough=thorough) - angles
        assert torch.atan2(error.sin(), error.cos()).rad2deg().abs().max() <= degrees


@pytest.mark.parametrize("up", "xyz")
def test_align_undoes_the_predicted_rotation(up):
    model, points = Autoencoder("paper", width=16, up=up).eval(), surface(2, 50, torch.float32)
    with torch.no_grad():
        model.quaternion.output.weight.zero_()
        model.quaternion.output.bias.copy_(torch.tensor([1.0, *(axis == up for axis in "xyz")]))
    aligned, matrices = model.align(points)
    assert_close(matrices, rx.rotations.about(up, torch.full((2,), -torch.pi / 2)))
    assert_close(aligned, points @ matrices.mT)


def test_rotations_are_uniform_and_proper():
    matrices = rx.rotations.random(20000)
    assert_close(torch.linalg.det(matrices), torch.ones(20000))
    assert (
        matrices.mean(0).abs().max() < 0.02
        and (matrices.square().mean(0) - 1 / 3).abs().max() < 0.01
    )
    assert_close(
        rx.rotations.about("z", torch.tensor(torch.pi / 2))[:, 0], torch.tensor([0.0, 1, 0])
    )


def test_dropout_keeps_an_independent_half():
    kept = drop_half(torch.ones(4000, 64))
    assert kept.unique().tolist() == [0, 2] and (kept.mean(0) - 1).abs().max() < 0.08
    assert (kept.T.corrcoef() - torch.eye(64)).abs().max() < 0.08
