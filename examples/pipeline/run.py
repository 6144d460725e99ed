"""A run: its settings, its folder, its device, and its place among `torchrun`'s processes."""

import argparse
import contextlib
import datetime
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import distributed

from riconv_ext.commands.outputs import empty_folder
from riconv_ext.storage import atomic_writer

from .generated import generate
from .layouts import read_folder
from .shapes import ShapeSet
from .sources import locate

_SETTINGS = "settings.json"
_CHECKSUMS = "data.json"
# Other processes wait while the first downloads, samples or scores. NCCL's default is ten minutes.
_LONGEST_WAIT = datetime.timedelta(hours=12)


@dataclass(frozen=True)
class Run:
    options: argparse.Namespace
    folder: Path
    device: torch.device
    rank: int = 0
    processes: int = 1

    def within(self, name: str) -> Run:
        """For one of several models that a script trains."""
        (self.folder / name).mkdir(exist_ok=True)
        return replace(self, folder=self.folder / name)

    def say(self, text: str) -> None:
        if self.rank == 0:
            print(text, flush=True)

    def write(self, name: str, text: str) -> None:
        if self.rank == 0:
            with atomic_writer(self.folder / name) as file:
                file.write(text.encode())

    def report(self, text: str) -> None:
        self.write("results.txt", f"{text}\n")
        self.say(f"\n{text}\n\nResults are in {self.folder}")

    def load(self, source: str | None, points: int) -> ShapeSet:
        """A data set, whole on the device."""
        if source is None:
            shapes = generate(points)
        else:
            with self._first_on_each_machine():
                shapes = read_folder(
                    locate(source), points, self.options.subset, self.options.columns
                )
            shapes = replace(shapes, up=self.options.up or shapes.up)
            if self.rank == 0:
                self.refuse_changed_data(f"{_absolute(source)}, {points} points", shapes)
            names = ", ".join(shapes.classes[:6]) + ", ..." * (len(shapes.classes) > 6)
            self.say(
                f"{len(shapes.train.labels)} training and {len(shapes.test.labels)} test shapes, "
                f"in {len(shapes.classes)} classes: {names}"
            )
        if self.options.validation:
            shapes = shapes.with_validation(self.options.validation)
        return replace(shapes, train=shapes.train.to(self.device), test=shapes.test.to(self.device))

    def refuse_changed_data(self, source: str, shapes: ShapeSet) -> None:
        """By what was read, so that files may be touched, or fetched again."""
        path, checksum = self.folder / _CHECKSUMS, shapes.checksum()
        known = json.loads(path.read_bytes()) if path.exists() else {}
        if source not in known:
            self.write(_CHECKSUMS, json.dumps({**known, source: checksum}, indent=2))
        elif known[source] != checksum:
            raise ValueError(
                f"the data ({source}) has changed since {self.folder} began: restore it, or start "
                "a new run"
            )

    @contextlib.contextmanager
    def _first_on_each_machine(self) -> Iterator[None]:
        """One process fills the cache, and the others then find it there."""
        first = os.environ.get("LOCAL_RANK", "0") == "0"
        if self.processes > 1 and not first:
            distributed.barrier()
        yield
        if self.processes > 1 and first:
            distributed.barrier()


def launch(parser: argparse.ArgumentParser, main: Callable[[Run], object]) -> None:
    """Runs an example's `main`, and turns bad input into a one-line error."""
    options, run = parser.parse_args(), None
    try:
        if options.resume:
            options = _resumed(parser, options)
        main(run := _start(options, Path(parser.prog).stem))
    except (ValueError, OSError) as error:
        if run and not options.resume:
            _free_if_nothing_ran(run.folder)
        sys.exit(f"error: {error}")
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()


def _free_if_nothing_ran(folder: Path) -> None:
    if all(file.name in (_SETTINGS, _CHECKSUMS) for file in folder.iterdir()):
        for name in _SETTINGS, _CHECKSUMS:
            (folder / name).unlink(missing_ok=True)


def _resumed(parser: argparse.ArgumentParser, given: argparse.Namespace) -> argparse.Namespace:
    path = Path(given.resume) / _SETTINGS
    if not path.exists():
        raise ValueError(f"{given.resume} is not a run's folder: it has no {_SETTINGS}")
    saved = json.loads(path.read_bytes())
    if (script := saved.pop("script")) != Path(parser.prog).stem:
        raise ValueError(f"{given.resume} is a run of {script}.py")
    options = parser.parse_args(namespace=argparse.Namespace(**saved))
    for name, value in _settings(options).items():
        if value != saved.get(name, value):
            raise ValueError(
                f"this run was started with {name} {saved[name]}, and cannot resume with {value}"
            )
    return options


def _settings(options: argparse.Namespace) -> dict[str, object]:
    """The options that decide the result, with paths that hold from any working directory."""
    settings = {k: v for k, v in vars(options).items() if k not in ("out", "resume", "device")}
    for name in "data", "transfer", "init":
        if settings.get(name):
            settings[name] = _absolute(settings[name])
    return settings


def _absolute(source: str) -> str:
    """A path from the root, or a data set's name as it is."""
    path = Path(source).expanduser()
    return str(path.resolve()) if path.exists() else source


def _start(options: argparse.Namespace, script: str) -> Run:
    name = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if name != "cpu" and not (name.split(":")[0] == "cuda" and torch.cuda.is_available()):
        raise ValueError(f"torch has no device {name} here")
    device = torch.device(name)
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", device.index or 0)))
        torch.cuda.set_device(device)
        torch.set_float32_matmul_precision("high")  # TF32
    if options.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    if not distributed.is_torchelastic_launched():
        return Run(options, _claim_folder(options, script), device)
    distributed.init_process_group(
        "nccl" if device.type == "cuda" else "gloo", timeout=_LONGEST_WAIT
    )
    folder = [_claim_folder(options, script) if distributed.get_rank() == 0 else Path()]
    distributed.broadcast_object_list(folder)
    folder[0].mkdir(parents=True, exist_ok=True)
    return Run(options, folder[0], device, distributed.get_rank(), distributed.get_world_size())


def _claim_folder(options: argparse.Namespace, script: str) -> Path:
    if options.resume:
        return Path(options.resume)
    if options.out:
        is_run = Path(options.out, _SETTINGS).exists()
        advice = f", or carry on its run with --resume {options.out}" if is_run else ""
        folder = empty_folder(Path(options.out), advice)
    else:
        Path("runs").mkdir(exist_ok=True)
        prefix = f"{script}-{time.strftime('%Y%m%d-%H%M%S')}-"
        folder = Path("runs", Path(tempfile.mkdtemp(prefix=prefix, dir="runs")).name)
    with atomic_writer(folder / _SETTINGS) as file:
        file.write(json.dumps(dict(_settings(options), script=script), indent=2).encode())
    return folder
