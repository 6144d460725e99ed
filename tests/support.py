"""Inputs and comparisons that the tests share."""

import copy

import torch

import riconv_ext as rx
from riconv_ext.padding import is_real

HAS_TORCHSCRIPT = hasattr(torch.jit, "script")  # torch 2.16 has none


def surface(batch, size, dtype=torch.float64):
    """Points on stretched, slightly rough boxes, with no ties."""
    points = torch.rand(batch, size, 3, dtype=torch.float64) * 2 - 1
    points = points / points.abs().amax(-1, keepdim=True) + 0.02 * torch.randn_like(points)
    return (points * (torch.tensor([0.7, 0.4, 0.2]) + 0.1 * torch.rand(batch, 1, 3))).to(dtype)


def lattice(batch, size, side=6, dtype=torch.float32):
    """Whole-number points, with many ties and repeats. Every precision gets the same distances."""
    return torch.randint(side, (batch, size, 3)).to(dtype)


def rotated(points):
    """Each cloud under a rotation and a shift of its own."""
    rotations = rx.rotations.from_quaternions(torch.randn(len(points), 4, dtype=points.dtype))
    shift = torch.randn(len(points), 1, 3, dtype=points.dtype)
    return rx.rotations.rotate(points, rotations.to(points.device)) + shift.to(points.device)


def with_nan_padding(rows, lengths):
    real = is_real(rows, lengths)
    return rows.masked_fill(~real[..., None], torch.nan)


def scrambled(module):
    """Batch norms with weights of both signs and running statistics that are not the identity."""
    for norm in module.modules():
        if isinstance(norm, torch.nn.BatchNorm1d):
            for values in norm.weight, norm.bias, norm.running_mean:
                torch.nn.init.normal_(values, std=0.5)
            torch.nn.init.uniform_(norm.running_var, 0.5, 2)
    return module


def assert_close(got, want, tolerance=None):
    """Within a fraction of the whole tensor's norm, with NaN and inf in the same places."""
    assert got.shape == want.shape
    if not want.is_floating_point():
        assert torch.equal(got.cpu(), want.cpu())
        return
    tolerance = tolerance or (1e-9 if got.dtype == torch.float64 else 2e-5)
    got, want = got.detach().cpu().double(), want.detach().cpu().double()
    finite = want.isfinite()
    torch.testing.assert_close(got[~finite], want[~finite], equal_nan=True)
    error, size = (got - want)[finite].norm(), want[finite].norm()
    assert error <= tolerance * max(size, 1e-3), f"error {error:.2e} of {size:.2e}"


def moved(value, device, dtype=None):
    """A copy of an argument; floating-point tensors become leaves that want gradients."""
    if isinstance(value, rx.Groups):
        return rx.Groups(*(moved(part, device, dtype) for part in value))
    if isinstance(value, torch.nn.Module):
        return copy.deepcopy(value).to(device, dtype)
    if not isinstance(value, torch.Tensor):
        return value
    if not value.is_floating_point():
        return value.to(device)
    return value.detach().to(device, dtype).requires_grad_()


def flatten(value):
    if isinstance(value, torch.nn.Module):
        return list(value.parameters())
    if isinstance(value, tuple | list):
        return [tensor for part in value for tensor in flatten(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def evaluate(op, device, dtype, args, kwargs):
    """An op's outputs, the gradients of a fixed random loss on them, and its modules' buffers."""
    args = [moved(value, device, dtype) for value in args]
    kwargs = {name: moved(value, device, dtype) for name, value in kwargs.items()}
    inputs, outputs = [*args, *kwargs.values()], flatten(op(*args, **kwargs))
    leaves = [tensor for tensor in flatten(inputs) if tensor.requires_grad]
    sources, generator = [out for out in outputs if out.requires_grad], torch.Generator()
    seeds = [torch.randn(out.shape, generator=generator).to(out) for out in sources]
    grads = torch.autograd.grad(sources, leaves, seeds, materialize_grads=True) if sources else []
    buffers = [b for m in inputs if isinstance(m, torch.nn.Module) for b in m.buffers()]
    return [*outputs, *grads, *buffers]


def assert_matches_reference(name, device, *args, tolerance=None, **kwargs):
    """Compares an op with its reference in float64: outputs, gradients and running statistics."""
    got = evaluate(getattr(rx, name), device, None, args, kwargs)
    want = evaluate(getattr(rx.reference, name), "cpu", torch.float64, args, kwargs)
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours, theirs, tolerance)


MODELS = {
    "classifier": lambda: rx.models.Classifier(5),
    "principal": lambda: rx.models.Classifier(5, geometry="principal", pooled=True, layers=4),
    "six_ways_up": lambda: rx.models.SixWaysUp(5),
    "segmenter": lambda: rx.models.Segmenter(5),
    "pointnet": lambda: rx.models.PointNet(5),
    "autoencoder": lambda: rx.models.Autoencoder(width=16, grid=6),
    "paper": lambda: rx.models.Autoencoder("paper", width=16, grid=6),
}
