"""Turns a data set's name, archive or folder into a folder, through a cache."""

import hashlib
import os
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

import pooch

_STANFORD = "https://shapenet.cs.stanford.edu/media"
# Each address, and its SHA-256 where one is known.
DOWNLOADS: dict[str, tuple[str, str | None]] = {
    "modelnet40": (
        f"{_STANFORD}/modelnet40_ply_hdf5_2048.zip",
        "07670e237db72ece0f723b9abb571534c9ad655a6456b389646587dc72bb8bae",
    ),
    "modelnet40-text": (
        f"{_STANFORD}/modelnet40_normal_resampled.zip",
        "d64e9c5cfc479bac3260b164ae3c75ba83e94a1d216fbcd3f59ce2a9686d3762",
    ),
    "modelnet40-meshes": (
        "https://modelnet.cs.princeton.edu/ModelNet40.zip",
        "42dc3e656932e387f554e25a4eb2cc0e1a1bd3ab54606e2a9eae444c60e536ac",
    ),
    "modelnet10": (
        "https://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip",
        "9d8679435fc07d1d26f13009878db164a7aa8ea5e7ea3c8880e42794b7307d51",
    ),
    "shapenetpart": (f"{_STANFORD}/shapenet_part_seg_hdf5_data.zip", None),
    "shapenetpart-text": (
        f"{_STANFORD}/shapenetcore_partanno_segmentation_benchmark_v0_normal.zip",
        None,
    ),
}


def cache_folder() -> Path:
    folder = Path(os.environ.get("RICONV_EXT_CACHE") or pooch.os_cache("riconv_ext"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def fingerprint(files: Iterable[Path], *settings: object) -> str:
    """Changes when a file is added, moved or rewritten."""
    facts = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr((facts, settings)).encode()).hexdigest()[:16]


def locate(source: str) -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        if source not in DOWNLOADS:
            raise ValueError(
                f"{source} is no folder, archive or known name ({', '.join(DOWNLOADS)})"
            )
        path = _download(*DOWNLOADS[source])
    return path if path.is_dir() else _unpack(path)


def _download(url: str, checksum: str | None) -> Path:
    target = cache_folder() / url.rsplit("/", 1)[1]
    # pooch would replace a file that differs, and the user may have put it there.
    if target.exists():
        if checksum and pooch.file_hash(str(target)) != checksum:
            raise ValueError(
                f"{target} has the wrong checksum: delete it, or pass its path as it is"
            )
        return target
    try:
        return Path(pooch.retrieve(url, checksum, target.name, target.parent, progressbar=True))
    except (OSError, ValueError) as error:
        raise ValueError(
            f"could not download {url} ({error}). Fetch it by hand and put it at {target}, or pass "
            "the path of the archive or of its folder."
        ) from error


def _unpack(archive: Path) -> Path:
    folder = cache_folder() / f"{archive.stem}-{fingerprint([archive])}"
    if folder.exists():
        return folder
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        partial = Path(scratch) / "unpacked"
        try:
            if zipfile.is_zipfile(archive):
                shutil.unpack_archive(archive, partial, "zip")
            else:
                with tarfile.open(archive) as contents:
                    contents.extractall(partial, filter="data")
        except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
            raise ValueError(f"{archive} is truncated, or is not a zip or tar archive") from error
        partial.mkdir(exist_ok=True)
        partial.rename(folder)
    return folder
