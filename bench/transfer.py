"""How the classifier does on classes that it has not seen. It takes about 20 minutes on one core.

Every fourth class of ModelNet40 is left out of a stand-in's training, and of an autoencoder's. On
those, in random poses, it compares their search, and fine-tuning with training from nothing.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import h5py
import torch

import riconv_ext as rx

EXAMPLES = Path(__file__).parent.parent / "examples"
sys.path.append(str(EXAMPLES))

import embed  # noqa: E402
from pipeline.layouts import read_folder  # noqa: E402
from pipeline.recipes import rotate_for_test  # noqa: E402
from pipeline.run import Run  # noqa: E402
from pipeline.training import predict  # noqa: E402

SHOTS = 10


def write_set(folder, classes, train, test):
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / "shape_names.txt").write_text("\n".join(classes))
        for name, split in ("train", train), ("test", test):
            with h5py.File(folder / f"ply_data_{name}0.h5", "w") as file:
                file["data"], file["label"] = split.points, split.labels
    return folder


def trained(folder, *arguments):
    """The model and extras of a run, which is made unless it is there."""
    if not (folder / "results.txt").exists():
        start = ["--resume", folder] if folder.exists() else [*arguments, "--out", folder]
        command = [sys.executable, EXAMPLES / "classify.py", *map(str, start)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return rx.load_checkpoint(folder / "checkpoint.pt")


def autoencoder(folder, shapes):
    """As `embed.py --width 128 --grid 24 --epochs 4` trains it, without that script's scoring."""
    options = argparse.Namespace(
        data=True, width=128, grid=24, epochs=4, geometry="principal", unprepared=False,
        batch_size=32, seed=0, score_every=1, bfloat16=False,
    )  # fmt: skip
    folder.mkdir(exist_ok=True)
    return embed.fit(Run(options, folder, torch.device("cpu")), embed.ROWS["default"], shapes)


def first_of_each_class(split, count):
    places = (split.labels[:, None] == split.labels).tril(-1).sum(1)
    return split.take(places < count)


def in_any_pose(split):
    return split._replace(points=rotate_for_test(split.points, "SO3", "y"))


def mean_average_precision(embeddings, labels):
    order = torch.cdist(embeddings, embeddings).fill_diagonal_(-1).argsort(1)[:, 1:]
    hits = (labels[order] == labels[:, None]).double()
    precisions = hits.cumsum(1) / torch.arange(1, len(labels))
    return ((precisions * hits).sum(1) / hits.sum(1)).mean().item()


def main(data, out):
    shapes = read_folder(data, 1024, None)
    unseen = shapes.with_classes(shapes.classes[3::4])
    seen = shapes.with_classes([name for name in shapes.classes if name not in unseen.classes])
    test, few = in_any_pose(unseen.test), in_any_pose(first_of_each_class(unseen.train, SHOTS))
    seen_data = write_set(out / "seen", seen.classes, seen.train, first_of_each_class(seen.test, 5))
    few_data = write_set(out / "few", unseen.classes, few, test)

    quick = ["--score-every", 1000, "--data"]
    six_ways = ["--recipe", "six-ways-up"]
    stand_in = out / "stand-in"
    brief = ["--epochs", 12, "--batch-size", 64, "--bfloat16"]
    models = {
        "stand-in": trained(stand_in, *six_ways, *brief, *quick, seen_data)[0],
        "autoencoder": autoencoder(out / "autoencoder", seen),
    }
    for name, model in models.items():
        score = mean_average_precision(predict(model.encode, test.points), test.labels)
        print(f"search, {name}: {score:.3f} mAP", flush=True)
    for name, arguments in {
        "fine-tuned": ["--init", stand_in / "checkpoint.pt"],
        "paper": ["--epochs", 30],
        "principal": ["--recipe", "principal", "--epochs", 30],
    }.items():
        history = trained(out / name, *arguments, *quick, few_data)[1]["history"]
        print(f"{SHOTS} shapes a class, {name}: {history[-1]['accuracy']:.1f}%", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="ModelNet40's folder")
    parser.add_argument("out", type=Path, help="a folder for the runs; finished ones are reused")
    main(**vars(parser.parse_args()))
