"""Every op and model behaves like one of torch's own."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from every_op import AllOps, recorded_calls, registered_ops
from support import HAS_TORCHSCRIPT, MODELS, assert_close, flatten, surface
from torch.autograd import forward_ad

import riconv_ext as rx

BUILDERS = dict(MODELS, ops=AllOps)


@pytest.fixture(params=BUILDERS)
def model(request, fast_device):
    return BUILDERS[request.param]().to(fast_device)


@pytest.fixture
def points(fast_device):
    return surface(3, 70, torch.float32).to(fast_device)


def gradient(model, out):
    return torch.cat(
        [g.flatten() for g in torch.autograd.grad(out.square().sum(), list(model.parameters()))]
    )


def test_opcheck_on_every_registered_op(fast_device):
    calls = recorded_calls(fast_device)
    assert sorted(calls) == registered_ops()
    for op, args in calls.values():
        torch.library.opcheck(op, args)


def test_compile_a_whole_training_step(model, points):
    torch.compiler.reset()
    clone, results = copy.deepcopy(model), []
    for each, call in (
        (model, model),
        (clone, torch.compile(clone, fullgraph=True, backend="aot_eager")),
    ):
        torch.manual_seed(1)
        out = call(points)
        results.append([out, gradient(each, out), *each.buffers()])
    for got, want in zip(*results, strict=True):
        assert_close(got, want, 1e-2)


def test_compile_once_for_dynamic_sizes(model, fast_device):
    torch.compiler.reset()
    compiled = torch.compile(model.eval(), fullgraph=True, dynamic=True, backend="aot_eager")
    with torch.no_grad(), torch._dynamo.config.patch(error_on_recompile=True):
        for batch, size in (2, 530), (5, 611):
            points = surface(batch, size, torch.float32).to(fast_device)
            assert_close(compiled(points), model(points), 1e-3)


def test_inductor(points):
    torch.compiler.reset()
    model = AllOps().to(points.device)
    clone = copy.deepcopy(model)
    got, want = torch.compile(clone, fullgraph=True, dynamic=True)(points), model(points)
    for pair in (
        (got, want),
        (gradient(clone, got), gradient(model, want)),
        *zip(clone.buffers(), model.buffers(), strict=True),
    ):
        assert_close(*pair, 1e-2)


def test_export(model, points):
    exported = torch.export.export(model.eval(), (points,)).module()
    other = points.flip(0) * 0.9
    assert_close(exported(other), model(other))


@pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="this torch has no torch.jit.trace")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_jit_trace(model, points):
    torch.jit.save(torch.jit.trace(model.eval(), points, check_trace=False), file := io.BytesIO())
    traced, other = torch.jit.load(io.BytesIO(file.getvalue())), points.flip(0) * 0.9
    assert_close(traced(other), model(other))
    assert_close(gradient(traced, traced(other)), gradient(model, model(other)), 1e-3)


def test_func_grad(model, points):
    def loss(parameters):
        return torch.func.functional_call(model, parameters, points).square().sum()

    model.eval()
    grads = torch.func.grad(loss)({name: p.detach() for name, p in model.named_parameters()})
    assert_close(
        torch.cat([g.flatten() for g in grads.values()]), gradient(model, model(points)), 1e-4
    )


def test_func_vjp_and_jacrev(points):
    def distances(x):
        return rx.knn(x, points[:1, :9], 2)[0]

    x = points[:1, 9:13]
    want = torch.autograd.functional.jacobian(distances, x)
    assert_close(torch.func.jacrev(distances)(x), want)
    out, pull_back = torch.func.vjp(distances, x)
    with torch.no_grad():
        assert_close(pull_back(torch.ones_like(out))[0], want.sum((0, 1, 2)))


def test_numpy_integers_count_as_ints(points):
    two = np.int64(2)
    picks = rx.farthest_point_sample(points, two, start=two)
    assert torch.equal(picks, rx.farthest_point_sample(points, 2, start=2))
    assert rx.knn(points, points, two)[1].shape == rx.group(points, k=two, bins=two).indices.shape


def test_inference_mode(model, points):
    want = model.eval()(points)
    with torch.inference_mode():
        assert_close(model(points.clone()), want)


def test_autocast(model, points):
    want = model.eval()(points)
    with torch.autocast(points.device.type, torch.bfloat16):
        got, trained = model(points), model.train()(points)
    assert_close(got, want, 0.1)
    assert gradient(model, trained).isfinite().all()


def test_a_model_cast_to_bfloat16_trains(model, points):
    before = copy.deepcopy(dict(model.bfloat16().named_buffers()))
    assert gradient(model, model(points)).isfinite().all()
    kept = {name for name, value in model.named_buffers() if torch.equal(value, before[name])}
    is_whitened = isinstance(model, rx.models.SixWaysUp)
    assert kept <= ({"embedding_mean", "damping"} if is_whitened else {"decoder.grid"})


def test_copies(model, points, request):
    model(points)  # moves the running statistics
    fresh = BUILDERS[request.node.callspec.params["model"]]().to(points.device)
    fresh.load_state_dict(model.state_dict())
    for other in fresh, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(other.eval()(points), model.eval()(points))


def test_several_threads(model, points):
    model.eval()
    clouds = [points * (1 + i / 10) for i in range(6)]
    with ThreadPoolExecutor(3) as pool:
        for got, cloud in zip(pool.map(model, clouds), clouds, strict=True):
            assert_close(got, model(cloud))


class Sampled(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, seed):
        cloud = torch.rand(4, 5000, 3, generator=torch.Generator().manual_seed(seed))
        return rx.knn(cloud, cloud, 3)[1]


def test_a_forked_worker():
    want = [Sampled()[seed] for seed in range(2)]  # starts this process's thread pool
    loader = torch.utils.data.DataLoader(
        Sampled(), None, num_workers=1, timeout=60, multiprocessing_context="fork"
    )
    assert all(map(torch.equal, loader, want, strict=True))


@pytest.mark.parametrize(
    "name", ["knn", "chamfer", "group", "frame", "norm_relu", "dense_max", "riconv"]
)
def test_other_derivatives_raise_and_are_never_silently_zero(name, points):
    dense, layer = (
        m.to(points.device).eval() for m in (rx.nn.Dense(3, 3), rx.nn.RIConv(0, 2, 4, 2))
    )
    op = {
        "knn": lambda x: rx.knn(x, x + 0.1, 2)[0],
        "chamfer": lambda x: rx.chamfer_distance(x, x.flip(2)),
        "group": lambda x: rx.group(x, k=4, bins=2).features,
        "frame": rx.principal_frame,
        "norm_relu": lambda x: rx.norm_relu(x, dense.norm),
        "dense_max": lambda x: rx.dense_max(x, dense),
        "riconv": layer,
    }[name]
    (grad,) = torch.autograd.grad(op(points.requires_grad_()).sum(), points, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        (grad.square().sum() + points.sum()).backward()
    points = points.detach()
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(op, (points,), (points,))
    with pytest.raises(NotImplementedError, match="forward-mode"), forward_ad.dual_level():
        op(forward_ad.make_dual(points, points))


def test_no_step_reads_a_value_back():
    """Meta tensors hold no values, so anything that would wait for a GPU fails on them."""
    points = torch.empty(3, 90, 3, device="meta")
    lengths = torch.empty(3, dtype=torch.int64, device="meta")
    for build in MODELS.values():
        for training in True, False:
            model = build().to("meta").train(training)
            model(points, lengths).sum().backward()
            assert all(p.grad.is_meta for p in flatten(model))
