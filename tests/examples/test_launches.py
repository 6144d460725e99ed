"""Launches on a GPU, seen through the emulator. A step there is bound by their number."""

import ctypes
from unittest import mock

import classify
import pytest
import torch
from builds import built_for_tests
from pipeline.generated import generate
from pipeline.recipes import CLASSIFICATION
from pipeline.step import Step
from support import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import riconv_ext as rx
from riconv_ext import native
from riconv_ext.models import head


@pytest.mark.parametrize(
    ("name", "rotation"), [("paper", "z"), ("paper", "SO3"), ("principal", "z")]
)
def test_the_classifiers_step_has_under_200_launches(monkeypatch, name, rotation):
    """Ours are counted as they run, and each of torch's ops that is no view counts as one."""
    emulator, theirs = built_for_tests("emulator", False), []
    ours = ctypes.c_long.in_dll(ctypes.CDLL(emulator.__file__), "emulated_launches")

    class Count(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args, kwargs=None):
            if (
                op.namespace == "aten"
                and not op.is_view
                and not any(w in op.name() for w in ("empty", "view"))
            ):
                theirs.append(op)
            return op(*args, **(kwargs or {}))

    monkeypatch.setattr(head, "drop_half", lambda rows: torch.native_dropout(rows, 0.5, True)[0])
    recipe, shapes = CLASSIFICATION[name], generate(70, 1, 1)
    step = Step(
        rx.models.Classifier(10, geometry=recipe.geometry, points=None),
        classify.make_loss(recipe, rotation, "y"),
        shapes.train,
        recipe,
    )
    step(torch.arange(2), 1e-3)
    monkeypatch.setattr(native, "cpu_kernels", emulator)
    before = ours.value
    with Count():
        step(torch.arange(2), 1e-3)
    print(f"{ours.value - before} of ours and {len(theirs)} of torch's")
    assert ours.value > before and ours.value - before + len(theirs) < 200


def test_a_gpu_launch_gets_its_device_its_stream_and_scratch(monkeypatch):
    """The emulator plays the GPU for `launch`'s CUDA branch, which CI cannot otherwise reach."""

    class OnSecondGpu(torch.Tensor):
        is_cpu, is_cuda = False, True

        def get_device(self):
            return 1

    def on_cpu(value):
        return value.as_subclass(torch.Tensor) if torch.is_tensor(value) else value

    def emulate(like, arguments, *rest):
        arguments = {name: on_cpu(value) for name, value in arguments.items()}
        built_for_tests("emulator", False).principal_frame(on_cpu(like), arguments, *rest)

    kernel = mock.Mock(wraps=emulate)
    monkeypatch.setattr(native, "back_end", {"cuda": mock.Mock(principal_frame=kernel)}.get)
    monkeypatch.setattr(torch.cuda, "_exchange_device", enter := mock.Mock(return_value=0))
    monkeypatch.setattr(torch.cuda, "_maybe_exchange_device", leave := mock.Mock())
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", {1: 77}.get, raising=False)
    points = torch.rand(2, 50, 3)
    assert_close(rx.principal_frame(points.as_subclass(OnSecondGpu)), rx.principal_frame(points))
    assert kernel.call_args.args[4] == 77
    assert (enter.call_args.args, leave.call_args.args) == ((1,), (0,))
