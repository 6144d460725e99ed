"""Trains the descriptor that `rx.register` matches, without labels, or fine-tunes it."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from pipeline.options import add_run_options
from pipeline.recipes import Recipe, cosine
from pipeline.run import Run, launch
from pipeline.scans import generated_pairs, pairs_from_folder, read_scan
from pipeline.shapes import ShapeSet, Split
from pipeline.training import train
from pipeline.views import contrastive_loss, right_matches
from torch import nn

import riconv_ext as rx
from riconv_ext.commands.arguments import add_columns, positive


def warm_up_then_fall(progress: float) -> float:
    return min(1, 0.1 + progress / 0.03) * cosine(progress)


# A step's sizes depend on its scans, so a CUDA graph cannot replay it.
RECIPE = Recipe(1e-2, warm_up_then_fall, weight_decay=0.01, capture=False)


def load_scans(run: Run) -> ShapeSet:
    options = run.options
    torch.manual_seed(options.seed)
    if options.data:
        read = partial(read_scan, voxel_size=options.voxel_size, columns=options.columns)
        pairs = pairs_from_folder(Path(options.data), options.pairs, read)
    else:
        pairs = generated_pairs(options.pairs)
    training, held_out = (Split(each, torch.zeros(len(each))).to(run.device) for each in pairs)
    scans = ShapeSet(training, held_out, classes=[], up="z")
    if options.data:
        run.refuse_changed_data("the scans", scans)
    return scans


def start_from(init: str | None) -> rx.models.Descriptor:
    if init is None:
        return rx.models.Descriptor()
    if init == "pretrained":
        return rx.models.Descriptor.pretrained()
    model = rx.load_checkpoint(init)[0]
    if not isinstance(model, rx.models.Descriptor):
        raise ValueError(f"{init} holds a {type(model).__name__}; this needs a Descriptor")
    return model


def main(run: Run) -> None:
    options = run.options
    if run.processes > 1:
        raise ValueError("the descriptor trains in one process: run it without torchrun")
    if options.voxel_size is not None and not options.voxel_size > 0:
        raise ValueError(f"--voxel-size must be positive, not {options.voxel_size}")
    scans = load_scans(run)

    @torch.no_grad()
    def score(model: nn.Module) -> dict[str, float]:
        torch.manual_seed(0)  # the same views each time; the loop seeds every epoch afresh
        fractions = [right_matches(model, pair) for pair in scans.test.points.split(1)]
        return {"right matches": torch.stack(fractions).mean().item()}

    def loss(model: nn.Module, batch: Split) -> torch.Tensor:
        return contrastive_loss(model, batch.points)

    recipe = replace(RECIPE, learning_rate=1e-3) if options.init else RECIPE
    model, _ = train(
        run, lambda: start_from(options.init), loss, scans, recipe, options.epochs, score=score
    )
    models = {"this run": model, "the shipped descriptor": start_from("pretrained").to(run.device)}
    lines = [f"{name}: {score(each)['right matches']:.1f}%" for name, each in models.items()]
    run.report("\n".join(["Right matches on held-out scans", *lines]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", help="a folder of scans (default: generated scenes)")
    add("--voxel-size", type=float, help="for --data (default: chosen for each scan)")
    add("--pairs", type=positive, default=800, help="of views in an epoch (default: %(default)s)")
    add("--epochs", type=positive, default=16, help="(default: %(default)s)")
    add("--init", metavar="CHECKPOINT", help="fine-tune this descriptor, or `pretrained`")
    add_columns(parser)
    add_run_options(parser, batch_size=2)
    launch(parser, main)
