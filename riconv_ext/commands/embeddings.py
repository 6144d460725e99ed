"""A library's embeddings, kept in the user's cache so that only new and changed files are read."""

import contextlib
import hashlib
import sys
from pathlib import Path

import torch
from torch import Tensor

from ..files import Shape
from ..storage import atomic_writer, cache_folder, deserialize, serialize
from ..version import __version__
from .inputs import expand
from .job import Job


def embed(job: Job, shape: Shape) -> Tensor:
    return job.model.encode(job.as_input(job.sample(shape)))[0].cpu()


def embed_library(job: Job, sources: list[Path]) -> dict[Path, Tensor]:
    """Each readable file's embedding. What was computed before an interruption is kept too."""
    stamps = {path: _stamp(path) for path in expand(sources)}
    store = cache_folder() / f"embeddings-{_fingerprint(job, sources)}.pt"
    stored = _load(store)
    library = {path: stored[stamp] for path, stamp in stamps.items() if stamp in stored}
    try:
        for path, shape in job.read([path for path in stamps if path not in library]):
            library[path] = embed(job, shape)
    finally:
        current = {stamps[path]: embedding for path, embedding in library.items()}
        if current and current.keys() != stored.keys():
            _save(store, current)
    return {path: library[path] for path in stamps if path in library}


def _stamp(path: Path) -> str:
    """Changes whenever the file does: copying can keep the modification time, but not `ctime`."""
    try:
        status = path.stat()
    except OSError:  # reading it will name the cause
        return ""
    return ascii((str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _fingerprint(job: Job, sources: list[Path]) -> str:
    """Of the library's place, and of all that an embedding depends on but its file."""
    places = sorted(str(source.resolve()) for source in sources)
    reading = job.read.columns, job.up, job.model_up, job.facts.get("points")
    digest = hashlib.sha256(ascii((__version__, places, reading, job.model.settings)).encode())
    for weights in job.model.state_dict().values():
        digest.update(weights.cpu().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()[:32]


def _load(store: Path) -> dict[str, Tensor]:
    with contextlib.suppress(OSError, ValueError):  # missing or damaged, so computed again
        return dict(zip(*deserialize(store.read_bytes()), strict=True))
    return {}


def _save(store: Path, embeddings: dict[str, Tensor]) -> None:
    try:
        store.parent.mkdir(parents=True, exist_ok=True)
        with atomic_writer(store) as file:
            file.write(serialize([list(embeddings), torch.stack(list(embeddings.values()))]))
    except OSError as error:
        print(f"the embeddings could not be kept for the next search: {error}", file=sys.stderr)
