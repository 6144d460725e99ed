"""The one training loop. Each epoch is seeded afresh, so a checkpoint needs no random state."""

import csv
import io
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from tqdm import tqdm

import riconv_ext as rx

from . import pictures
from .recipes import Recipe
from .run import Run
from .shapes import ShapeSet
from .step import Loss, Step

History = list[dict[str, float]]

# Until then, running statistics still hold too much of their start and of much older weights.
_SETTLING_STEPS = 300


def train[Model: nn.Module](
    run: Run,
    build: Callable[[], Model],
    loss: Loss,
    shapes: ShapeSet,
    recipe: Recipe,
    epochs: int,
    *,
    score: Callable[[Model], dict[str, float]] = lambda _: {},
    finish: Callable[[Model], None] = lambda _: None,
    **extra: Any,
) -> tuple[Model, History]:
    """Trains, or carries on from the run's checkpoint. Returns the last epoch's model.

    `score` is logged every `--score-every` epochs, `finish` runs before the last checkpoint, and
    `extra` is stored in each.
    """
    count, size = shapes.train.points.shape[:2]
    batch_size = min(run.options.batch_size, count)
    if batch_size < 2 or batch_size < run.processes:
        raise ValueError(
            f"a batch needs at least 2 shapes, and one for each process, not {batch_size}"
        )
    steps, path = count // batch_size, run.folder / "checkpoint.pt"
    _seed(run.options.seed)
    model, saved = _restore(run) or (build(), {})
    model.to(run.device).train()
    history: History = saved.get("history", [])
    step = Step(model, loss, shapes.train, recipe, run.processes > 1, run.options.bfloat16)
    if saved:
        step.restore(saved)
        run.say(f"Resuming {run.folder} after epoch {len(history)} of {epochs}")
    if len(history) < epochs:
        step.prepare(batch_size)

    done = len(history) * steps
    with tqdm(
        total=epochs * steps, initial=done, desc=run.folder.name, disable=run.rank > 0 or None
    ) as bar:
        for epoch in range(len(history), epochs):
            began = time.perf_counter()
            _seed(run.options.seed, epoch)
            batches = torch.randperm(count)[: steps * batch_size].view(steps, -1).to(run.device)
            _seed(run.options.seed, epoch, run.rank + 1)
            model.train()
            step.total_loss.zero_()
            batches = batches[:, run.rank :: run.processes]
            for number, rows in enumerate(batches, epoch * steps):
                step(rows, recipe.learning_rate * recipe.schedule(number / (epochs * steps)))
                bar.update()
            if run.processes > 1:
                distributed.all_reduce(step.total_loss)
            mean_loss = step.total_loss.item() / (steps * run.processes)
            if not math.isfinite(mean_loss):
                raise ValueError(
                    f"the loss is {mean_loss} in epoch {epoch + 1}; the last checkpoint stands"
                )
            if (epoch + 1) * steps < _SETTLING_STEPS:
                step.measure_statistics(batches[:8])
            seconds = time.perf_counter() - began
            model.eval()
            is_scored = (epochs - epoch - 1) % run.options.score_every == 0
            scores = score(model) if is_scored else {}
            history.append(dict(epoch=epoch + 1, loss=mean_loss, **scores, seconds=seconds))
            if epoch + 1 == epochs:
                finish(model)
            if run.rank == 0:
                facts = dict(
                    extra, classes=shapes.classes, up=shapes.up, points=size, history=history
                )
                rx.save_checkpoint(path, model, **step.state(), **facts)
                bar.write("  ".join(f"{name} {value:.4g}" for name, value in history[-1].items()))
            _log(run, history)
    _log(run, history)  # a run may have been killed between its last checkpoint and its log
    if run.rank == 0:
        pictures.curves(run.folder / "metrics.png", {run.folder.name: history})
    return model.eval(), history


@torch.no_grad()
def predict(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Applies a function to all the shapes, a batch at a time."""
    batches = (each.split(256 if each.is_cuda else 16) for each in inputs)
    return torch.cat(list(map(function, *batches, strict=True)))


def _seed(*numbers: int) -> None:
    torch.manual_seed(
        int(np.random.SeedSequence([n % 2**64 for n in numbers]).generate_state(1)[0])
    )


def _restore(run: Run) -> tuple[Any, dict[str, Any]] | None:
    """The first process reads the checkpoint for all, since machines need not share a disk."""
    path = run.folder / "checkpoint.pt"
    found = [rx.load_checkpoint(path) if run.rank == 0 and path.exists() else None]
    if run.processes > 1:
        distributed.broadcast_object_list(found)
    return found[0]


def _log(run: Run, history: History) -> None:
    text = io.StringIO()
    fullest = max(history, key=len)
    writer = csv.DictWriter(text, list(fullest))
    writer.writeheader()
    writer.writerows(history)
    run.write("metrics.csv", text.getvalue())
