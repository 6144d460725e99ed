"""The README's examples work on files such as a new user has."""

import re
import shlex
from pathlib import Path

import pytest
import torch
import trimesh
from commands import run_example

import riconv_ext as rx

README = (Path(__file__).parents[2] / "README.md").read_text("utf-8")


def chair():
    def box(*corners):
        return trimesh.creation.box(bounds=corners)

    legs = [box([x, y, 0], [x + 4, y + 4, 44]) for x in (0, 40) for y in (0, 40)]
    return trimesh.util.concatenate(
        [*legs, box([0, 0, 44], [44, 44, 48]), box([0, 40, 48], [44, 44, 92])]
    )


@pytest.fixture
def west(tmp_path, monkeypatch):
    """Writes the files that the README names, and gives where a.ply's points belong."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    Path("my_meshes").mkdir()
    chair().export("chair.off")
    chair().apply_scale([0.011, 0.01, 0.009]).export("my_meshes/seat.stl")
    trimesh.creation.capsule(height=2).export("my_meshes/pill.obj")
    ground = 10 * torch.rand(30_000, 2)
    land = torch.cat([ground, 2 * (1.5 * ground @ torch.randn(2, 20)).sin().mean(1, True)], 1)
    west, east = land[land[:, 0] < 7], land[land[:, 0] > 3]
    trimesh.PointCloud(rx.rotations.rotate(west, rx.rotations.random(1)[0]) + 5).export("a.ply")
    trimesh.PointCloud(east).export("b.ply")
    return west.double()


def test_python_examples(west, capsys):
    names = {}
    for code in re.findall(r"(?s)```python\n(.*?)```", README):
        exec(code, own := {})
        names |= own
    assert capsys.readouterr().out == "chair\n"
    assert torch.allclose(names["moved"], west, atol=0.01)
    assert names["grouped"].shape == (8, 256, 32, 3) and names["grouped"].norm(dim=3).max() < 0.2001


def test_commands(west, capsys):
    printed = {}
    for command in re.findall(r"(?m)^riconv (.*)", README):
        run_example("apply.py", *shlex.split(command))
        printed[command.split()[0]] = capsys.readouterr().out
    assert printed["classify"].startswith("chair.off: chair")
    assert printed["similar"].index("seat.stl") < printed["similar"].index("pill.obj")
    assert torch.allclose(rx.load_points(next(Path("registered").glob("*.ply"))), west, atol=0.01)
