import functools
import hashlib
import http.server
import json
import shutil
import threading

import h5py
import numpy as np
import pytest
import torch
import trimesh
from pipeline import layouts, sources

import riconv_ext as rx
from riconv_ext.files import normalized

CLOUD = np.random.default_rng(0).random((12, 3))


@pytest.fixture(autouse=True)
def _private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("RICONV_EXT_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(sources, "DOWNLOADS", {})  # no test may reach a real address


def put(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(contents) if isinstance(contents, str) else np.savetxt(
        path, contents[0], delimiter=contents[1]
    )


def hdf5_set(folder):
    put(folder / "all_object_categories.txt", "Airplane\t02691156\r\nBag\t02773838\r\n\r\n")
    for split, labels in ("train", [0, 1]), ("val", [1]), ("test", [1, 0]):
        with h5py.File(folder / f"ply_data_{split}0.h5", "w") as file:
            file["data"], file["label"] = [CLOUD] * len(labels), np.uint8(labels)[:, None]
            file["pid"] = np.uint8([np.arange(12) % 2 + 4 * label for label in labels])
    return folder


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_hdf5_as_a_folder_or_its_archive(tmp_path, packing):
    source = hdf5_set(tmp_path / "set" / "hdf5_data").parent
    source = shutil.make_archive(source, packing, source) if packing else str(source)
    shapes = layouts.read_folder(sources.locate(source), 8)
    assert (shapes.classes, shapes.up) == (["Airplane", "Bag"], "y")
    assert shapes.train.labels.tolist() == [0, 1, 1] and shapes.test.labels.tolist() == [1, 0]
    assert np.allclose(shapes.test.points[0], normalized(CLOUD[:8]))
    assert shapes.parts_of_classes() == [[0, 1], [4, 5]]


def test_modelnet_text(tmp_path):
    for name in "night_stand_0001", "night_stand_0002", "cup_0001":
        put(tmp_path / name[:-5] / f"{name}.txt", (np.hstack([CLOUD, CLOUD]), ","))
    for subset, extra in ("modelnet40", "cup_0001\n"), ("modelnet10", ""):
        put(tmp_path / f"{subset}_train.txt", f"night_stand_0001\n{extra}")
        put(tmp_path / f"{subset}_test.txt", "night_stand_0002\n")
    shapes = layouts.read_folder(tmp_path, 8)
    assert shapes.classes == ["cup", "night_stand"] and shapes.train.labels.tolist() == [1, 0]
    assert np.allclose(shapes.test.points[0], normalized(CLOUD[:8]))
    assert layouts.read_folder(tmp_path, 8, "modelnet10").classes == ["night_stand"]


def test_shapenetpart_text(tmp_path):
    put(tmp_path / "synsetoffset2category.txt", "Car\t02958343\n")
    parts = 8.0 + (CLOUD[:, :1] > CLOUD[:, 0].mean())
    for split in "train", "val", "test":
        put(tmp_path / "02958343" / f"{split}.txt", (np.hstack([CLOUD, CLOUD, parts]), " "))
        put(
            tmp_path / "train_test_split" / f"shuffled_{split}_file_list.json",
            json.dumps([f"shape_data/02958343/{split}"]),
        )
    shapes = layouts.read_folder(tmp_path, 24)
    assert shapes.classes == ["Car"] and len(shapes.train.labels) == 2
    assert torch.equal(shapes.test.parts, 8 + (shapes.test.points[..., 0] > 0))


def test_class_folders_are_sampled_once(tmp_path, monkeypatch):
    for name in "box/train/a.off", "box/Test/b.OFF", "crate/train/c.off":
        put(tmp_path / name, trimesh.creation.box().export(file_type="off"))
    for junk in "__MACOSX/box/train/a.off", "box/train/._a.off", "README.txt":
        put(tmp_path / junk, "junk")
    shapes = layouts.read_folder(tmp_path, 30)
    assert (shapes.classes, shapes.up, shapes.train.points.shape) == (
        ["box", "crate"],
        "z",
        (2, 30, 3),
    )
    with monkeypatch.context() as patch:
        patch.setattr(rx, "load_points", None)
        assert torch.equal(layouts.read_folder(tmp_path, 30).train.points, shapes.train.points)
    put(tmp_path / "box/train/a.off", "OFF\n8 12 0\n")
    with pytest.raises(ValueError, match=r"a\.off.*truncated"):
        layouts.read_folder(tmp_path, 30)


def test_a_users_own_labelled_set(tmp_path):
    for name in "cup/train/a", "cup/test/b", "jug/train/c":
        put(tmp_path / f"{name}.pts", (CLOUD, " "))
        put(tmp_path / f"{name}.seg", "1\n2\n" * 6)
    assert layouts.read_folder(tmp_path, 12).parts_of_classes() == [[0, 1], [2, 3]]
    put(tmp_path / "jug/train/c.seg", "1\n")
    with pytest.raises(ValueError, match=r"c\.seg.*12 points"):
        layouts.read_folder(tmp_path, 12)


def test_wrong_sources(tmp_path):
    with pytest.raises(ValueError, match="holds no data set"):
        layouts.read_folder(tmp_path, 8)
    with pytest.raises(ValueError, match="no folder, archive or known name"):
        sources.locate(str(tmp_path / "missing"))
    put(tmp_path / "cut.zip", "PK")
    with pytest.raises(ValueError, match=r"cut\.zip is truncated"):
        sources.locate(str(tmp_path / "cut.zip"))


def test_downloads(tmp_path, monkeypatch):
    shutil.make_archive(tmp_path / "set", "zip", hdf5_set(tmp_path / "data"))
    shutil.copy(tmp_path / "set.zip", tmp_path / "changed.zip")
    checksum = hashlib.sha256((tmp_path / "set.zip").read_bytes()).hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, expected in ("set", checksum), ("dead", checksum), ("changed", "0" * 64):
            sources.DOWNLOADS[name] = f"http://127.0.0.1:{server.server_port}/{name}.zip", expected
        try:
            assert layouts.read_folder(sources.locate("set"), 8).classes == ["Airplane", "Bag"]
            for name in "dead", "changed":
                with pytest.raises(
                    ValueError, match=f"put it at {sources.cache_folder()}/{name}.zip"
                ):
                    sources.locate(name)
        finally:
            server.shutdown()
    shutil.copy(tmp_path / "set.zip", sources.cache_folder() / "dead.zip")
    assert layouts.read_folder(sources.locate("dead"), 8).classes == ["Airplane", "Bag"]
