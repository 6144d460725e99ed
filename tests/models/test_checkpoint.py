import json
import os
from pathlib import Path

import pytest
import torch
from support import MODELS, scrambled, surface

import riconv_ext as rx


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_round_trip(tmp_path, build, dtype):
    model, points = scrambled(build()).to(dtype).eval(), surface(2, 80, dtype)
    rx.save_checkpoint(tmp_path / "model.pt", model, classes=["cup"])
    loaded, extra = rx.load_checkpoint(tmp_path / "model.pt")
    assert torch.equal(loaded(points), model(points)) and extra == {"classes": ["cup"]}


@pytest.mark.parametrize("name", MODELS)
def test_format_1_still_loads_and_means_the_same(tmp_path, name):
    """The file lists version 1's tensors, and the output when they hold a fixed pattern."""
    stored = json.loads((Path(__file__).parent / "checkpoint_format_1.json").read_text())[name]
    state = {key: pattern(shape) for key, shape in stored["shapes"].items()}
    contents = dict(
        format_version=1, model=stored["model"], settings=stored["settings"], state=state, extra={}
    )
    torch.save(contents, tmp_path / "old.pt")
    out = rx.load_checkpoint(tmp_path / "old.pt")[0]((pattern([1, 90, 3]) - 0.02) * 9)
    assert out.flatten()[:4].tolist() == pytest.approx(stored["output"], rel=1e-6)


def pattern(shape):
    values = torch.arange(torch.Size(shape).numel(), dtype=torch.float64).square().sin().view(shape)
    return 0.1 * values if len(shape) > 1 else 0.6 + 0.5 * values


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pickled_code_never_runs(tmp_path):
    torch.save(
        dict(format_version=1, model="PointNet", extra=Trap(str(tmp_path / "ran"))),
        tmp_path / "bad.pt",
    )
    with pytest.raises(ValueError, match="not a riconv_ext checkpoint"):
        rx.load_checkpoint(tmp_path / "bad.pt")
    assert not (tmp_path / "ran").exists()


def test_a_failed_save_keeps_the_old_file(tmp_path):
    model, path = rx.models.PointNet(2), tmp_path / "model.pt"
    rx.save_checkpoint(path, model, epoch=1)
    with pytest.raises(TypeError, match="plain Python"):
        rx.save_checkpoint(path, model, epoch=2, place=path)
    assert rx.load_checkpoint(path)[1] == {"epoch": 1} and list(tmp_path.iterdir()) == [path]


def test_damaged_and_newer_files(tmp_path):
    rx.save_checkpoint(path := tmp_path / "model.pt", rx.models.PointNet(2))
    torch.save(dict(torch.load(path), format_version=2), tmp_path / "new.pt")
    with pytest.raises(ValueError, match=r"version 2.*upgrade"):
        rx.load_checkpoint(tmp_path / "new.pt")
    for contents in path.read_bytes()[:9000], b"", b"hello":
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="damaged"):
            rx.load_checkpoint(path)
