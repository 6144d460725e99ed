"""Turns a data set's name, archive or folder into a folder, through a cache."""

import hashlib
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import pooch

from riconv_ext import storage

from .archives import unpack

Mirrors = dict[str, str | None]  # addresses to try in turn, each with its checksum if one is known

_STANFORD = "https://shapenet.cs.stanford.edu/media"
_HUB = "https://huggingface.co/datasets"
_SHAPENET_TEXT = "shapenetcore_partanno_segmentation_benchmark_v0_normal.zip"
# Stanford comes last, since it has been reported down since 2024.
DOWNLOADS: dict[str, Mirrors] = {
    "modelnet40": {
        f"{_HUB}/Msun/modelnet40/resolve/main/modelnet40_ply_hdf5_2048.zip": (
            "sha256:f01b8189281fae5790e39deb9f3eca86e446b771bdc665c6ad05f28d039b20e7"
        ),
        f"{_STANFORD}/modelnet40_ply_hdf5_2048.zip": (
            "sha256:07670e237db72ece0f723b9abb571534c9ad655a6456b389646587dc72bb8bae"
        ),
    },
    "modelnet40-text": {
        f"{_HUB}/Pointcept/modelnet40_normal_resampled-compressed/resolve/main/"
        "modelnet40_normal_resampled.tar.gz": "md5:46ed374f8ef5f7504ec4870298772ac2",
        f"{_STANFORD}/modelnet40_normal_resampled.zip": (
            "sha256:d64e9c5cfc479bac3260b164ae3c75ba83e94a1d216fbcd3f59ce2a9686d3762"
        ),
    },
    "modelnet40-meshes": {
        "https://modelnet.cs.princeton.edu/ModelNet40.zip": (
            "sha256:42dc3e656932e387f554e25a4eb2cc0e1a1bd3ab54606e2a9eae444c60e536ac"
        ),
    },
    "modelnet10": {
        "https://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip": (
            "sha256:9d8679435fc07d1d26f13009878db164a7aa8ea5e7ea3c8880e42794b7307d51"
        ),
    },
    "shapenetpart": {f"{_STANFORD}/shapenet_part_seg_hdf5_data.zip": None},
    "shapenetpart-text": dict.fromkeys(
        (f"{_HUB}/cminst/ShapeNet/resolve/main/{_SHAPENET_TEXT}", f"{_STANFORD}/{_SHAPENET_TEXT}"),
        "sha256:0e26411700bae2da38ee8ecc719ba4db2e6e0133486e258665952ad5dfced0fe",
    ),
}


def cache_folder() -> Path:
    folder = storage.cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def fingerprint(files: Iterable[Path], *settings: object) -> str:
    """Changes when a file is added, moved or rewritten."""
    stats = ((file.resolve(), file.stat()) for file in files)
    facts = [(str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats]
    return hashlib.sha256(repr((facts, settings)).encode()).hexdigest()[:16]


def locate(source: str) -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        if source not in DOWNLOADS:
            raise ValueError(
                f"{source} is no folder, archive or known name ({', '.join(DOWNLOADS)})"
            )
        path = _download(DOWNLOADS[source])
    return path if path.is_dir() else _unpacked(path)


def _download(mirrors: Mirrors) -> Path:
    targets = {url: cache_folder() / url.rsplit("/", 1)[1] for url in mirrors}
    # pooch would replace a file that differs, and the user may have put it there.
    if present := [url for url, target in targets.items() if target.exists()]:
        for url in present:
            if _has_checksum(targets[url], mirrors[url]):
                return targets[url]
        raise ValueError(
            f"{targets[present[0]]} has the wrong checksum: delete it, or pass its path as it is"
        )
    for url, target in targets.items():
        try:
            pooch.retrieve(url, mirrors[url], target.name, target.parent, progressbar=True)
        except (OSError, ValueError) as error:
            print(f"could not download {url}: {error}", file=sys.stderr)
        else:
            return target
    raise ValueError(
        f"could not download {' or '.join(mirrors)}. Fetch it by hand and put it at {target}, or "
        "pass the path of the archive or of its folder."
    )


def _has_checksum(path: Path, checksum: str | None) -> bool:
    return not checksum or checksum.endswith(pooch.file_hash(str(path), checksum.split(":")[0]))


def _unpacked(archive: Path) -> Path:
    folder = cache_folder() / f"archive-{fingerprint([archive])}"
    name = archive.name.lstrip(".").split(".")[0]  # which a lone class takes
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (partial := Path(scratch, "unpacked", name)).mkdir(parents=True)
            unpack(archive, partial)
            if not folder.exists():  # another run may have finished first
                partial.parent.rename(folder)
    return folder / name
