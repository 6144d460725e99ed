import json
import os
import resource
from pathlib import Path

import numpy as np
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


FORMATS = {
    version: json.loads((Path(__file__).parent / f"checkpoint_format_{version}.json").read_text())
    for version in (1, 2, 3)
}


@pytest.mark.parametrize(("version", "name"), [(v, name) for v in FORMATS for name in FORMATS[v]])
def test_each_format_still_loads_and_means_the_same(tmp_path, version, name):
    """The file lists that version's tensors, and the output when they hold a fixed pattern."""
    stored = FORMATS[version][name]
    write_old(tmp_path / "old.pt", version, stored)
    rx.save_checkpoint(tmp_path / "again.pt", rx.load_checkpoint(tmp_path / "old.pt")[0])
    points = (pattern([1, 90, 3]) - 0.02) * 9
    points = points[0] * 5 if name == "descriptor" else points  # one scan, in voxels
    for file in "old.pt", "again.pt":
        out = rx.load_checkpoint(tmp_path / file)[0](points)
        assert out.flatten()[:4].tolist() == pytest.approx(stored["output"], rel=1e-6)


@pytest.mark.parametrize(
    ("version", "stored"),
    [
        (2, [0.010506343729, 0.025724432232, 1.429628875e-06, 0.001812609244]),
        (3, [0.003399011886, -0.03218772993, 0.01641471685, 0.01167235242]),
    ],
)
def test_each_format_gives_the_embeddings_that_it_gave(tmp_path, version, stored):
    write_old(tmp_path / "old.pt", version, FORMATS[version]["six_ways_up"])
    embedding = rx.load_checkpoint(tmp_path / "old.pt")[0].encode((pattern([1, 90, 3]) - 0.02) * 9)
    assert embedding[0, ::400].tolist() == pytest.approx(stored, rel=1e-6)


def write_old(path, version, stored):
    state = {key: pattern(shape) for key, shape in stored["shapes"].items()}
    model, settings = stored["model"], stored["settings"]
    torch.save(
        dict(format_version=version, model=model, settings=settings, state=state, extra={}), path
    )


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
    torch.save(dict(torch.load(path), format_version=4), tmp_path / "new.pt")
    with pytest.raises(ValueError, match=r"version 4.*upgrade"):
        rx.load_checkpoint(tmp_path / "new.pt")
    for contents in path.read_bytes()[:9000], b"", b"hello":
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="damaged"):
            rx.load_checkpoint(path)


def test_a_changed_byte_is_refused_or_changes_nothing(tmp_path):
    model = rx.models.Autoencoder("baseline", width=4, grid=2)
    rx.save_checkpoint(path := tmp_path / "model.pt", model, classes=["cup"])
    whole, refused = path.read_bytes(), 0
    for at in np.random.default_rng(0).integers(len(whole), size=100):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            loaded, extra = rx.load_checkpoint(path)
        except ValueError:
            refused += 1
        else:  # the archive has padding, and fields that nothing reads
            torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
            assert loaded.settings == model.settings and extra == {"classes": ["cup"]}
    assert refused > 50


def test_a_model_that_could_not_be_loaded_is_not_saved(tmp_path):
    model = rx.models.Classifier(40)
    model.head.scores = torch.nn.Linear(256, 5)
    with pytest.raises(ValueError, match=r"(?s)could not be loaded.*head.scores"):
        rx.save_checkpoint(tmp_path / "model.pt", model)
    assert not any(tmp_path.iterdir())


def test_numpy_settings_and_the_longest_name(tmp_path):
    path = tmp_path / ("\u00e9" * 126 + ".pt")
    rx.save_checkpoint(path, rx.models.Classifier(np.int64(4), lift=np.True_, points=np.int32(9)))
    assert rx.load_checkpoint(path)[0](torch.rand(1, 20, 3)).shape == (1, 4)
    rx.save_checkpoint(path, rx.models.SixWaysUp(np.array(["cup", "mug"])))
    assert rx.load_checkpoint(path)[0].classes == ["cup", "mug"]


def test_no_room_is_an_os_error_and_keeps_the_old_file(tmp_path):
    model, path = rx.models.PointNet(2), tmp_path / "model.pt"
    rx.save_checkpoint(path, model, epoch=1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*model\.pt"):
            rx.save_checkpoint(path, model, epoch=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert rx.load_checkpoint(path)[1] == {"epoch": 1} and list(tmp_path.iterdir()) == [path]


def test_saving_draws_no_random_numbers(tmp_path):
    model = rx.models.PointNet(2)
    before = torch.get_rng_state()
    rx.save_checkpoint(tmp_path / "model.pt", model)
    assert torch.equal(torch.get_rng_state(), before)
