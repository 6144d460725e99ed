"""A GPU's step is bound by its launches, which the emulator can count."""

import ctypes

import classify
import pytest
import torch
from builds import built_for_tests
from pipeline.generated import generate
from pipeline.recipes import CLASSIFICATION
from pipeline.step import Step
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
        rx.models.Classifier(10, geometry=recipe.geometry),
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
