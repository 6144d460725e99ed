import errno
import functools
import hashlib
import http.server
import io
import shutil
import tarfile
import threading
import zipfile
from compression.zstd import CompressionParameter
from unittest import mock

import numpy as np
import pytest
from pipeline import sources

from riconv_ext.folders import visible_files

RANDOM = np.random.default_rng(0)
FILES = {f"set/{name}": RANDOM.bytes(700) for name in ("a..b.off", "..c/d.off", "e" * 251 + ".off")}
KINDS = ["zip", "tar", "tar.gz", "tar.bz2", "tar.xz", "tar.zst"]


@pytest.fixture(autouse=True)
def _private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("RICONV_EXT_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(sources, "DOWNLOADS", {})  # no test may reach a real address


def pack(path, files, links=()):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
            for name, target in links:
                member = zipfile.ZipInfo(name)
                member.external_attr = 0o120777 << 16
                archive.writestr(member, target)
        return path
    compression = path.name.partition(".tar")[2][1:]
    checked = {"options": {CompressionParameter.checksum_flag: 1}} if compression == "zst" else {}
    with tarfile.open(path, f"w:{compression}", **checked) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for name, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return path


def unpacked(source):
    folder = sources.locate(str(source))
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


@pytest.mark.parametrize("kind", KINDS)
def test_every_member_is_unpacked(tmp_path, kind):
    assert unpacked(pack(tmp_path / f"{'x' * 245}.{kind}", FILES)) == FILES


def test_odd_archives(tmp_path):
    assert unpacked(pack(tmp_path / "windows.zip", {"a\\b.off": b"1"})) == {"a/b.off": b"1"}
    inner = {"a.off": b"1", "last.npz": (tmp_path / "windows.zip").read_bytes()}
    assert unpacked(pack(tmp_path / "nested.tar", inner)) == inner
    with pytest.raises(ValueError, match="twice"):
        unpacked(pack(tmp_path / "twice.tar", {"a.off": b"1", "./a.off": b"2"}))


def test_a_damaged_header_before_only_zeros_is_not_taken_for_the_end(tmp_path):
    data = bytearray(pack(path := tmp_path / "a.tar", {"a": b"1", "b": bytes(9)}).read_bytes())
    data[1024] ^= 85
    path.write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        unpacked(path)


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_paths_and_links_stay_inside(tmp_path, kind):
    folder = sources.locate(str(pack(tmp_path / f"a.{kind}", {"a/1.off": b"1"}, [("b", "a")])))
    assert visible_files(folder) == [folder / "a/1.off", folder / "b/1.off"]
    outside = tmp_path / "outside"
    for files, links in [
        ({"../1.off": b"1"}, []),
        ({str(outside): b"1"}, []),
        ({}, [("a", str(tmp_path))]),
        ({}, [("a", str(tmp_path)), ("a/outside", "b")]),
    ]:
        with pytest.raises(ValueError, match="cannot unpack"):
            unpacked(pack(tmp_path / f"b.{kind}", files, links))
    assert not outside.is_symlink() and not outside.exists()


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_or_damaged_archive_is_refused_or_whole(tmp_path, kind):
    path, refused = tmp_path / f"a.{kind}", 0
    data = pack(path, FILES).read_bytes()
    for at in range(128, min(len(data), 6400), 128):
        flipped = data[:at] + bytes([data[at] ^ 85]) + data[at + 1 :]
        is_checked = kind != "tar" or at in (1536, 3072)  # a plain tar checks only its headers
        for damaged in [data[:at], flipped][: 1 + is_checked]:
            (path := tmp_path / f"{at}-{len(damaged)}.{kind}").write_bytes(damaged)
            try:
                assert unpacked(path) == FILES
            except ValueError as error:
                assert path.name in str(error)
                refused += 1
    assert refused > 30


def test_a_full_disk_leaves_nothing_half_unpacked(tmp_path):
    archive = pack(tmp_path / "a.zip", FILES)
    full = OSError(errno.ENOSPC, "No space left on device")
    with (
        mock.patch("shutil.copyfileobj", side_effect=[None, full]),
        pytest.raises(ValueError, match=r"cannot unpack .*a\.zip.*No space"),
    ):
        unpacked(archive)
    assert unpacked(archive) == FILES


@pytest.fixture
def address(tmp_path, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_mirrors_are_tried_in_turn_each_with_its_own_checksum(tmp_path, address):
    for folder in "changed", "good":
        (tmp_path / folder).mkdir()
        pack(tmp_path / folder / "set.zip", {"a.off": folder.encode()})
    good = tmp_path / "good/set.zip"
    wrong = f"sha256:{'0' * 64}"
    sources.DOWNLOADS["set"] = {f"{address}/{name}/set.zip": wrong for name in ("dead", "changed")}
    target = sources.cache_folder() / "set.zip"
    with pytest.raises(ValueError, match=f"dead.* or .*changed.*put it at {target}"):
        unpacked("set")
    assert not target.exists()

    checksum = hashlib.md5(good.read_bytes()).hexdigest()
    sources.DOWNLOADS["set"][f"{address}/good/set.zip"] = f"md5:{checksum}"
    assert unpacked("set") == {"a.off": b"good"}
    good.unlink()
    assert unpacked("set") == {"a.off": b"good"}

    shutil.copy(tmp_path / "changed/set.zip", target)
    with pytest.raises(ValueError, match="wrong checksum"):
        unpacked("set")
    assert target.read_bytes() == (tmp_path / "changed/set.zip").read_bytes()
