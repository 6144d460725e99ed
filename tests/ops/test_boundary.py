"""Below the Python checks, through `torch.ops` and exported programs, no wrong tensor gets in."""

import functools

import pytest
import torch
from every_op import recorded_calls, registered_ops
from support import assert_close, flatten

import riconv_ext as rx
from riconv_ext import native

each_op = pytest.mark.parametrize("name", registered_ops())
ERRORS = ValueError, TypeError, RuntimeError, IndexError
calls = functools.cache(lambda: recorded_calls(torch.device("cpu")))


def changed_calls(name, change):
    """Each tensor's name, and the op's call with that tensor changed in each way."""
    op, args = calls()[name]
    for place, (value, declared) in enumerate(zip(args, op._schema.arguments, strict=False)):
        for wrong in change(value.detach()) if torch.is_tensor(value) else ():
            yield declared.name, functools.partial(op, *args[:place], wrong, *args[place + 1 :])


def accepted(name, change):
    names = set()
    for argument, call in changed_calls(name, change):
        try:
            call()
        except ERRORS:
            continue
        names.add(argument)
    return names


def tensors_of(name):
    return [value for value in calls()[name][1] if torch.is_tensor(value)]


@each_op
def test_another_dtype_is_an_error(name):
    def change(value):
        return [value.to(torch.int16), value.to(torch.float16)]

    any_dtype = {"values"} if name == "gather" else set()
    assert accepted(name, change) == any_dtype
    if sum(value.is_floating_point() for value in tensors_of(name)) > 1:
        assert not accepted(name, lambda x: [x.double()] * (x.dtype == torch.float32))


@each_op
def test_another_device_is_an_error(name):
    assert len(tensors_of(name)) == 1 or not accepted(name, lambda value: [value.to("meta")])


@each_op
def test_another_size_is_an_error(name):
    """Some sizes are the caller's to choose, but no one tensor's batch is, nor its rank."""
    if len(tensors_of(name)) > 1:
        assert not accepted(name, lambda x: [x[1:]] if x.dim() and len(x) else [])
    any_rank = {"indices"} if name == "gather" else set()
    assert accepted(name, lambda value: [value[..., None, None]]) == any_rank


@each_op
def test_strides_change_nothing(name):
    op, args = calls()[name]
    want = flatten(op(*args))
    for _, call in changed_calls(name, lambda value: [torch.stack([value, value], -1)[..., 1]]):
        for got, wanted in zip(flatten(call()), want, strict=True):
            assert_close(got, wanted, 1e-6)


@each_op
def test_wild_indices_are_never_followed(device, name):
    """The sanitizers and the simulator watch this one."""

    def change(value):
        if value.is_floating_point() or value.dim() == 0:
            return []
        limits = torch.iinfo(value.dtype)
        return [torch.full_like(value, wild) for wild in (limits.max - 1, limits.min + 1)]

    if device.type != "cpu" or name == "gather":
        pytest.skip("its tensors are on the CPU" if name != "gather" else "it raises or traps")
    op, args = calls()[name]
    shapes = [out.shape for out in flatten(op(*args))]
    for _, call in changed_calls(name, change):
        assert [out.shape for out in flatten(call())] == shapes


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (dict(frame=torch.empty(2, 3, 3).mT), ValueError, "frame must have contiguous strides"),
        (dict(frame=torch.empty(2, 3, 4)), ValueError, r"shape \[2, 3, 3\], not \[2, 3, 4\]"),
        (dict(frame=torch.empty(2, 3, 3).double()), TypeError, "float32, not torch.float64"),
        (dict(frame=torch.empty(2, 3, 3, device="meta")), ValueError, "device cpu, not meta"),
        (dict(frame=None), ValueError, "frame must have a value"),
        (dict(axes=1), TypeError, "takes no axes"),
    ],
)
def test_the_kernel_names_what_is_wrong(change, kind, words):
    points = torch.rand(2, 5, 3)
    arguments = dict(points=points, frame=torch.empty(2, 3, 3), variances=torch.empty(2, 3))
    arguments.update(center=torch.empty(2, 3))
    with pytest.raises(kind, match=words):
        native.launch("principal_frame", points, **arguments | change)


def test_an_exported_program_refuses_another_dtype():
    class Nearest(torch.nn.Module):
        def forward(self, queries, points):
            return rx.knn(queries, points, 1)[0]

    points = torch.rand(1, 50, 3)
    program = torch.export.export(Nearest(), (points.clone(), points)).module()
    assert not program(points.mT.contiguous().mT, points).any()
    with pytest.raises(TypeError, match=r"queries must have dtype torch\.float32"):
        program(points.double(), points)
