import json
import re
import shutil
import sys

import h5py
import numpy as np
import pytest
import torch
import trimesh
from commands import run_example, write_small_set
from pipeline import layouts, sources
from pipeline.labels import sample_labelled

from riconv_ext.files import Shape, normalized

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


def test_hdf5_without_h5py_says_what_to_install(tmp_path, monkeypatch):
    write_small_set(tmp_path, 2)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ValueError, match=r"\.h5 needs h5py"):
        layouts.read_folder(tmp_path, 64)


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
        patch.setattr(layouts, "read_shape", None)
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


def boxes(root, *names):
    """Each is longer than the last, which tells them apart once they are read."""
    for length, name in enumerate(names, 2):
        put(root / name, trimesh.creation.box((length, 1, 1)).export(file_type="off"))
    return root


def names_of(shapes):
    return [[shapes.classes[label] for label in s.labels] for s in (shapes.train, shapes.test)]


@pytest.mark.parametrize(
    ("files", "train", "test"),
    [
        ("a/train/1 a/train/more/2 a/val/3 a/test/deep/er/4 b/Training/5", "a a a b", "a"),
        ("set/train/a/1 set/train/b/2 set/valid/b/x/3 set/test/a/4", "a b b", "a"),
        ("train/a/1 train/b/2 val/b/3", "a b", "b"),
        ("cup/train/1 cup/test/2", "cup", "cup"),
        ("old/a/train/1 new/a/train/2 new/a/test/3", "new/a old/a", "new/a"),
        ("car/1 car/x/2 train/3 train/4 van/5", "car train van", "car train"),
        ("train/train/1 train/test/2 car/train/3", "car train", "train"),
        ("cup/1 cup/2 cup/3", "cup cup", "cup"),
    ],
)
def test_folders_give_class_and_split(tmp_path, files, train, test):
    boxes(tmp_path, *(f"{name}.off" for name in files.split()))
    put(tmp_path / "classes.csv", "name,count\na,3\n")
    assert names_of(layouts.read_folder(tmp_path, 8)) == [train.split(), test.split()]


@pytest.mark.parametrize(
    ("files", "stray"),
    [
        ("a/train/1 a/test/2 a/3", "a/3"),
        ("a/train/1 a/test/2 b/extra/3", "extra/3"),
        ("a/1 b/2 3", "/3"),
        ("train/a/1 test/a/2 extra/a/3", "extra/a/3"),
        ("train/a/1 test/a/2 test/3", "test/3"),
        ("train/a/1 test/A/2", "A/2"),
    ],
)
def test_a_shape_with_no_place_is_refused(tmp_path, files, stray):
    boxes(tmp_path, *(f"{name}.off" for name in files.split()))
    with pytest.raises(ValueError, match=f"{stray}.off"):
        layouts.read_folder(tmp_path, 8)


def test_a_folder_of_notes_is_no_class_but_one_of_damaged_files_is(tmp_path):
    boxes(tmp_path, "set/train/a/1.off", "set/train/b/2.off", "set/test/b/3.off")
    put(tmp_path / "docs/notes.txt", "Scanned in May")
    assert names_of(layouts.read_folder(tmp_path, 8)) == [["a", "b"], ["b"]]
    put(tmp_path / "set/test/c/4.txt", "1 2 3\n4 five 6\n")
    with pytest.raises(ValueError, match=r"4\.txt: line 2"):
        layouts.read_folder(tmp_path / "set/test", 8)


def test_the_seeded_split_is_a_fifth_and_moves_with_the_folder(tmp_path):
    boxes(tmp_path / "one", *(f"{name}/{i}.off" for name in "ab" for i in range(10)))
    shapes = layouts.read_folder(tmp_path / "one", 16)
    assert names_of(shapes) == [["a"] * 8 + ["b"] * 8, ["a", "a", "b", "b"]]
    assert len(torch.cat([shapes.train.points, shapes.test.points]).unique(dim=0)) == 20
    archive = shutil.make_archive(tmp_path / "two", "zip", tmp_path, "one")
    assert layouts.read_folder(sources.locate(archive), 16).checksum() == shapes.checksum()


def test_linked_folders_are_read_and_other_files_named(tmp_path, capsys):
    boxes(tmp_path, "set/a/train/1.off", "set/a/test/2.off", "elsewhere/train/3.off")
    (tmp_path / "set/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/a/train/up").symlink_to(tmp_path)
    for name in "a/train/4.step", "a/train/1.png", "latest.h5":
        put(tmp_path / "set" / name, "?")
    assert names_of(layouts.read_folder(tmp_path / "set", 8)) == [["a", "b"], ["a"]]
    assert re.search(r"left out 2 .*4\.step, .*latest\.h5", capsys.readouterr().err)
    (tmp_path / "set/a/test/5.off").symlink_to("gone.off")
    with pytest.raises(FileNotFoundError, match=r"5\.off"):
        layouts.read_folder(tmp_path / "set", 8)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("train_part-1", (5, 2)),
        ("plyDataTest1", (3, 4)),
        *((name, None) for name in ("latest", "interval", "train_test", "more")),
    ],
)
def test_a_tables_split_is_a_whole_word_of_its_name(tmp_path, name, sizes):
    shutil.copy(hdf5_set(tmp_path) / "ply_data_test0.h5", tmp_path / f"{name}.h5")
    if sizes:
        assert tuple(map(len, names_of(layouts.read_folder(tmp_path, 8)))) == sizes
    else:
        with pytest.raises(ValueError, match=f"{name}.h5 holds shapes"):
            layouts.read_folder(tmp_path, 8)


# A long quad, and apart from it a triangle with a quarter of its area.
STRIP = "OFF\n7 2 0\n0 0 0\n4 0 0\n4 1 0\n0 1 0\n6 0 0\n8 0 0\n8 1 0\n4 0 1 2 3\n3 4 5 6\n"


@pytest.mark.parametrize("labels", ["5 5 5 5 9 9 9", "5 9", "5.0e+00 9.0e+00"])
def test_a_labelled_mesh_is_sampled_by_area(tmp_path, labels):
    for name in "a/train/1", "a/test/2":
        put(tmp_path / f"{name}.off", STRIP)
        put(tmp_path / f"{name}.SEG", labels.replace(" ", "\r\n"))
    points, _, parts = layouts.read_folder(tmp_path, 2000).train
    assert len(points[0].unique(dim=0)) == 2000
    assert parts.float().mean() == pytest.approx(0.2, abs=0.03)
    assert points[parts == 0][:, 0].max() < points[parts == 1][:, 0].min()


def test_as_many_faces_as_vertices_need_a_suffix(tmp_path):
    corners = np.float64([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
    shape = Shape(corners, np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]]))
    for suffix in "seg", "vseg", "fseg":
        put(tmp_path / f"a.{suffix}", "0\n1\n0\n0\n")
    with pytest.raises(ValueError, match=r"\.vseg or \.fseg"):
        sample_labelled(shape, tmp_path / "a.seg", 99)
    points, labels = sample_labelled(shape, tmp_path / "a.fseg", 99)
    assert np.array_equal(labels, points[:, 0] == 0)
    points, labels = sample_labelled(shape, tmp_path / "a.vseg", 99)
    on_the_slope = (points > 0).all(1)
    assert np.array_equal(labels, np.where(on_the_slope, points.argmax(1) == 0, points[:, 0] > 0.5))


def test_columns_reach_the_tables(tmp_path):
    for name in "a/1.csv", "a/2.csv":
        put(tmp_path / name, "t,u,v,w\n9,0,0,-1\n8,0,0,1\n")
    with pytest.raises(ValueError, match="t, u, v, w"):
        layouts.read_folder(tmp_path, 2)
    for columns, axis in (["u", "v", "w"], 2), ([3, 2, 1], 0):
        assert layouts.read_folder(tmp_path, 2, None, columns).test.points[0, 1, axis] == 1


def test_a_damaged_cache_is_made_again(tmp_path):
    checksum = layouts.read_folder(boxes(tmp_path, "a/1.off", "a/2.off"), 8).checksum()
    (cached,) = sources.cache_folder().glob("samples-*")
    cached.write_bytes(cached.read_bytes()[:200])
    assert layouts.read_folder(tmp_path, 8).checksum() == checksum


def test_a_run_resumes_only_on_the_data_that_it_began_with(tmp_path):
    names, run = [f"{name}/{i}.off" for name in "ab" for i in range(3)], tmp_path / "run"
    data = boxes(tmp_path / "data", *names)
    run_example("classify.py", "--data", data, "--epochs", 1, "--points", 64, "--out", run)
    boxes(data, *names)  # the same, written again
    run_example("classify.py", "--resume", run)
    checkpoint = (run / "checkpoint.pt").read_bytes()
    boxes(data, *names[::-1])
    with pytest.raises(SystemExit, match="has changed since"):
        run_example("classify.py", "--resume", run)
    assert (run / "checkpoint.pt").read_bytes() == checkpoint
