"""Finds the files below a user's folder."""

from pathlib import Path

from .files import SUFFIXES


def visible_files(folder: Path, _above: tuple[Path, ...] = ()) -> list[Path]:
    """Every file below a folder, in order, less hidden ones and what macOS adds to archives.

    Links are followed, unless they lead back up. A broken one is listed, so that reading it fails.
    """
    files, above = [], (*_above, folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "__MACOSX")):
            continue
        if not path.is_dir():
            files.append(path)
        elif not any(place.is_relative_to(path.resolve()) for place in above):
            files += visible_files(path, above)
    return files


def shape_files(files: list[Path]) -> list[Path]:
    """Those with a shape's suffix, less read-mes, licences and the buffers beside a glTF file."""
    scenes = {file.parent for file in files if file.suffix.lower() == ".gltf"}
    return [
        file
        for file in files
        if file.suffix.lower() in SUFFIXES
        and file.name.lower() not in ("readme.txt", "license.txt", "licence.txt")
        and not (file.suffix.lower() == ".bin" and file.parent in scenes)
    ]
