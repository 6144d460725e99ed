"""Unpacks a zip or tar archive whole, or not at all, and never outside its folder."""

import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from compression.zstd import ZstdError
from pathlib import Path, PureWindowsPath
from typing import IO

Members = Iterator[tuple[str, IO[bytes] | str]]  # each one's name, and its bytes or link's target

_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    ZstdError,
    EOFError,
    KeyError,
)


def unpack(archive: Path, folder: Path) -> None:
    try:
        # Tar first: one that ends with a zip file passes for a zip.
        members = _tar_members(archive) if tarfile.is_tarfile(archive) else _zip_members(archive)
        _write(members, folder.resolve())
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # gzip and bz2 report damage without one
            raise ValueError(f"cannot unpack {archive}: {error}") from error
        raise ValueError(
            f"{archive} is truncated or damaged, or is not a zip or tar archive ({error})"
        ) from error
    except (ValueError, RuntimeError) as error:  # the second for a password or a rare compression
        raise ValueError(f"cannot unpack {archive}: {error}") from error


def _write(members: Members, folder: Path) -> None:
    links = {}
    for name, contents in members:
        parts = PureWindowsPath(name)  # which takes both slashes, and knows drives
        if parts.anchor or ".." in parts.parts:
            raise ValueError(f"its member {name} leads out of its folder")
        path = folder.joinpath(*parts.parts)
        if path.exists() or path in links:
            raise ValueError(f"it holds {name} twice")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, str):
            links[path] = contents
        else:
            with path.open("wb") as file:
                shutil.copyfileobj(contents, file)
    for path, target in links.items():  # last, so that nothing is written through one
        path.symlink_to(target)
    for path in links:
        if not (path.exists() and path.resolve().is_relative_to(folder)):
            raise ValueError(f"its link {path.relative_to(folder)} leads out of it, or nowhere")


def _zip_members(archive: Path) -> Members:
    with zipfile.ZipFile(archive) as contents:
        for member in contents.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                yield member.filename, contents.read(member).decode()
            elif not member.filename.endswith(("/", "\\")):
                with contents.open(member) as file:
                    yield member.filename, file


def _tar_members(archive: Path) -> Members:
    with tarfile.open(archive) as contents:
        for member in contents:
            if member.issym():
                yield member.name, member.linkname
            elif file := contents.extractfile(member):
                yield member.name, file
        # tarfile takes a cut or damaged header for the end, which is really a run of zeros.
        # Reading that to its last byte also makes gzip compare its checksum.
        stream = contents.fileobj
        stream.seek(contents.offset)
        is_whole = stream.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
        rest = iter(lambda: stream.read(2**20), b"")
        if not is_whole or any(block.strip(b"\0") for block in rest):
            raise tarfile.ReadError("it does not end as a tar does")
